#pragma once

#include "attnpos/kernel/rules/bound_rule.hpp"
#include "attnpos/kernel/rules/table_lanes.hpp"

// How a sweep reads each kind of input, and collects its gradient. Each class holds what one pass needs.
ATTNPOS_BEGIN_INLINED
namespace attnpos::detail::rules {

/// Where a sweep stands: one key, and some lanes.
template <class V>
struct SweepPlace {
  using S = typename V::Scalar;

  const RuleCall<S>& call;
  Index lane;
  bool later;  // the side
  Index key = 0, at = 0;
  Condition<V> own = {V(0)};     // the lanes that have this key on this side
  Condition<V> scored = {V(0)};  // those that get a gradient
  bool saturated = false;

  template <class T>
  ATTNPOS_HOST_DEVICE T* in(T* matrix) const {
    return matrix + at;
  }
  ATTNPOS_HOST_DEVICE V load(const S* matrix) const { return V::load(in(matrix)); }
  /// The later side comes second, and leaves the other lanes as they are.
  ATTNPOS_HOST_DEVICE void keep(const V& value, S* matrix) const {
    (later ? own.choose(value, load(matrix)) : value).store(in(matrix));
  }
};

template <class V>
using SweepInput = typename RuleCall<typename V::Scalar>::Input;

template <class V>
ATTNPOS_HOST_DEVICE V last_row(const SweepInput<V>& input) {
  return V(static_cast<typename V::Scalar>(input.rows - 1));
}

/// A per_head or a per_query.
template <class V, Sweep Pass>
struct NumberByLane {
  V gradient = V(0);

  ATTNPOS_HOST_DEVICE V number(const SweepPlace<V>& p, const SweepInput<V>& input) const {
    return V::load(input.values + p.lane);
  }
  ATTNPOS_HOST_DEVICE void send(const SweepPlace<V>&, const SweepInput<V>&, const V& more) {
    gradient += more;
  }
  ATTNPOS_HOST_DEVICE void end(const SweepPlace<V>& p, const SweepInput<V>& input) const {
    if constexpr (Pass == Sweep::gradients) gradient.add_to(input.gradient + p.lane);
  }
};

/// A per_key or a pair_product.
template <class V, InputKind Kind>
struct NumberByKey {
  ATTNPOS_HOST_DEVICE V number(const SweepPlace<V>& p, const SweepInput<V>& input) const {
    if constexpr (Kind == InputKind::per_key) return V(input.values[p.key]);
    return p.load(input.values);
  }
  ATTNPOS_HOST_DEVICE void send(const SweepPlace<V>& p, const SweepInput<V>& input, const V& gradient) const {
    gradient.add_to(p.in(input.gradient));
  }
  ATTNPOS_HOST_DEVICE void end(const SweepPlace<V>&, const SweepInput<V>&) const {}
};

/// The offsets of neighbouring queries are neighbouring rows, which are one load.
template <class V, Sweep Pass>
struct HeadCurve {
  using S = typename V::Scalar;

  bool beyond = false;       // all lanes read the last row, as far keys do
  bool consecutive = false;  // the lanes read the rows from `first_row` on
  Index first_row = 0;
  V row = V(0), share = V(0), of_last = V(0);

  ATTNPOS_HOST_DEVICE CurvePoint<V> read(const SweepPlace<V>&, const SweepInput<V>& input,
                                         const V& position) {
    if constexpr (Pass == Sweep::sums) return {V(0), V(0)};
    beyond = !any_nonzero(if_at_most(last_row<V>(input), position, V(0), V(1)));
    if (beyond) return {V(input.values[input.rows - 1]), V(0)};
    constexpr S far_away = 1 << 24;
    const S first = position.first();
    const Index whole = first > -far_away && first < far_away ? static_cast<Index>(first) : 0;
    consecutive = !any_nonzero(position - (V(static_cast<S>(whole)) + V::lane_numbers()));
    if (consecutive) {
      first_row = clamped(whole, -curve_margin, input.rows - 1);
      share = V(0);
      const V value = V::load(input.values + first_row);
      return {value, between_rows(value, V::load(input.values + first_row + 1), share).rise};
    }
    const CurvePlace<V> place(position, last_row<V>(input));
    row = place.row;
    share = place.share;
    return between_rows(V::gather(input.values, row, 1, 0), V::gather(input.values + 1, row, 1, 0), share);
  }

