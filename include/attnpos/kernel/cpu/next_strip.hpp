#pragma once

#include "attnpos/kernel/cpu/row_buffers.hpp"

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
  const auto fetch_queries = [&](const kernel::View& view) {
    next.head.rows<S>(view, Per::query).fetch(ahead, next.head.strip_rows(next.number));
  };
  fetch_queries(call.problem.queries);
  fetch_queries(call.output_gradient);
  fetch_queries(call.backward() ? call.problem.queries.gradient : call.output);
  const Index first = &next.head == &head ? strip.key_places().end : next.head.reach.begin;
  const Range keys{first, smaller(first + (&next.head == &head ? 1 : 2) * strip_lanes, next.head.reach.end)};
  const Range part = share(head.reach.size(), head.strips(), strip.number);
  for (const Operand* source : {&call.problem.keys, &call.problem.values}) {
    next.head.rows<S>(*source, Per::key).fetch(ahead, keys);
    if (!call.backward()) continue;
    const kernel::View gradient = source->gradient;
    const bool together = gradient.strides.tokens == gradient.shape.size;
    if (gradient.type == kernel::type_of<S> && (together || !repays_a_copy(head.strips(), gradient))) {
      next.head.rows<S>(gradient, Per::key).fetch(ahead, keys);
    } else {
      head.rows<S>(gradient, Per::key)
          .fetch(ahead, {head.reach.begin + part.begin, head.reach.begin + part.end});
    }
  }
  return ahead;
}

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
