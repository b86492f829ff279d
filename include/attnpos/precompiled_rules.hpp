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

#define ATTNPOS_RULES(PREFIX, B, ...)                                                \
  ATTNPOS_RULE(PREFIX, B, SoftCap, false);                                           \
  ATTNPOS_RULE(PREFIX, B, StickBreakingRule, true);                                  \
  ATTNPOS_RULE(PREFIX, B, AlibiRule, false, detail::RuleInputKind::per_head);        \
  ATTNPOS_RULE(PREFIX, B, ThresholdRule, true, detail::RuleInputKind::per_query);    \
  ATTNPOS_RULE(PREFIX, B, TwoWayCopeRule, true, detail::RuleInputKind::query_curve); \
  ATTNPOS_RULE(PREFIX, B, TwoWayCopeRule, true, detail::RuleInputKind::query_curve,  \
               detail::RuleInputKind::pair_product)
// NOLINTEND(bugprone-macro-parentheses)

namespace attnpos {
ATTNPOS_DECLARE_PRECOMPILED(ATTNPOS_RULES, );
}