  ATTNPOS_HOST_DEVICE void send(const SweepPlace<V>& p, const SweepInput<V>& input, const V& gradient) {
    if (beyond) return static_cast<void>(of_last += gradient);
    S* const to = gradients(p, input);
    if (consecutive) return gradient.add_to(to + first_row * input.width);
    const V of_next = p.scored.choose(gradient * share, V(0));
    (gradient - of_next).template scatter<true>(to, row - V::lane_numbers(), input.width);
    of_next.template scatter<true>(to + input.width, row - V::lane_numbers(), input.width);
  }

  ATTNPOS_HOST_DEVICE void end(const SweepPlace<V>& p, const SweepInput<V>& input) const {
    if constexpr (Pass == Sweep::gradients)
      of_last.add_to(gradients(p, input) + (input.rows - 1) * input.width);
  }

 private:
  /// Of row 0, for these lanes: see curve_margin.
  ATTNPOS_HOST_DEVICE static S* gradients(const SweepPlace<V>& p, const SweepInput<V>& input) {
    return input.gradient + (2 * curve_margin - p.lane % curve_margin) * input.width + p.lane % input.width;
  }
};

/// A query_curve's products with the rows `row` + `further`.
template <class V>
ATTNPOS_HOST_DEVICE V products_at(const SweepPlace<V>& p, const SweepInput<V>& input, const V& row,
                                  Index further) {
  return V::gather(input.values + further * p.call.stride + p.lane, row, p.call.stride, 1);
}

template <class V>
ATTNPOS_HOST_DEVICE bool beyond_a_row(const V& moved) {
  return any_nonzero(moved * (moved - V(1)));
}

template <class V, Sweep Pass>
struct QueryCurve;

/// The first pass finds the rows in reach, so that only those are multiplied.
template <class V>
struct QueryCurve<V, Sweep::sums> {
  V least = V(typename V::Scalar{-hidden_score<typename V::Scalar>}), greatest = V(0);

  ATTNPOS_HOST_DEVICE CurvePoint<V> read(const SweepPlace<V>&, const SweepInput<V>&, const V& position) {
    least = minimum(least, position);
    greatest = maximum(greatest, position);
    return {V(0), V(0)};
  }

  /// Keys beyond saturation were not visited.
  ATTNPOS_HOST_DEVICE void end(const SweepPlace<V>& p, const SweepInput<V>& input) const {
    auto *const first = input.reach + p.lane, *const end = first + p.call.stride;
    const V last = last_row<V>(input);
    (p.saturated ? V(0) : maximum(minimum(least, p.later ? V::load(first) : last), V(0))).store(first);
    (p.saturated ? last : minimum(p.later ? maximum(greatest, V::load(end)) : greatest, last)).store(end);
  }
};

/// While steps lie within [0, 1], a lane moves up one row at most, so the row below it is already here.
template <class V>
struct QueryCurve<V, Sweep::scores> {
  V row = V(-2), at_row = V(0), at_next = V(0);

  ATTNPOS_HOST_DEVICE CurvePoint<V> read(const SweepPlace<V>& p, const SweepInput<V>& input,
                                         const V& position) {
    const CurvePlace<V> place(position, last_row<V>(input));
    if (const V moved = place.row - row; any_nonzero(moved)) {
      at_row =
          beyond_a_row(moved) ? products_at(p, input, place.row, 0) : if_less(V(0), moved, at_next, at_row);
      at_next = products_at(p, input, place.row, 1);
      row = place.row;
    }
    const V rise = at_next - at_row;
    if (!p.saturated && input.rises != nullptr) p.keep(rise, input.rises);
    return {at_row + place.share * rise, rise};
  }
};

/// Coming back likewise, a lane meets each row once, and can store its gradient without reading it.
template <class V>
struct QueryCurve<V, Sweep::gradients> {
  V read_row = V(-2), share = V(0);              // of the latest reading
  V row = V(-2), of_row = V(0), of_next = V(0);  // the gradients that wait here
  bool started = false, has_jumped = false;

