// The tests are compiled for the host, so their rules' device code is compiled here.
#undef ATTNPOS_TILE_SIZES
#define ATTNPOS_TILE_SIZES 32  // as their heads are
#include "attnpos/backend/cuda/kernels.hpp"
#include "attnpos/precompiled/rules.hpp"
#include "support/probe_rules.hpp"

namespace attnpos {

using Kind = kernel::InputKind;
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are keywords and types
#define ATTNPOS_PROBES(DO, B)                                                \
  DO(template, B, testing::Fading, true, Kind::per_head);                    \
  DO(template, B, testing::Wild, true, Kind::query_curve, Kind::head_curve); \
  DO(template, B, testing::Everything, true, Kind::per_query, Kind::per_key, Kind::pair_product)
// NOLINTEND(bugprone-macro-parentheses)
ATTNPOS_PROBES(ATTNPOS_SWEEP, Cuda<float>);
ATTNPOS_PROBES(ATTNPOS_SWEEP, Cuda<double>);
ATTNPOS_PROBES(ATTNPOS_TILES, Cuda<float>);
template const char* detail::Engine<Cuda<float>>::tiles<
    detail::rules::BoundRule<SoftCapRule, false>,
    detail::rules::BoundRule<testing::Fading, true, Kind::per_head>>(const void*, const gpu::TileLaunch&);

}  // namespace attnpos
