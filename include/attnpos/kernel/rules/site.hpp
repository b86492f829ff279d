#pragma once

#include "attnpos/kernel/rules/bound_rule.hpp"

ATTNPOS_BEGIN_INLINED
namespace attnpos::detail::rules {

/// Where a sweep stands: one key, and some lanes. It reads the rule's inputs there, and collects their
/// gradients.
template <class V, int Inputs, Sweep Pass>
class SweepSite {
  using S = typename V::Scalar;
  using Input = typename RuleCall<S>::Input;

 public:
  using Lanes = V;

  V content, score, distance, offset;
  Condition<V> own;     // the lanes that have this key on this side
  Condition<V> scored;  // those that get a gradient
  bool saturated = false;

  ATTNPOS_HOST_DEVICE SweepSite(const RuleCall<S>& call, Index lane, bool later)
      : call_(call), lane_(lane), later_(later), place_(V::load(call.place + lane)) {}

  ATTNPOS_HOST_DEVICE void move_to(Index key, const Condition<V>& lanes) {
    key_ = key;
    at_ = key * call_.stride + lane_;
    own = lanes;
    content = load(call_.content);
    score = load(Pass == Sweep::gradients ? call_.kept_scores : call_.scores);
    distance = offset = place_ - V(static_cast<S>(key));
    if (call_.key_position[0] == nullptr) return;
    distance =
        distance_between(V::load(call_.query_position[0] + lane_), V::load(call_.query_position[1] + lane_),
                         V(call_.key_position[0][key]), V(call_.key_position[1][key]));
  }

  template <class T>
  ATTNPOS_HOST_DEVICE T* in(T* matrix) const {
    return matrix + at_;
  }
  ATTNPOS_HOST_DEVICE V load(const S* matrix) const { return V::load(in(matrix)); }
  /// The later side comes second, and leaves the other lanes as they are.
  ATTNPOS_HOST_DEVICE void keep(const V& value, S* matrix) const {
    (later_ ? own.choose(value, load(matrix)) : value).store(in(matrix));
  }

  template <int N, InputKind Kind>
  ATTNPOS_HOST_DEVICE void begin() {
    State& state = states_[N];
    state.row = state.next_row = V(-2);
    state.run = 0;
    state.share = state.below = state.above = V(0);
    state.walks = !later_;
    state.started = false;
    if constexpr (Kind == InputKind::query_curve && Pass == Sweep::sums) {
      state.below = later_ ? V::load(call_.inputs[N].reach + lane_) : last(call_.inputs[N]);
      state.above = later_ ? V::load(call_.inputs[N].reach + call_.stride + lane_) : V(0);
    }
  }

  template <int N, InputKind Kind>
  ATTNPOS_HOST_DEVICE V number() const {
    const S* const values = call_.inputs[N].values;
    if constexpr (Kind == InputKind::per_key) return V(values[key_]);
    return V::load(Kind == InputKind::pair_product ? in(values) : values + lane_);
  }

  template <int N, InputKind Kind>
  ATTNPOS_HOST_DEVICE CurvePoint<V> read(const V& position) {
    const Input& input = call_.inputs[N];
    State& state = states_[N];
    if constexpr (Pass == Sweep::sums) {
      state.below = minimum(state.below, position);
      state.above = maximum(state.above, position);
      return {V(0), V(0)};
    } else if constexpr (Kind == InputKind::head_curve) {
      return read_table(input, state, position);
    } else {
      const CurvePlace<V> place(position, last(input));
      if constexpr (Pass == Sweep::scores) return walk_up(input, state, place);
      state.next_row = place.row;
      state.share = place.share;
      const V below = column(input, place.row, 0);
      const V rise = saturated ? column(input, place.row, 1) - below : load(input.rises);
      return {below + place.share * rise, rise};
    }
  }

  template <int N, InputKind Kind>
  ATTNPOS_HOST_DEVICE void send(const V& gradient) {
    const Input& input = call_.inputs[N];
    State& state = states_[N];
    if constexpr (Kind == InputKind::per_key || Kind == InputKind::pair_product) {
      gradient.add_to(in(input.gradient));
    } else if constexpr (is_curve(Kind)) {
      const V upper = scored.choose(gradient * state.share, V(0));
      Kind == InputKind::head_curve ? send_to_table(input, state, gradient - upper, upper)
                                    : walk_down(input, state, gradient - upper, upper);
    } else {
      state.below += gradient;
    }
  }

  template <int N, InputKind Kind>
  ATTNPOS_HOST_DEVICE void end() {
    const Input& input = call_.inputs[N];
    State& state = states_[N];
    if constexpr (Kind == InputKind::query_curve && Pass == Sweep::sums) {
      // Keys beyond saturation were not visited.
      (saturated ? V(0) : maximum(state.below, V(0))).store(input.reach + lane_);
      (saturated ? last(input) : minimum(state.above, last(input))).store(input.reach + call_.stride + lane_);
    } else if constexpr (Kind == InputKind::query_curve && Pass == Sweep::gradients) {
      if (state.started) leave_rows(input, state);
    } else if constexpr ((Kind == InputKind::per_head || Kind == InputKind::per_query) &&
                         Pass == Sweep::gradients) {
      state.below.add_to(input.gradient + lane_);
    }
  }

