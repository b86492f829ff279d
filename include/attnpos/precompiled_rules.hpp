#pragma once

#include "attnpos/encodings/alibi.hpp"
#include "attnpos/encodings/cope.hpp"
#include "attnpos/encodings/soft_cap.hpp"
#include "attnpos/encodings/stick_breaking.hpp"
#include "attnpos/encodings/threshold_relative.hpp"

// The shipped score rules. attnpos::kernels holds their sweeps.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are keywords and types
#define ATTNPOS_RULE(PREFIX, B, ...)                                                      \
  PREFIX void B::sweep<detail::rules::BoundRule<__VA_ARGS__>>(const void*, detail::Sweep, \
                                                              const detail::RuleCalls<B::Scalar>&)

#define ATTNPOS_TILES(PREFIX, B, ...) \
  PREFIX detail::gpu::TileKernels detail::gpu::tile_kernels<detail::rules::BoundRule<__VA_ARGS__>>()

#define ATTNPOS_EACH_RULE(DO, PREFIX, B)                                   \
  DO(PREFIX, B, SoftCap, false);                                           \
  DO(PREFIX, B, StickBreakingRule, true);                                  \
  DO(PREFIX, B, AlibiRule, false, detail::RuleInputKind::per_head);        \
  DO(PREFIX, B, ThresholdRule, true, detail::RuleInputKind::per_query);    \
  DO(PREFIX, B, TwoWayCopeRule, true, detail::RuleInputKind::query_curve); \
  DO(PREFIX, B, TwoWayCopeRule, true, detail::RuleInputKind::query_curve, detail::RuleInputKind::pair_product)
#define ATTNPOS_RULES(PREFIX, B, ...) ATTNPOS_EACH_RULE(ATTNPOS_RULE, PREFIX, B)
// NOLINTEND(bugprone-macro-parentheses)

namespace attnpos {
ATTNPOS_DECLARE_PRECOMPILED(ATTNPOS_RULES, );
}
