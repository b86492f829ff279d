#pragma once

#include "attnpos/kernel/cpu/resources.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// The strip that a worker will most likely meet after the present one.
struct NextStrip {
  const Head& head;
  Index number;
};

/// A head's slice of a row is too short for the processor to foresee the next. So a strip fetches, during
/// its work, what the next strip touches first, and a share of where the head's gradients go at its end.
template <class S>
Lookahead look_ahead(const Call<Cpu<S>>& call, const Strip<S>& strip, NextStrip next) {
  const Head& head = strip.head;
  Lookahead ahead;
  const auto fetch = [&](const kernel::View& view, const Head& of, const Span& span, Index first,
                         Index count) {
    if (view.data != nullptr && first < span.count)
      ahead.add(of.rows<S>(view, span).row_range({first, smaller(first + count, span.count)}));
  };
  const auto fetch_queries = [&](const kernel::View& view) {
    fetch(view, next.head, next.head.queries, next.number * strip_lanes, strip_lanes);
  };
  fetch_queries(call.problem.queries);
  fetch_queries(call.output_gradient);
  fetch_queries(call.backward() ? call.problem.queries.gradient : call.output);
  const Range keys =
      &next.head == &head ? Range{strip.keys.end, strip.keys.end + strip_lanes} : Range{0, 2 * strip_lanes};
  const Range part = share(head.keys.count, head.strips(), strip.number);
  for (const Operand* source : {&call.problem.keys, &call.problem.values}) {
    fetch(*source, next.head, next.head.keys, keys.begin, keys.size());
    if (head.in_place() || source->gradient.strides.tokens == source->shape.size) {
      fetch(source->gradient, next.head, next.head.keys, keys.begin, keys.size());
    } else {
      fetch(source->gradient, head, head.keys, part.begin, part.size());
    }
  }
  return ahead;
}

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
