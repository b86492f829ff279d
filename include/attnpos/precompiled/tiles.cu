// The tile kernels for the project's own programs. They are slow to compile, so a build takes them in two
// parts.
#include "attnpos/backend/cuda/declaration.hpp"
#include "attnpos/kernel/cuda/tiles/launchers.hpp"
#include "attnpos/precompiled/rules.hpp"

namespace attnpos {

#if ATTNPOS_PART == 1
ATTNPOS_SUMS_RULES(template, Cuda<float>, ATTNPOS_TILES);
template const char* detail::Engine<Cuda<float>>::tiles<>(const void*, const gpu::TileLaunch&);
template const char* detail::Engine<Cuda<float>>::curve_tiles(bool, const gpu::TileLaunch&);
#else
ATTNPOS_ENCODINGS_RULES(template, Cuda<float>, ATTNPOS_TILES);
#endif

}  // namespace attnpos
