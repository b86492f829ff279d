// The tile kernels for the project's own programs: for devices with tensor cores, or in emulation.
#include "attnpos/backend/cuda/tiles/loop.hpp"
#include "attnpos/precompiled_rules.hpp"

namespace attnpos {

ATTNPOS_EACH_RULE(ATTNPOS_TILES, template, );
template detail::gpu::TileKernels detail::gpu::tile_kernels<detail::gpu::PlainBound>();
template detail::gpu::TileKernels detail::gpu::tile_kernels<detail::gpu::CountingBound>();
template detail::gpu::TileKernels detail::gpu::tile_kernels<detail::gpu::GatedCountingBound>();

}  // namespace attnpos
