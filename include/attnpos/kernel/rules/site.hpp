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
  PairNumbers<WholesOf<V>, OneWhole> numbers;
  bool reports = true;  // of reads outside a table

  ATTNPOS_HOST_DEVICE SweepSite(const RuleCall<S>& of, Index first_lane, bool is_later)
      : SweepPlace<V>{of, first_lane, is_later}, place_(V::load(of.place + first_lane)) {
    numbers.query = wholes_from(place_) + of.origin.first_key;
    numbers.query_row = WholesOf<V>::load(of.origin.query_rows + first_lane);
    numbers.head = of.origin.head;
    numbers.sequence = of.origin.sequence;
    numbers.batch = of.origin.batch;
  }

  ATTNPOS_HOST_DEVICE void move_to(Index row, Index skipped, const Condition<V>& lanes) {
    const RuleCall<S>& of = this->call;
    this->key = row + skipped;
    this->at = row * of.stride + this->lane;
    this->own = lanes;
    content = this->load(of.content);
    score = this->load(Pass == Sweep::gradients ? of.kept_scores : of.scores);
    distance = offset = place_ - V(static_cast<S>(this->key));
    numbers.key = of.origin.first_key + this->key;
    numbers.key_row = of.origin.first_key_row +
                      (of.origin.key_slots != nullptr ? of.origin.key_slots[this->key] : this->key);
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
  template <int N>
  ATTNPOS_HOST_DEVICE const IndexedTable& table() const {
    return tables_.each[N];
  }
  template <int N, InputKind Kind, class W>
  ATTNPOS_HOST_DEVICE auto look_up(const TableEntry<W>& entry) {
    return input<N, Kind>().look_up(table<N>(), entry);
  }

  ATTNPOS_HOST_DEVICE StrayPolicy strays() const { return reports ? this->call.strays : StrayPolicy{}; }
  ATTNPOS_HOST_DEVICE Condition<V> seen() const {
    return not_hidden(this->own.choose(score, V(S{hidden_score<S>})));
  }

  template <int N, InputKind Kind>
  ATTNPOS_HOST_DEVICE void send(const V& gradient) {
    input<N, Kind>().send(*this, source<N, Kind>(), gradient);
  }
  template <int N, InputKind Kind>
  ATTNPOS_HOST_DEVICE void end() {
    input<N, Kind>().end(*this, source<N, Kind>());
  }

 private:
  template <int N, InputKind Kind>
  ATTNPOS_HOST_DEVICE typename Inputs::template Numbered<N, Kind>& input() {
    return inputs_;
  }

  template <int N, InputKind Kind>
  ATTNPOS_HOST_DEVICE const auto& source() const {
    if constexpr (is_table(Kind)) {
      return table<N>();
    } else {
      return this->call.inputs[N];
    }
  }

  V place_;
  OwnTables<Bound> tables_{this->call.inputs};
  typename Bound::template OneForEachInput<Inputs::template Numbered> inputs_;
};

}  // namespace attnpos::detail::rules
ATTNPOS_END_INLINED
