// The device code of table_rules.hpp, for small heads in float and bfloat16.
#undef ATTNPOS_TILE_SIZES
#undef ATTNPOS_TILE_TYPES
#define ATTNPOS_TILE_SIZES 32
#define ATTNPOS_TILE_TYPES 3
#include "support/table_rules.hpp"

#include "attnpos/kernel/cuda.hpp"

namespace attnpos::detail {

using Patterned =
    rules::BoundRule<testing::Patterned, false, InputKind::indexed_wholes, InputKind::indexed_wholes>;
using Tabled =
    rules::BoundRule<testing::Tabled, true, InputKind::indexed, InputKind::indexed, InputKind::indexed>;
using Straying = rules::BoundRule<testing::Straying, false, InputKind::indexed>;

template void Engine<Cuda<float>>::sweep<Patterned>(const void*, const RuleCalls<float>&);
template void Engine<Cuda<float>>::sweep<Tabled>(const void*, const RuleCalls<float>&);
template void Engine<Cuda<float>>::sweep<Straying>(const void*, const RuleCalls<float>&);
template const char* Engine<Cuda<float>>::tiles<Patterned, Tabled>(const void*, const gpu::TileLaunch&);
template const char* Engine<Cuda<float>>::tiles<Straying>(const void*, const gpu::TileLaunch&);

}  // namespace attnpos::detail
