#pragma once

#include "attnpos/backend/cpu/copies.hpp"
#include "attnpos/core/workspace.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// Lets several tasks add to one matrix with no lock and the same rounding on every run: each has a slot
/// of its own, and `finish` adds the slots in order. Slot 0 is the target itself.
template <class S>
class PartialSums {
 public:
  PartialSums() = default;
  /// The further slots need not be `zeroed` for tasks that overwrite them.
  PartialSums(const Workspace<Cpu<S>>& workspace, Rows<S> target, Index slots, bool zeroed = true)
      : target_(target) {
    if (!target || slots <= 1) return;
    extra_ = workspace.allocate(slots - 1, round_up(target.rows * target.cols, cache_line));
    if (zeroed) zero(extra_.view());
  }

  Rows<S> slot(Index number) const {
    if (number == 0 || !target_) return target_;
    return {extra_.view().row(number - 1), target_.rows, target_.cols, target_.cols};
  }

  void finish() const {
    if (extra_) parallel_for(target_.rows, extra_.rows * target_.cols / 4, [&](Index r) { finish_row(r); });
  }
  /// On the calling thread, while the others go on.
  void finish_alone() const {
    for (Index r = 0; r < target_.rows; ++r) finish_row(r);
  }

 private:
  void finish_row(Index r) const {
    for (Index n = 1; n <= extra_.rows; ++n)
      add_rows<S>(target_.row_range({r, r + 1}), slot(n).row_range({r, r + 1}));
  }

  static constexpr Index cache_line =
      cache_line_bytes / sizeof(S);  // slots that shared one would fight over it

  Rows<S> target_;
  Buffer<S, Cpu<S>> extra_;
};

/// Slots for a sum over `rows` rows. The count ignores the threads, so the result does too.
inline Index slots_for(Index rows) {
  return static_cast<Index>(std::bit_floor(static_cast<std::size_t>(std::clamp<Index>(rows / 128, 1, 16))));
}

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
