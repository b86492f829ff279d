#pragma once

#include <algorithm>
#include <variant>

#include "attnpos/backend/cpu/attention/resources.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// Of short sequences the weights are kept for the backward pass, in [strip][head][key][query]. Of long ones
/// they are computed again, which keeps memory linear. So are those with CoPE, a rule, a walk or a sink:
/// more than the weights would have to be kept.
template <class S>
Index weights_worth_remembering(const AttentionProblem<Cpu<S>>& problem) {
  constexpr Index most_keys = 128;
  const Layout& layout = *problem.layout;
  const auto has_state = [](const auto& term) {
    return std::holds_alternative<CountTerm<Cpu<S>>>(term) ||
           std::holds_alternative<RuleTerm<Cpu<S>>>(term) || std::holds_alternative<WalkTerm<Cpu<S>>>(term);
  };
  if (layout.most_keys() > most_keys || problem.sink ||
      std::any_of(problem.terms.begin(), problem.terms.end(), has_state))
    return 0;
  const Index most_strips = layout.query_rows() / strip_lanes + layout.sequences();
  return most_strips * problem.heads * layout.most_keys() * strip_lanes;
}

/// One strip's part of them, as a row.
template <class S>
Rows<S> remembered_weights(const Resources<S>& resources, const Head& head, Range query_rows) {
  const Index strip = query_rows.begin / strip_lanes + head.sequence;  // each sequence may begin one more
  const Index size = resources.most_keys * strip_lanes;
  return {resources.problem.remembered.data + (strip * resources.problem.heads + head.number) * size, 1, size,
          size};
}

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
