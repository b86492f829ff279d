#pragma once

#include <vector>

#include "attnpos/kernel/call.hpp"
#include "attnpos/kernel/cpu/strip.hpp"
#include "attnpos/kernel/cpu/tasks.hpp"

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
class Resources {
 public:
  /// Tasks add to a gradient with no lock and the same rounding on every run: those that share it have a slot
  /// each, and `finish` adds the slots in order.
  Resources(Call<Cpu<S>>& own, Index chunks, Index parts, Index threads)
      : call(own), most_keys(own.sequences.keys.most), threads_(threads) {
    for (const OperandUse& use : call.uses) {
      const Index count = use.per == Per::table ? chunks : use.per == Per::key ? parts : 1;
      const kernel::Axes n = use.operand->gradient.shape;
      if (count <= 1 || !use.operand->gradient) continue;
      const Index size = round_up(n.batch * n.heads * n.tokens * n.size, cache_line_bytes / sizeof(S));
      S* const first = call.arena.template take<S>(count * size);
      slots_.push_back({use.operand, {first, n}, size, count});
      if (!call.runs()) continue;
      share_range(count, size / 4, threads,
                  [&](Range mine) { std::fill(first + mine.begin * size, first + mine.end * size, S{0}); });
    }
  }

  Rows<S> scratch(Index rows, Index cols) {
    return {call.arena.template take<S>(rows * cols), rows, cols, cols};
  }
  Lanes<S> lanes(Index rows) { return {scratch(rows, strip_lanes).data}; }
  Lanes<S> lanes_per_key() { return lanes(most_keys); }
  Plane plane() { return {std::exchange(kept_rows, kept_rows + most_keys + Plane::more_rows)}; }

  /// Where a head adds the gradient of a table, or of something per key.
  Rows<S> gradient(const Operand& operand, const Head& head, Per per) const {
    kernel::MutableView view = operand.gradient;
    for (const Slots& slots : slots_) {
      if (slots.operand == &operand) view = slots.at(per == Per::table ? head.chunk : head.part);
    }
    return per == Per::table ? head.rows<S>(view) : head.rows<S>(view, head.keys);
  }

  void finish() const {
    for (const Slots& slots : slots_) {
      const kernel::MutableView& to = slots.operand->gradient;
      const kernel::Axes n = to.shape;
      share_range(n.batch * n.heads * n.tokens, slots.count * n.size / 4 + 20, threads_, [&](Range mine) {
        for (Index r = mine.begin; r < mine.end; ++r) {
          const Span row{r / n.tokens / n.heads, r % n.tokens};
          const Rows<S> sum{start_of<S>(to, row, r / n.tokens % n.heads, n.heads), 1, n.size, 0};
          for (Index slot = 0; slot < slots.count; ++slot)
            add_rows<S>(sum, {static_cast<const S*>(slots.at(slot).data) + r * n.size, 1, n.size, 0});
        }
      });
    }
  }

  Call<Cpu<S>>& call;
  const Index most_keys;
  Index kept_rows = 0;        // of the worker that is being made
  bool can_save = true;       // no term has a state outside its planes
  bool saves_planes = false;  // or, backward, finds them saved

 private:
  struct Slots {
    const Operand* operand;
    kernel::MutableView first;
    Index size, count;

    kernel::MutableView at(Index slot) const {
      return {static_cast<S*>(first.data) + slot * size, first.shape};
    }
  };

  Index threads_;
  std::vector<Slots> slots_;
};

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
