#pragma once

#include "attnpos/kernel/rules/sweep_inputs.hpp"

ATTNPOS_BEGIN_INLINED
namespace attnpos::detail::rules {

template <class V, Sweep Pass>
struct SweepInputs {
  template <int N, InputKind Kind>
  struct Numbered : InputInSweep<V, Kind, Pass> {};
};

/// The pair at which a sweep stands, as a BoundRule reads it.
template <class V, class Bound, Sweep Pass>
class SweepSite : public SweepPlace<V> {
  using S = typename V::Scalar;
  using Inputs = SweepInputs<V, Pass>;

 public:
  using Lanes = V;

  V content, score, distance, offset;

  ATTNPOS_HOST_DEVICE SweepSite(const RuleCall<S>& of, Index first_lane, bool is_later)
      : SweepPlace<V>{of, first_lane, is_later}, place_(V::load(of.place + first_lane)) {}

  ATTNPOS_HOST_DEVICE void move_to(Index row, Index skipped, const Condition<V>& lanes) {
    const RuleCall<S>& of = this->call;
    this->key = row + skipped;
    this->at = row * of.stride + this->lane;
    this->own = lanes;
    content = this->load(of.content);
    score = this->load(Pass == Sweep::gradients ? of.kept_scores : of.scores);
    distance = offset = place_ - V(static_cast<S>(this->key));
    if (of.key_position[0] == nullptr) return;
    distance = distance_between(V::load(of.query_position[0] + this->lane),
                                V::load(of.query_position[1] + this->lane), V(of.key_position[0][this->key]),
                                V(of.key_position[1][this->key]));
  }

  template <int N, InputKind Kind>
  ATTNPOS_HOST_DEVICE V number() {
    return input<N, Kind>().number(*this, this->call.inputs[N]);
  }
  template <int N, InputKind Kind>
  ATTNPOS_HOST_DEVICE CurvePoint<V> read(const V& position) {
    return input<N, Kind>().read(*this, this->call.inputs[N], position);
  }
  template <int N, InputKind Kind>
  ATTNPOS_HOST_DEVICE void send(const V& gradient) {
    input<N, Kind>().send(*this, this->call.inputs[N], gradient);
  }
  template <int N, InputKind Kind>
  ATTNPOS_HOST_DEVICE void end() {
    input<N, Kind>().end(*this, this->call.inputs[N]);
  }

 private:
  template <int N, InputKind Kind>
  ATTNPOS_HOST_DEVICE typename Inputs::template Numbered<N, Kind>& input() {
    return inputs_;
  }

  V place_;
  typename Bound::template OneForEachInput<Inputs::template Numbered> inputs_;
};

}  // namespace attnpos::detail::rules
ATTNPOS_END_INLINED
