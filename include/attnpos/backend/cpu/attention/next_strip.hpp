#pragma once

#include "attnpos/backend/cpu/attention/saved.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// The strip that a worker will most likely meet after the present one.
struct NextStrip {
  const Head& head;
  Index number;
};

/// A head's slice of a row is too short for the processor to foresee the next. So a strip fetches, during
/// its work, what the next strip touches first, and a share of where the head's gradients go at its end.
template <class S>
Lookahead look_ahead(const Resources<S>& resources, Rows<S> output, ConstRows<S> output_gradient,
                     const Head& head, const Strip<S>& strip, NextStrip next) {
  const AttentionProblem<Cpu<S>>& problem = resources.problem;
  Lookahead ahead;
  const auto fetch = [&](ConstRows<S> m, const Head& of, Range rows, Index size) {
    if (m) ahead.add(m.block(rows, resources.columns(of.number, m.cols, size)));
  };
  const auto after = [](Range all, Index skipped, Index count) {
    return Range{smaller(all.begin + skipped, all.end), smaller(all.begin + skipped + count, all.end)};
  };
  const Range queries = next.head.strip_rows(next.number);
  const Range keys = &next.head == &head ? after(head.key_rows, strip.keys.end, strip_lanes)
                                         : after(next.head.key_rows, 0, 2 * strip_lanes);
  const Range part = share(head.key_rows.size(), head.strips, strip.number);
  const Index key_size = problem.key_size();
  fetch(problem.queries.value, next.head, queries, key_size);
  fetch(output_gradient, next.head, queries, problem.head_size);
  fetch(output ? output : problem.queries.gradient, next.head, queries,
        output ? problem.head_size : key_size);
  for (const auto* source : {&problem.keys, &problem.values}) {
    const Index size = source == &problem.keys ? key_size : problem.head_size;
    fetch(source->value, next.head, keys, size);
    if (head.in_place()) {
      fetch(source->gradient, next.head, keys, size);
    } else {
      fetch(source->gradient, head, after(head.key_rows, part.begin, part.size()), size);
    }
  }
  if (problem.saved && queries.size() > 0) {
    const Index seen =
        problem.mask.visible(problem.layout->query_positions()[queries.end - 1], next.head.key_rows.size())
            .end;
    fetch_saved(resources, saved_part(resources, next.head, queries), seen, ahead);
  }
  return ahead;
}

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
