#pragma once

#include "attnpos/kernel/rules/bound_rule.hpp"

// Runs a rule along the keys of one query, a vector of keys at a time: see RowCall.
ATTNPOS_BEGIN_INLINED
namespace attnpos::detail::rules {

template <class V, int Inputs>
class RowSite {
  using S = typename V::Scalar;

 public:
  using Lanes = V;

  V content, score, distance, offset;

  RowSite(const RowCall<S>& call, Index query)
      : call_(call), query_(query), offsets_(V(call.place[query]) - V::lane_numbers()) {
    for (int n = 0; n < Inputs; ++n)
      values_[n] = call.inputs[n].values + query / call.inputs[n].sharers * call.inputs[n].stride;
  }

  void move_to(Index key) {
    key_ = key;
    content = V::load(call_.content + query_ * call_.stride + key);
    score = V::load(scores());
    distance = offset = offsets_ - V(static_cast<S>(key));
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
    const V below = look_up(values_[N], place.row), above = look_up(values_[N] + 1, place.row);
    if constexpr (Kind == InputKind::head_curve) return between_rows(below, above, place.share);
    return {below + place.share * (above - below), above - below};
  }

 private:
  /// Offsets and most sums rise by at most one with each key, so a vector's rows lie within one load.
  ATTNPOS_HOST_DEVICE static V look_up(const S* table, const V& rows) {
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
  const S* values_[Inputs + 1];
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
    RowSite<V, Bound::inputs> site(call, query);
    const auto score = [&](const V& sum) {
      const auto after = bound.template score<false>(site, sum);
      not_hidden(site.score)
          .choose(after.hidden.choose(V(S{hidden_score<S>}), after.score.value), site.score)
          .store(site.scores());
    };
    S carried = call.sums[query];
    Index key = call.keys - V::size;
    for (;
         Bound::has_step && key >= 0 && !(carried >= call.saturation && call.saturation < never_saturates<S>);
         key -= V::size) {
      site.move_to(key);
      const V own =
          sums_from_the_last(not_hidden(site.score).choose(bound.template step<false>(site).value, V(0)));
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
