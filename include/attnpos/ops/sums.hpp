#pragma once

#include "attnpos/backend/precompiled.hpp"
#include "attnpos/ops/score_rule.hpp"

// The terms with a running sum, which are rules like any other.
namespace attnpos {

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are keywords and types
#define ATTNPOS_SUMS_RULES(PREFIX, B, DO)                                                                 \
  DO(PREFIX, B, CountedTableRule, true, kernel::InputKind::query_curve);                                  \
  DO(PREFIX, B, CountedTableRule, true, kernel::InputKind::query_curve, kernel::InputKind::pair_product); \
  DO(PREFIX, B, CountedSlopeRule, true, kernel::InputKind::per_head);                                     \
  DO(PREFIX, B, CountedSlopeRule, true, kernel::InputKind::per_head, kernel::InputKind::pair_product);    \
  DO(PREFIX, B, SpanSumRule, true, kernel::InputKind::per_key)
// NOLINTEND(bugprone-macro-parentheses)
ATTNPOS_DECLARE_PRECOMPILED(ATTNPOS_SUMS_RULES, ATTNPOS_SWEEP);

namespace detail {

template <class Backend>
Term<Backend> causal_sum(const char* name, bool counts, Term<Backend> term) {
  term.data.name = name;
  term.data.causal_only = true;
  term.data.counts = counts;
  return term;
}

/// Only a call that names gate keys compiles the rule for them.
template <class Backend, class... GateKeys>
Term<Backend> counting(const char* name, const auto& rule, const auto& input,
                       [[maybe_unused]] const Tensor<Backend>& queries, const GateKeys&... gate_keys) {
  if ((static_cast<bool>(gate_keys) || ...))
    return causal_sum(name, true, score_rule(rule, input, pair_product<Backend>(queries, gate_keys)...));
  return causal_sum(name, true, score_rule(rule, input));
}

}  // namespace detail

/// score += scale queries_i . table[p_ij], interpolated and capped at the last row. p_ij sums the gates
/// from j to i: sigmoids of the content scores or, given `gate_keys`, of the queries' scores with those.
template <class Backend>
Term<Backend> counted_table(const Tensor<Backend>& queries, const Tensor<Backend>& table, double scale) {
  return detail::counting("counted_table", CountedTableRule{}, query_curve(queries, table, scale), queries);
}
template <class Backend>
Term<Backend> counted_table(const Tensor<Backend>& queries, const Tensor<Backend>& table, double scale,
                            const Tensor<Backend>& gate_keys) {
  return detail::counting("counted_table", CountedTableRule{}, query_curve(queries, table, scale), queries,
                          gate_keys);
}

/// score += slopes p_ij, with p as for `counted_table` but uncapped, and the slopes [1, 1 or heads].
template <class Backend>
Term<Backend> counted_slope(const Tensor<Backend>& queries, const Tensor<Backend>& slopes,
                            const Tensor<Backend>& gate_keys = {}) {
  return detail::counting("counted_slope", CountedSlopeRule{}, per_head(slopes), queries, gate_keys);
}

/// score += the sum of steps[k] over k = j + 1..i, with the steps [keys, 1 or heads].
template <class Backend>
Term<Backend> span_sum(const Tensor<Backend>& steps) {
  return detail::causal_sum("span_sum", false, score_rule(SpanSumRule{}, per_key(steps)));
}

}  // namespace attnpos
