#pragma once

#include "attnpos/encodings/alibi.hpp"
#include "attnpos/encodings/cope.hpp"
#include "attnpos/encodings/inkling.hpp"
#include "attnpos/encodings/soft_cap.hpp"
#include "attnpos/encodings/stick_breaking.hpp"
#include "attnpos/encodings/t5.hpp"
#include "attnpos/encodings/threshold_relative.hpp"

// The shipped encodings' score rules. attnpos::kernels holds their sweeps.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are keywords and types
#define ATTNPOS_ENCODINGS_RULES(PREFIX, B, DO)                         \
  DO(PREFIX, B, SoftCapRule, false);                                   \
  DO(PREFIX, B, StickBreakingRule, true);                              \
  DO(PREFIX, B, AlibiRule, false, kernel::InputKind::per_head);        \
  DO(PREFIX, B, OffsetBiasRule, false, kernel::InputKind::head_curve); \
  DO(PREFIX, B, InklingRule, false, kernel::InputKind::query_curve);   \
  DO(PREFIX, B, ThresholdRule, true, kernel::InputKind::per_query);    \
  DO(PREFIX, B, TwoWayCopeRule, true, kernel::InputKind::query_curve); \
  DO(PREFIX, B, TwoWayCopeRule, true, kernel::InputKind::query_curve, kernel::InputKind::pair_product)

#define ATTNPOS_RULES(PREFIX, B, DO) \
  ATTNPOS_SUMS_RULES(PREFIX, B, DO); \
  ATTNPOS_ENCODINGS_RULES(PREFIX, B, DO)
// NOLINTEND(bugprone-macro-parentheses)

namespace attnpos {
ATTNPOS_DECLARE_PRECOMPILED(ATTNPOS_ENCODINGS_RULES, ATTNPOS_SWEEP);
}