 private:
  /// Of an input. For a curve: the row that it is at, and what belongs to that row and the next. The first
  /// sweep holds the least and the greatest position there instead.
  struct State {
    V row, next_row, share, below, above;
    Index run;  // of a head_curve: the first lane's row, if the others follow it one by one
    bool walks, started;
  };

  ATTNPOS_HOST_DEVICE static V last(const Input& input) { return V(static_cast<S>(input.rows - 1)); }
  ATTNPOS_HOST_DEVICE static bool beyond_a_row(const V& moved) { return any_nonzero(moved * (moved - V(1))); }
  ATTNPOS_HOST_DEVICE V column(const Input& input, const V& row, Index further) const {
    return V::gather(input.values + further * call_.stride + lane_, row, call_.stride, 1);
  }

  /// While steps lie within [0, 1], a lane moves up one row at most, so the row below it is already here.
  ATTNPOS_HOST_DEVICE CurvePoint<V> walk_up(const Input& input, State& state,
                                            const CurvePlace<V>& place) const {
    if (const V moved = place.row - state.row; any_nonzero(moved)) {
      state.below =
          beyond_a_row(moved) ? column(input, place.row, 0) : if_less(V(0), moved, state.above, state.below);
      state.above = column(input, place.row, 1);
      state.row = place.row;
    }
    const V rise = state.above - state.below;
    if (!saturated && input.rises != nullptr) keep(rise, input.rises);
    return {state.below + place.share * rise, rise};
  }

  /// Coming back likewise, a lane meets each row once, and can store its gradient without reading it.
  ATTNPOS_HOST_DEVICE void walk_down(const Input& input, State& state, const V& lower, const V& upper) const {
    if (const V moved = state.row - state.next_row; any_nonzero(moved)) {
      if (state.started && state.walks && !beyond_a_row(moved)) {
        state.above.template scatter<false>(input.gradient + call_.stride + lane_, state.row, call_.stride);
        state.above = if_less(V(0), moved, state.below, state.above);
        state.below = if_less(V(0), moved, V(0), state.below);
      } else if (state.started) {
        leave_rows(input, state);
      }
      state.started = true;
      state.row = state.next_row;
    }
    state.below += lower;
    state.above += upper;
  }

  ATTNPOS_HOST_DEVICE void leave_rows(const Input& input, State& state) const {
    S* const gradient = input.gradient + lane_;
    state.below.template scatter<true>(gradient, state.row, call_.stride);
    if (state.walks) V(0).template scatter<false>(gradient + call_.stride, state.row, call_.stride);
    state.above.template scatter<true>(gradient + call_.stride, state.row, call_.stride);
    state.below = state.above = V(0);
    state.walks = false;
  }

  /// The offsets of neighbouring queries are neighbouring rows, which are one load.
  ATTNPOS_HOST_DEVICE static CurvePoint<V> read_table(const Input& input, State& state, const V& position) {
    constexpr S far_away = 1 << 24;
    const S first = position.first();
    const Index whole = first > -far_away && first < far_away ? static_cast<Index>(first) : 0;
    state.walks = !any_nonzero(position - (V(static_cast<S>(whole)) + V::lane_numbers()));
    if (state.walks) {
      state.run = clamped(whole, -curve_margin, input.rows - 1);
      state.share = V(0);
      const V value = V::load(input.values + state.run);
      return {value, between_rows(value, V::load(input.values + state.run + 1), state.share).rise};
    }
    const CurvePlace<V> place(position, last(input));
    state.row = place.row;
    state.share = place.share;
    return between_rows(V::gather(input.values, place.row, 1, 0),
                        V::gather(input.values + 1, place.row, 1, 0), place.share);
  }

  ATTNPOS_HOST_DEVICE void send_to_table(const Input& input, const State& state, const V& lower,
                                         const V& upper) const {
    S* const gradient =
        input.gradient + (2 * curve_margin - lane_ % curve_margin) * input.width + lane_ % input.width;
    if (state.walks) return lower.add_to(gradient + state.run * input.width);
    lower.template scatter<true>(gradient, state.row - V::lane_numbers(), input.width);
    upper.template scatter<true>(gradient + input.width, state.row - V::lane_numbers(), input.width);
  }

  const RuleCall<S>& call_;
  Index lane_;
  bool later_;
  V place_;
  Index key_ = 0, at_ = 0;
  State states_[Inputs + 1];
};

}  // namespace attnpos::detail::rules
ATTNPOS_END_INLINED
