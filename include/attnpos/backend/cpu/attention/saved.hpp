#pragma once

#include <variant>

#include "attnpos/backend/cpu/attention/resources.hpp"

// Of short sequences the forward pass saves each strip's weights, and CoPE's gates and slopes. Of long ones
// the backward pass computes them again, which keeps memory linear.
namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// The rows of [row][query] that a counting term saves: gates and slopes by key, and the keys that it
/// counted.
inline Index rows_of_counts(Index most_keys) { return 2 * most_keys + 2; }

/// The rows that a strip saves: its weights, then its counting terms'. 0 if a term has a state that is not
/// saved.
template <class S>
Index saved_rows(const AttentionProblem<Cpu<S>>& problem, Index most_keys) {
  Index rows = most_keys;
  for (const auto& term : problem.terms) {
    const auto* count = std::get_if<CountTerm<Cpu<S>>>(&term);
    if (count != nullptr) rows += rows_of_counts(most_keys);
    if ((count != nullptr && !count->table) || std::holds_alternative<RuleTerm<Cpu<S>>>(term) ||
        std::holds_alternative<WalkTerm<Cpu<S>>>(term))
      return 0;
  }
  return problem.sink ? 0 : rows;
}

template <class S>
Index worth_saving(const AttentionProblem<Cpu<S>>& problem) {
  const Layout& layout = *problem.layout;
  if (layout.most_keys() > (problem.head_size <= 32 ? 192 : 128)) return 0;
  const Index most_strips = layout.query_rows() / strip_lanes + layout.sequences();
  return most_strips * problem.heads * saved_rows(problem, layout.most_keys()) * strip_lanes;
}

/// One strip's part of what is saved.
template <class S>
Lanes<S> saved_part(const Resources<S>& resources, const Head& head, Range query_rows) {
  const AttentionProblem<Cpu<S>>& problem = resources.problem;
  const Index strip = query_rows.begin / strip_lanes + head.sequence;  // each sequence may begin one more
  return {problem.saved.data +
          (strip * problem.heads + head.number) * saved_rows(problem, resources.most_keys) * strip_lanes};
}

/// Asks for the weights of the first `seen` keys, and for as many gates and slopes as half-open gates take to
/// reach the cap.
template <class S>
void fetch_saved(const Resources<S>& resources, Lanes<S> part, Index seen, Lookahead& ahead) {
  ahead.add<S>({part.data, 1, seen * strip_lanes, 0});
  Index row = resources.most_keys;
  for (const auto& term : resources.problem.terms) {
    const auto* count = std::get_if<CountTerm<Cpu<S>>>(&term);
    if (count == nullptr) continue;
    const Index keys = smaller(seen, strip_lanes + 5 * count->table.value.rows / 2);
    ahead.add<S>({part.at(row + seen - keys, 0), 2, keys * strip_lanes, resources.most_keys * strip_lanes});
    row += rows_of_counts(resources.most_keys);
  }
}

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
