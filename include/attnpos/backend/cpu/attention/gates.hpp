#pragma once

#include <array>
#include <optional>

#include "attnpos/backend/cpu/attention/operands.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// CoPE's gates and their running sums, the positions, up to a cap.
template <class S>
class Gates {
  using V = Vector<S>;

 public:
  Gates(Resources<S>& resources, const CountTerm<Cpu<S>>& term, S cap)
      : term_(term),
        query_rows_(resources.problem.layout->query_rows()),
        cap_(cap),
        gates_(resources.lanes_per_key()),
        positions_(resources.lanes_per_key()),
        values_(gates_) {
    if (!term.gate_keys) return;
    queries_.emplace(resources, term.queries, resources.problem.scale);
    keys_.emplace(resources, term.gate_keys, PanelKind::keys, resources.problem.head_size);
  }

  void begin(const Head& head) {
    if (keys_) keys_->begin(head);
  }
  void end() const {
    if (keys_) keys_->end();
  }

  Lanes<S> positions() const { return positions_; }
  S greatest_position() const { return greatest_; }

  /// The keys with a position of their own in this vector of lanes; all farther ones are at the cap.
  Range counted(Index lane) const { return counted_[lane / V::size]; }

  /// The keys that any lane has counted.
  Range open() const { return open_; }

  /// Has the strip's gates kept in `rows`, and in the row `ranges` the keys that were counted.
  void save_in(Lanes<S> rows, S* ranges) {
    values_ = rows;
    saved_ranges_ = ranges;
  }

  /// In place of `count`, from what it saved.
  void restore(const Head& head, const Strip<S>& strip) {
    if (keys_ && queries_) {
      queries_->load(head, strip);
      keys_->reach(strip.keys);
    }
    open_ = {strip.keys.end, strip.keys.end};
    V greatest(0);
    for (Index lane = 0; lane < strip.width; lane += V::size) {
      const S* const saved = saved_ranges_ + lane / V::size * 2;
      const Range keys =
          counted_[lane / V::size] = {static_cast<Index>(saved[0]), static_cast<Index>(saved[1])};
      open_.begin = smaller(open_.begin, keys.begin);
      const Lanes<S> gates = values_;
      const Lanes<S> positions = positions_;
      const V cap = cap_;
      V position(0);
      for (Index key = keys.end - 1; key >= keys.begin; --key) {
        position += gates.load(key, lane);
        if_less(position, cap, position, cap).store(positions.at(key, lane));
      }
      greatest = maximum(greatest, if_less(position, cap, position, cap));
    }
    greatest_ = greatest.greatest();
  }

  void count(const Head& head, const Strip<S>& strip, Lanes<S> content) {
    if (keys_ && queries_) {
      queries_->load(head, strip);
      keys_->reach(strip.keys);
      keys_->dot(gates_, strip.with_keys(), *queries_);
    }
    open_ = {strip.keys.end, strip.keys.end};
    greatest_ = 0;
    for (Index lane = 0; lane < strip.width; lane += V::size) {
      counted_[lane / V::size] = count_lanes(strip, lane, keys_ ? gates_ : content);
      open_.begin = smaller(open_.begin, counted(lane).begin);
      if (saved_ranges_ == nullptr) continue;
      saved_ranges_[lane / V::size * 2] = static_cast<S>(counted(lane).begin);
      saved_ranges_[lane / V::size * 2 + 1] = static_cast<S>(counted(lane).end);
    }
    if (!term_.gates_seen) return;
    strip.reveal(term_.gates_seen, head.number * query_rows_, values_.data);
    strip.reveal(term_.positions_seen, head.number * query_rows_, positions_.data);
  }

  /// Turns the gates into the gradients of their logits, given `position_gradient(key)` for the counted
  /// keys. Gate k is in the position of every key j <= k, so the walk goes from far to near.
  template <class PositionGradient>
  void backward_lanes(Index lane, const PositionGradient& position_gradient) {
    const Range keys = counted(lane);
    const Lanes<S> gates = gates_;
    const Lanes<S> values = values_;
    for (Index key = open_.begin; key < keys.begin; ++key) V(0).store(gates.at(key, lane));
    for (Index key = keys.end; key < open_.end; ++key) V(0).store(gates.at(key, lane));
    V carried(0);
    for (Index key = keys.begin; key < keys.end; ++key) {
      carried += position_gradient(key);
      const V gate = values.load(key, lane);
      (carried * gate * (V(1) - gate)).store(gates.at(key, lane));
    }
  }

  void send_gradient(const Strip<S>& strip, Lanes<S> content_gradient) const {
    if (keys_ && queries_) {
      keys_->dot_backward(strip.with_keys(open_), gates_, *queries_);
      queries_->store_gradient();
    } else {
      add_rows<S>(content_gradient.view(open_, strip.width), gates_.view(open_, strip.width));
    }
  }

 private:
  /// Positions only grow with distance, so the walk ends once every lane is at the cap.
  Range count_lanes(const Strip<S>& strip, Index lane, Lanes<S> logits) {
    constexpr Index keys_per_check = 8;  // the check is a horizontal minimum
    const Lanes<S> gates = values_;
    const Lanes<S> positions = positions_;
    const V cap = cap_;
    V position(0);
    V capped(0);
    const Index end =
        larger(static_cast<Index>(V::load(&strip.last_key[lane]).greatest()) + 1, strip.keys.begin);
    Index key = end;
    while (key > strip.keys.begin && (term_.gates_seen || capped.least() < cap_)) {
      for (const Index stop = larger(key - keys_per_check, strip.keys.begin); key > stop;) {
        --key;
        const V gate = strip.where_visible(key, lane, logistic(logits.load(key, lane)), V(0));
        position += gate;
        capped = if_less(position, cap, position, cap);  // also keeps a NaN from becoming an address
        gate.store(gates.at(key, lane));
        capped.store(positions.at(key, lane));
      }
    }
    greatest_ = larger(greatest_, capped.greatest());
    return {key, end};
  }

  const CountTerm<Cpu<S>>& term_;
  Index query_rows_;
  S cap_;
  Lanes<S> gates_;  // their logits or their gradients
  Lanes<S> positions_;
  Lanes<S> values_;  // the gates themselves: in the same memory, unless they are saved
  S* saved_ranges_ = nullptr;
  std::optional<Tile<S>> queries_;
  std::optional<Panel<S>> keys_;
  std::array<Range, strip_lanes / V::size> counted_{};
  Range open_;  // the keys counted by any lane
  S greatest_ = 0;
};

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
