#pragma once

#include <algorithm>
#include <forward_list>

#include "attnpos/kernel/cpu/gradient_slots.hpp"
#include "attnpos/kernel/cpu/strip.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// One of the [key][query] matrices that a strip keeps. Each has a few more rows after its keys.
struct Plane {
  static constexpr Index more_rows = 2;
  Index first_row = 0;

  template <class S>
  Lanes<S> in(const Strip<S>& strip) const {
    return {strip.kept.at(first_row, 0)};
  }
};

/// The memory of one call. Workers take theirs before any thread starts, and touch it only once they run.
template <class S>
struct Resources {
  Resources(Call<Cpu<S>>& own, const Schedule& schedule, Index threads)
      : call(own),
        most_keys(most_keys_seen(own, strip_lanes)),
        most_task_keys(most_keys_seen(own, schedule.segment_places)),
        gradients(own, schedule, threads) {}

  Rows<S> scratch(Index rows, Index cols) {
    return {call.arena.template take<S>(rows * cols), rows, cols, cols};
  }
  Lanes<S> lanes(Index rows) { return {scratch(rows, strip_lanes).data}; }
  Lanes<S> lanes_per_key() { return lanes(most_keys); }
  /// A worker's own, for one term.
  StrayPolicy strays(const kernel::Term<Cpu<S>>& term) {
    if (std::ranges::none_of(term.inputs, [](const kernel::Input& input) { return is_table(input.kind); }))
      return {};
    return {term.rule.hide_excuses, &stray_reads.emplace_front(&term, StrayRead{}).second};
  }
  Plane plane() { return {std::exchange(kept_rows, kept_rows + most_keys + Plane::more_rows)}; }

  Call<Cpu<S>>& call;
  const Index most_keys;  // that a strip sees
  const Index most_task_keys;
  const GradientSlots<S> gradients;
  Index kept_rows = 0;        // of the worker that is being made
  bool can_save = true;       // no term has a state outside its planes
  bool saves_planes = false;  // or, backward, finds them saved
  std::forward_list<std::pair<const kernel::Term<Cpu<S>>*, StrayRead>> stray_reads;
};

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
