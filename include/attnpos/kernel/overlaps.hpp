#pragma once

#include <cstdint>
#include <cstdlib>

#include "attnpos/kernel/view.hpp"

// Whether views share memory.
namespace attnpos::detail {

inline constexpr Index kernel::Axes::*each_axis[] = {&kernel::Axes::batch, &kernel::Axes::heads,
                                                     &kernel::Axes::tokens, &kernel::Axes::size};

/// The addresses from a view's lowest byte to its highest. Given a period, the axes that move by whole
/// periods are left out.
inline Range footprint(const kernel::View& view, Index period = 0) {
  const auto first = static_cast<Index>(reinterpret_cast<std::intptr_t>(view.data));
  Range bytes{first, first + bytes_of(view.type)};
  for (const auto axis : each_axis) {
    const Index step = view.strides.*axis * bytes_of(view.type);
    if (view.shape.*axis == 0) return {};
    if (period == 0 || step % period != 0)
      (step < 0 ? bytes.begin : bytes.end) += step * (view.shape.*axis - 1);
  }
  return bytes;
}

inline bool intersect(Range a, Range b) { return larger(a.begin, b.begin) < smaller(a.end, b.end); }

/// False if the views lie apart, or take turns in one buffer, as the parts of a fused projection do.
inline bool may_overlap(const kernel::View& a, const kernel::View& b) {
  if (!intersect(footprint(a), footprint(b))) return false;
  for (const kernel::View* view : {&a, &b}) {
    for (const auto axis : each_axis) {
      const Index period = std::abs(view->strides.*axis) * bytes_of(view->type);
      if (period == 0) continue;
      const Range of_a = footprint(a, period), of_b = footprint(b, period);
      const Index b_after_a = ((of_b.begin - of_a.begin) % period + period) % period;
      if (of_a.size() <= b_after_a && b_after_a + of_b.size() <= period) return false;
    }
  }
  return true;
}

/// Whether two of a view's elements may be the same memory.
inline bool may_overlap_itself(const kernel::View& view) {
  for (const auto axis : each_axis) {
    Index below = 0;  // the farthest that the finer axes reach
    for (const auto other : each_axis) {
      if (other != axis && std::abs(view.strides.*other) <= std::abs(view.strides.*axis))
        below += (view.shape.*other - 1) * std::abs(view.strides.*other);
    }
    if (view.shape.*axis > 1 && std::abs(view.strides.*axis) <= below) return true;
  }
  return false;
}

}  // namespace attnpos::detail
