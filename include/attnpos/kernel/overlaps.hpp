#pragma once

#include <cstdint>
#include <cstdlib>
#include <vector>

#include "attnpos/core/error.hpp"
#include "attnpos/kernel/call.hpp"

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

/// What a pass writes may not lie over what it still reads. Only gradients may share memory, as they add.
template <class Backend>
[[gnu::cold]] void check_apart(const Call<Backend>& call) {
  const kernel::ProblemOn<Backend>& problem = call.problem;
  const Arguments& given = call.given;
  const auto as_view = [](std::span<const std::byte> room) {
    return kernel::View(room.data(), kernel::Type::float16, {1, 1, 1, std::ssize(room) / 2}, {0, 0, 0, 1});
  };
  struct Part {
    const char *prefix, *name;
    kernel::View view;
    bool written, adds = false;
  };
  std::vector<Part> parts;
  parts.reserve(2 * call.uses.size() + 5);
  for (const OperandUse& use : call.uses) {
    parts.push_back({"the input ", use.name, *use.operand, false});
    if (use.operand->gradient)
      parts.push_back({"the gradient of ", use.name, use.operand->gradient, true, true});
  }
  parts.push_back({"the ", "output", given.output, !call.backward()});
  parts.push_back({"the ", "output's gradient", given.output_gradient, false});
  if (!call.backward()) parts.push_back({"the ", "weights", problem.weights, true});
  if (problem.lse) parts.push_back({"", "lse", problem.lse, true});
  if (call.lse_gradient) parts.push_back({"the ", "gradient of lse", call.lse_gradient, false});
  parts.push_back({"the ", "saved bytes", as_view(given.saved), !call.backward()});
  parts.push_back({"the ", "scratch", as_view(given.context.scratch), true});
  const auto add_list = [&](const char* name, const void* data, Index count, std::size_t each) {
    if (data != nullptr)
      parts.push_back({"the ", name,
                       as_view({static_cast<const std::byte*>(data), static_cast<std::size_t>(count) * each}),
                       false});
  };
  const kernel::Wholes wholes[] = {problem.query_lengths, problem.key_lengths, problem.query_offsets,
                                   problem.key_offsets, problem.places};
  for (const kernel::Wholes& list : wholes)
    add_list("lengths, offsets or places", list.data, list.size, list.wide ? 8 : 4);
  add_list("query_positions", problem.query_positions.data, problem.query_positions.size, sizeof(double));
  add_list("key_positions", problem.key_positions.data, problem.key_positions.size, sizeof(double));
  add_list("key_mask", problem.key_mask.data, problem.key_mask.size, sizeof(bool));
  add_list("dropout's keys", problem.dropout.keys.data, problem.dropout.keys.size, sizeof(std::uint32_t));
  std::vector<Range> extents;
  extents.reserve(parts.size());
  for (const Part& part : parts) {
    const Range own = extents.emplace_back(footprint(part.view));
    for (std::size_t n = 0; n + 1 < extents.size(); ++n) {
      const Part& other = parts[n];
      if (!intersect(own, extents[n]) || !(part.written || other.written) || (part.adds && other.adds))
        continue;
      require(!may_overlap(part.view, other.view), "attention: ", part.prefix, part.name, " at ",
              part.view.data, " may not overlap ", other.prefix, other.name, " at ", other.view.data);
    }
  }
}

}  // namespace attnpos::detail
