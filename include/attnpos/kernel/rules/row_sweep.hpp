#pragma once

#include "attnpos/kernel/rules/bound_rule.hpp"
#include "attnpos/kernel/rules/table_lanes.hpp"

// Runs a rule along the keys of one query, a vector of keys at a time: see RowCall.
ATTNPOS_BEGIN_INLINED
namespace attnpos::detail::rules {

/// It does not name the rule, or GCC would warn of one from an anonymous namespace.
template <class V>
struct RowReaders {
  struct NoReader {};
  template <int N, InputKind Kind>
  struct Of : std::conditional_t<is_table(Kind), ReaderOf<V, Kind>, NoReader> {};
};

template <class V, class Bound>
class RowSite {
  using S = typename V::Scalar;
  using W = WholesOf<V>;
  static constexpr int inputs = Bound::inputs;

 public:
  using Lanes = V;

  V content, score, distance, offset;
  PairNumbers<OneWhole, W> numbers;

  RowSite(const RowCall<S>& call, Index query)
      : call_(call), query_(query), offsets_(V(call.place[query]) - V::lane_numbers()) {
    for (int n = 0; n < inputs; ++n)
      values_[n] = call.inputs[n].values + query / call.inputs[n].sharers * call.inputs[n].stride;
    numbers.query = call.origin.first_key + static_cast<Index>(call.place[query]);
    numbers.query_row = call.origin.query_rows[query];
    numbers.head = call.origin.heads[query];
    numbers.sequence = call.origin.sequence;
    numbers.batch = call.origin.batch;
  }

  void move_to(Index key) {
    key_ = key;
    content = V::load(call_.content + query_ * call_.stride + key);
    score = V::load(scores());
    distance = offset = offsets_ - V(static_cast<S>(key));
    numbers.key = W::lane_numbers() + (call_.origin.first_key + key);
    numbers.key_row = W::load(call_.origin.key_rows + key);
    if (call_.key_position[0] == nullptr) return;
    distance = distance_between(V(call_.query_position[0][query_]), V(call_.query_position[1][query_]),
                                V::load(call_.key_position[0] + key), V::load(call_.key_position[1] + key));
  }

  S* scores() const { return call_.scores + query_ * call_.stride + key_; }

  template <int N, InputKind Kind>
  ATTNPOS_HOST_DEVICE V number() const {
    return Kind == InputKind::per_key || Kind == InputKind::pair_product ? V::load(values_[N] + key_)
                                                                         : V(*values_[N]);
  }

  template <int N, InputKind Kind>
  ATTNPOS_HOST_DEVICE CurvePoint<V> read(const V& position) const {
    const CurvePlace<V> place(position, V(static_cast<S>(call_.inputs[N].rows - 1)));
    const V below = rows_of(values_[N], place.row), above = rows_of(values_[N] + 1, place.row);
    if constexpr (Kind == InputKind::head_curve) return between_rows(below, above, place.share);
    return {below + place.share * (above - below), above - below};
  }

  template <int N>
  ATTNPOS_HOST_DEVICE const IndexedTable& table() const {
    return tables_.each[N];
  }
  template <int N, InputKind Kind, class Offsets>
  ATTNPOS_HOST_DEVICE auto look_up(const TableEntry<Offsets>& entry) {
    return static_cast<typename Readers::template Of<N, Kind>&>(readers_).read(table<N>(), entry.offset);
  }
  ATTNPOS_HOST_DEVICE StrayPolicy strays() const { return call_.strays; }
  ATTNPOS_HOST_DEVICE Condition<V> seen() const { return not_hidden(score); }

 private:
  using Readers = RowReaders<V>;

  /// Offsets and most sums rise by at most one with each key, so a vector's rows lie within one load.
  ATTNPOS_HOST_DEVICE static V rows_of(const S* table, const V& rows) {
    if constexpr (V::size > 1) {
      const V further = rows - V(rows.last());
      if (!any_nonzero(further - minimum(maximum(further, V(0)), V(V::size - 1))))
        return V::load(table + static_cast<Index>(rows.last())).permuted(further);
    }
    return V::gather(table, rows, 1, 0);
  }

  const RowCall<S>& call_;
  Index query_, key_ = 0;
  V offsets_;
  const S* values_[inputs + 1];
  OwnTables<Bound> tables_{call_.inputs};
  typename Bound::template OneForEachInput<Readers::template Of> readers_;
};

/// Lane l gets the sum of the lanes from l on, which are the nearer keys.
template <Index By = 1, class V>
V sums_from_the_last(const V& x) {
  if constexpr (By >= V::size) {
    return x;
  } else {
    return sums_from_the_last<2 * By>(x + x.template moved_down<By>());
  }
}

template <class V, class Bound>
void sweep_rows(const Bound bound, const RowCall<typename V::Scalar> call) {
  using S = typename V::Scalar;
  for (Index query = 0; query < call.queries; ++query) {
    RowSite<V, Bound> site(call, query);
    const auto score = [&](const V& sum) {
      const auto after = bound.template score<false>(site, sum);
      site.seen()
          .choose(after.hidden.choose(V(S{hidden_score<S>}), after.score.value), site.score)
          .store(site.scores());
    };
    S carried = call.sums[query];
    Index key = call.keys - V::size;
    for (;
         Bound::has_step && key >= 0 && !(carried >= call.saturation && call.saturation < never_saturates<S>);
         key -= V::size) {
      site.move_to(key);
      const V own = sums_from_the_last(site.seen().choose(bound.template step<false>(site).value, V(0)));
      if constexpr (!Bound::exclusive) {
        score(own + carried);
      } else if constexpr (V::size > 1) {
        score(own.template moved_down<1>() + carried);
      } else {
        score(carried);
      }
      carried += own.first();
    }
    call.sums[query] = carried;
    for (; key >= 0; key -= V::size) {
      site.move_to(key);
      score(carried);
    }
  }
}

}  // namespace attnpos::detail::rules
ATTNPOS_END_INLINED
