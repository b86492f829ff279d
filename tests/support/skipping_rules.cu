// The device code of skipping_case.hpp's rules and of a Combine, for small heads in float and bfloat16.
#undef ATTNPOS_TILE_SIZES
#undef ATTNPOS_TILE_TYPES
#define ATTNPOS_TILE_SIZES 32
#define ATTNPOS_TILE_TYPES 3
#include "attnpos/backend/cuda/kernels.hpp"
#include "attnpos/encodings/combine.hpp"
#include "attnpos/precompiled/rules.hpp"
#include "support/probe_rules.hpp"

namespace attnpos::detail {

using Shaping = rules::BoundRule<testing::Shaping, false, InputKind::per_head, InputKind::per_query,
                                 InputKind::per_key, InputKind::per_key>;
template <Weights Kind = Weights::softmax>
using Summing = rules::BoundRule<testing::Summing<Kind>, true, InputKind::per_key>;
using OnDevice = Engine<Cuda<float>>;

template void OnDevice::sweep<Shaping>(const void*, const RuleCalls<float>&);
template void OnDevice::sweep<Summing<>>(const void*, const RuleCalls<float>&);
template void OnDevice::sweep<Summing<Weights::exp>>(const void*, const RuleCalls<float>&);
template const char* OnDevice::tiles<Shaping>(const void*, const gpu::TileLaunch&);
template const char* OnDevice::tiles<Summing<>>(const void*, const gpu::TileLaunch&);
template const char* OnDevice::tiles<Summing<Weights::exp>>(const void*, const gpu::TileLaunch&);
template const char* OnDevice::tiles<Shaping, Summing<>>(const void*, const gpu::TileLaunch&);
template const char* OnDevice::tiles<Summing<>, Shaping>(const void*, const gpu::TileLaunch&);

}  // namespace attnpos::detail

void attnpos::testing::fuse_soft_cap_and_cope() {
  EncodingBuilder<Cuda<float>>::fuse<SoftCap, Combine<EveryKth<CoPE<>>>>();
}