  ATTNPOS_HOST_DEVICE CurvePoint<V> read(const SweepPlace<V>& p, const SweepInput<V>& input,
                                         const V& position) {
    const CurvePlace<V> place(position, last_row<V>(input));
    read_row = place.row;
    share = place.share;
    const V at_row = products_at(p, input, place.row, 0);
    const V rise = p.saturated ? products_at(p, input, place.row, 1) - at_row : p.load(input.rises);
    return {at_row + place.share * rise, rise};
  }

  ATTNPOS_HOST_DEVICE void send(const SweepPlace<V>& p, const SweepInput<V>& input, const V& gradient) {
    if (const V moved = row - read_row; any_nonzero(moved)) {
      if (started && meets_fresh_rows(p) && !beyond_a_row(moved)) {
        of_next.template scatter<false>(input.gradient + p.call.stride + p.lane, row, p.call.stride);
        of_next = if_less(V(0), moved, of_row, of_next);
        of_row = if_less(V(0), moved, V(0), of_row);
      } else {
        end(p, input);
      }
      started = true;
      row = read_row;
    }
    const V upper = p.scored.choose(gradient * share, V(0));
    of_row += gradient - upper;
    of_next += upper;
  }

  ATTNPOS_HOST_DEVICE void end(const SweepPlace<V>& p, const SweepInput<V>& input) {
    if (!started) return;
    auto* const to = input.gradient + p.lane;
    of_row.template scatter<true>(to, row, p.call.stride);
    if (meets_fresh_rows(p)) V(0).template scatter<false>(to + p.call.stride, row, p.call.stride);
    of_next.template scatter<true>(to + p.call.stride, row, p.call.stride);
    of_row = of_next = V(0);
    has_jumped = true;
  }

 private:
  ATTNPOS_HOST_DEVICE bool meets_fresh_rows(const SweepPlace<V>& p) const { return !p.later && !has_jumped; }
};

/// An `indexed` table.
template <class V, InputKind Kind, Sweep Pass>
class TableInSweep {
  static constexpr bool has_gradient = Kind == InputKind::indexed && Pass == Sweep::gradients;

 public:
  template <class W>
  ATTNPOS_HOST_DEVICE auto look_up(const IndexedTable& table, const TableEntry<W>& entry) {
    numbers_ = entry.number;
    uniform_ = W::size == 1;
    return reader_.read(table, entry.offset);
  }
  ATTNPOS_HOST_DEVICE void send(const SweepPlace<V>&, const IndexedTable& table, const V& gradient) {
    if constexpr (has_gradient) gradient_.add(table, numbers_, uniform_, gradient);
  }
  ATTNPOS_HOST_DEVICE void end(const SweepPlace<V>&, const IndexedTable& table) {
    if constexpr (has_gradient) gradient_.flush(table);
  }

 private:
  ReaderOf<V, Kind> reader_;
  WholesOf<V> numbers_ = 0;  // of the latest read
  bool uniform_ = false;
  TableGradient<V> gradient_;
};

template <class V, InputKind Kind, Sweep Pass>
using CurveInSweep =
    std::conditional_t<Kind == InputKind::head_curve, HeadCurve<V, Pass>, QueryCurve<V, Pass>>;
template <class V, InputKind Kind, Sweep Pass>
using NumberInSweep = std::conditional_t<Kind == InputKind::per_head || Kind == InputKind::per_query,
                                         NumberByLane<V, Pass>, NumberByKey<V, Kind>>;
template <class V, InputKind Kind, Sweep Pass>
using InputInSweep = std::conditional_t<
    is_table(Kind), TableInSweep<V, Kind, Pass>,
    std::conditional_t<is_curve(Kind), CurveInSweep<V, Kind, Pass>, NumberInSweep<V, Kind, Pass>>>;

}  // namespace attnpos::detail::rules
ATTNPOS_END_INLINED
