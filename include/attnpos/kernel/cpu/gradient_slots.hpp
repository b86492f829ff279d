#pragma once

#include <vector>

#include "attnpos/kernel/cpu/schedule.hpp"
#include "attnpos/kernel/cpu/tasks.hpp"
#include "attnpos/kernel/overlaps.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// Whether gradients share memory in such a way that two tasks may meet in it.
template <class S>
bool gradients_are_tangled(const Call<Cpu<S>>& call, const Schedule& schedule) {
  const Sequences& all = call.sequences;
  bool sides_match = schedule.rounds == 1;
  for (Index n = 0; call.backward() && n < all.keys.offsets.size; ++n)
    sides_match = sides_match && all.queries.offsets[n] == all.keys.offsets[n];
  for (auto a = call.uses.begin(); a != call.uses.end(); ++a) {
    for (auto b = call.uses.begin(); b != a; ++b) {
      const kernel::View x = a->operand->gradient, y = b->operand->gradient;
      const bool same = x.data == y.data && x.type == y.type && x.shape == y.shape && x.strides == y.strides;
      const bool of_one_task =
          a->per == b->per || (sides_match && a->per != Per::table && b->per != Per::table);
      if (x && y && !(same && of_one_task) && may_overlap(x, y)) return true;
    }
  }
  return false;
}

/// Tasks add to a gradient with no lock and the same rounding on every run. Those that share its rows have a
/// slot each, and `finish` adds the slots in order.
template <class S>
class GradientSlots {
 public:
  GradientSlots(Call<Cpu<S>>& call, const Schedule& schedule, Index threads)
      : call_(call),
        threads_(threads),
        tangled_(gradients_are_tangled(call, schedule)),
        tasks_own_rows_(schedule.parts == 1 && schedule.segments == 1 && !tangled_) {
    for (const OperandUse& use : call.uses) {
      if (!call.differentiates(use)) continue;
      const bool by_chunk = Schedule::is_shared(call, use);
      const Index count = by_chunk ? std::ssize(schedule.chunks) : use.per == Per::key ? schedule.parts : 1;
      // These are added to many times, which a 16-bit number would not survive. An indexed table needs one
      // without gaps.
      const bool sums_apart = use.indexed || (by_chunk && use.operand->type != kernel::type_of<S>);
      if (count == 0 || (count == 1 && !sums_apart)) continue;
      const kernel::Axes n = use.operand->shape;
      const Index size = round_up(n.batch * n.heads * n.tokens * n.size, cache_line_bytes / sizeof(S));
      kernel::MutableView first(call.arena.template take<S>(count * size), n);
      normalise(first, use.per);
      slots_.push_back({use.operand, first, size, count, by_chunk});
    }
  }

  /// Then only one thread may run.
  bool tangled() const { return tangled_; }

  void start() const {
    for (const OperandUse& use : call_.uses) {
      if (call_.overwrites() && use.operand->gradient && !cleared_by_tasks(use))
        for_each_head(use.operand->gradient, 1,
                      [](const HostRows<S>& to, Range rows, Index) { to.clear(rows); });
    }
    for (const Slots& slots : slots_) {
      share_range(slots.count * slots.size / 16, 4, threads_, [first = slots.numbers(0)](Range mine) {
        std::fill(first + mine.begin * 16, first + mine.end * 16, S{0});
      });
      std::fill(slots.numbers(0) + slots.count * slots.size / 16 * 16, slots.numbers(slots.count), S{0});
    }
  }

  /// Where it can, a task clears its own rows, which are then in its cache.
  void start(const Head& first, Range heads) const {
    for (const OperandUse& use : call_.uses) {
      if (!call_.overwrites() || !use.operand->gradient || !cleared_by_tasks(use)) continue;
      const kernel::MutableView& gradient = use.operand->gradient;
      const Tokens room = (use.per == Per::key ? first.keys : first.queries).all_slots();
      for (Index head = heads.begin; head < heads.end; head += call_.heads / gradient.shape.heads)
        HostRows<S>(gradient, room, head, call_.heads).clear({0, room.count});
    }
  }

  /// Where a head adds its gradient. That of a table is of S.
  HostRows<S> of(const Operand& operand, const Head& head, Per per) const {
    kernel::MutableView view = operand.gradient;
    for (const Slots& slots : slots_) {
      if (slots.operand != &operand) continue;
      view = slots.first;
      view.data = slots.numbers(slots.by_chunk ? head.chunk : head.part);
    }
    return head.rows<S>(view, per);
  }

  /// For an indexed table. Null if it gets no gradient.
  S* of_table(const Operand& operand, const Head& head) const {
    for (const Slots& slots : slots_) {
      if (slots.operand == &operand) return slots.numbers(head.chunk);
    }
    return nullptr;
  }

  void finish() const {
    for (const Slots& slots : slots_) {
      const Index size = slots.first.shape.size;
      for_each_head(slots.operand->gradient, slots.count,
                    [&](const HostRows<S>& to, Range rows, Index first_row) {
                      const auto part = [&](Index slot) {
                        return Rows<S>{slots.numbers(slot) + first_row * size, 1, rows.size() * size, 0};
                      };
                      for (Index slot = 1; slot < slots.count; ++slot) add_rows<S>(part(0), part(slot));
                      to.add(rows, {part(0).data, rows.size(), size, size});
                    });
    }
  }

 private:
  struct Slots {
    const Operand* operand;
    kernel::MutableView first;
    Index size, count;
    bool by_chunk;  // or else by part

    S* numbers(Index slot) const { return static_cast<S*>(first.data) + slot * size; }
  };

  bool cleared_by_tasks(const OperandUse& use) const {
    return tasks_own_rows_ && !Schedule::is_shared(call_, use);
  }

  /// Calls `body(head's rows, some of them, the first one's number in the whole view)`, on the threads.
  template <class Body>
  void for_each_head(const kernel::View& view, Index passes, const Body& body) const {
    const kernel::Axes n = view.shape;
    share_range(n.batch * n.heads * n.tokens, passes * n.size / 4 + 4, threads_, [&](Range mine) {
      for (Index row = mine.begin; row < mine.end;) {
        const Index head = row / n.tokens, token = row % n.tokens;
        const Range rows{token, smaller(n.tokens, token + mine.end - row)};
        body(HostRows<S>(view, {{.batch = head / n.heads, .count = n.tokens}}, head % n.heads, n.heads), rows,
             row);
        row += rows.size();
      }
    });
  }

  const Call<Cpu<S>>& call_;
  Index threads_;
  bool tangled_;
  bool tasks_own_rows_;
  std::vector<Slots> slots_;
};

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
