#pragma once

#include "attnpos/kernel/rules/site.hpp"

// Runs a rule over the keys of some lanes, which are SIMD lanes or one thread of a GPU.
//   From each query outward:  sum += step;  score = f(sum).
//   Coming back:  carry += dscore * dscore/dsum;  a variable x gets dscore * dscore/dx + carry * dstep/dx.
ATTNPOS_BEGIN_INLINED
namespace attnpos::detail::rules {

/// One side of the queries: the keys up to them or, for a running sum, the later ones. Key n of it is n-th
/// nearest.
template <class V, class Bound>
class Side {
  using S = typename V::Scalar;
  template <Sweep Pass>
  using Site = SweepSite<V, Bound, Pass>;

 public:
  ATTNPOS_HOST_DEVICE Side(const Bound& bound, const RuleCall<S>& call, Index lane, bool later)
      : bound_(bound), call_(call), lane_(lane), later_(later) {
    const V beyond = V::load(call.place + lane) + V(1);
    const V first_later = call.visited.count > 1 ? call.visited.keys_before(beyond) : beyond;
    V first = V::load(call.first_key + lane);
    V last = V::load(call.last_key + lane);
    if (Bound::has_step && later) first = maximum(first, first_later);
    if (Bound::has_step && !later) last = minimum(last, first_later - V(1));
    const V lowest = if_less(last, first, V(static_cast<S>(call.keys.end)), first);
    const V highest = if_less(last, first, V(-1), last);
    const Range keys{static_cast<Index>(lowest.least()), static_cast<Index>(highest.greatest()) + 1};
    count_ = larger<Index>(keys.size(), 0);
    nearest_ = later ? keys.begin : keys.end - 1;
    const V nearest = static_cast<S>(nearest_);
    from_ = later ? lowest - nearest : nearest - highest;
    to_ = if_less(last, first, V(-1), later ? highest - nearest : nearest - lowest);
  }

  /// Also finds the rows of each query_curve that are in reach.
  ATTNPOS_HOST_DEVICE void sums() const {
    Site<Sweep::sums> site(call_, lane_, later_);
    V sum(0);
    Index counted = 0;
    const bool may_saturate =
        Bound::has_step && call_.saturation < never_saturates<S> && call_.steps == nullptr;
    outward({0, count_}, [&](Range some, Index skipped) {
      for (Index n = some.begin; n < some.end && !site.saturated; counted = ++n) {
        move(site, n, skipped);
        const V step = site.seen().choose(bound_.template step<false>(site).value, V(0));
        const V own_sum = Bound::exclusive ? sum : sum + step;
        sum += step;
        if constexpr (Bound::has_step) site.keep(own_sum, call_.sums);
        if (Bound::has_step && call_.steps != nullptr) site.keep(step, call_.steps);
        if constexpr (Bound::template count < InputKind::query_curve >> 0) {
          site.reports = false;  // the curves have no values yet
          bound_.template score<false>(site, own_sum);
          site.reports = true;
        }
        if constexpr (Bound::has_step) site.saturated = may_saturate && n % 4 == 3 && !counts_on(own_sum, n);
      }
    });
    Bound::end(site);
    if constexpr (Bound::has_step)
      V(static_cast<S>(row_of((site.saturated ? counted : count_) - 1))).store(last_counted());
  }

  ATTNPOS_HOST_DEVICE void scores() const {
    Site<Sweep::scores> site(call_, lane_, later_);
    const Index counted = counted_keys();
    V sum(0);
    outward({0, counted}, [&](Range some, Index skipped) {
      for (Index n = some.begin; n < some.end; ++n) {
        move(site, n, skipped);
        if constexpr (Bound::has_step) sum = site.load(call_.sums);
        score(site, sum);
      }
    });
    site.saturated = true;
    if constexpr (Bound::has_step) {
      outward({counted, count_}, [&](Range some, Index skipped) {
        for (Index n = some.begin; n < some.end; ++n) {
          move(site, n, skipped);
          score(site, sum);
        }
      });
    }
  }

  ATTNPOS_HOST_DEVICE void gradients() const {
    Site<Sweep::gradients> site(call_, lane_, later_);
    const Index counted = counted_keys();
    V carry(0);
    if (Bound::has_step && counted < count_) {
      move(site, counted - 1, 0);
      const V sum = site.load(call_.sums);
      site.saturated = true;
      inward({counted, count_}, [&](Range some, Index skipped) {
        for (Index n = some.end - 1; n >= some.begin; --n) {
          move(site, n, skipped);
          send_back(site, sum, carry);
        }
      });
    }
    site.saturated = false;
    inward({0, counted}, [&](Range some, Index skipped) {
      for (Index n = some.end - 1; n >= some.begin; --n) {
        move(site, n, skipped);
        send_back(site, Bound::has_step ? site.load(call_.sums) : V(0), carry);
      }
    });
    Bound::end(site);
  }

 private:
  ATTNPOS_HOST_DEVICE Index row_of(Index n) const { return later_ ? nearest_ + n : nearest_ - n; }
  ATTNPOS_HOST_DEVICE S* last_counted() const { return call_.counted + (later_ ? call_.stride : 0) + lane_; }

  /// Calls `body(part, its keys' places minus their rows)` on the parts of `all` that have no gap, from near
  /// to far or back.
  template <class Body>
  ATTNPOS_HOST_DEVICE void outward(Range all, const Body& body) const {
    for_each_run(all, later_, body);
  }
  template <class Body>
  ATTNPOS_HOST_DEVICE void inward(Range all, const Body& body) const {
    for_each_run(all, !later_, body);
  }
  template <class Body>
  ATTNPOS_HOST_DEVICE void for_each_run(Range all, bool rising, const Body& body) const {
    const int runs = larger(call_.visited.count, 1);
    Index edge = rising ? call_.keys.begin : call_.keys.end;
    for (int n = 0; n < runs; ++n) {
      const Range places = runs > 1 ? call_.visited.runs[rising ? n : runs - 1 - n] : call_.keys;
      const Range rows = rising ? Range{edge, edge + places.size()} : Range{edge - places.size(), edge};
      const Index first = later_ ? rows.begin - nearest_ : nearest_ + 1 - rows.end;
      body(Range{larger(all.begin, first), smaller(all.end, first + rows.size())}, places.begin - rows.begin);
      edge = rising ? rows.end : rows.begin;
    }
  }

  template <Sweep Pass>
  ATTNPOS_HOST_DEVICE void move(Site<Pass>& site, Index n, Index skipped) const {
    const V at = static_cast<S>(n);
    site.move_to(row_of(n), skipped, {if_less(at, from_, V(0), if_less(to_, at, V(0), V(1)))});
  }

  /// Whether a lane with keys beyond the n-th is still short of the rule's saturation.
  ATTNPOS_HOST_DEVICE bool counts_on(const V& sum, Index n) const {
    const V unsaturated = if_at_most(V(call_.saturation), sum, V(0), V(1));
    return n + 1 == count_ ||
           any_nonzero(if_less(V(static_cast<S>(n)), to_,
                               if_less(V(static_cast<S>(n)), from_, V(1), unsaturated), V(0)));
  }

  ATTNPOS_HOST_DEVICE Index counted_keys() const {
    if constexpr (!Bound::has_step) return count_;
    const auto row = static_cast<Index>(*last_counted());
    return (later_ ? row - nearest_ : nearest_ - row) + 1;
  }

  ATTNPOS_HOST_DEVICE void score(Site<Sweep::scores>& site, const V& sum) const {
    const auto after = bound_.template score<false>(site, sum);
    if (call_.kept_scores != nullptr) site.keep(site.score, call_.kept_scores);
    site.seen()
        .choose(after.hidden.choose(V(S{hidden_score<S>}), after.score.value), site.score)
        .store(site.in(call_.scores));
  }

  ATTNPOS_HOST_DEVICE void send_back(Site<Sweep::gradients>& site, const V& sum, V& carry) const {
    const V incoming = site.load(call_.gradient);
    const auto after = bound_.template score<true>(site, sum);
    const auto step = bound_.template step<true>(site);
    site.scored = site.seen() && !after.hidden;

    PairGradients<V, Bound::inputs> gradients;
    gradients.add(after.score, incoming, site.scored);
    if (!site.saturated) {
      gradients.add(step, Bound::exclusive ? carry : carry + gradients.of[of_sum], site.seen());
      carry += gradients.of[of_sum];
    }

    site.own.choose(gradients.of[of_score], incoming).store(site.in(call_.gradient));
    if (((decltype(after.score)::by | (site.saturated ? 0 : decltype(step)::by)) & 1U << of_content) != 0)
      gradients.of[of_content].add_to(site.in(call_.content_gradient));
    Bound::send(site, gradients);
  }

  const Bound& bound_;
  const RuleCall<S>& call_;
  Index lane_;
  bool later_;
  Index nearest_, count_;
  V from_, to_;  // each lane has the keys from its `from_`-th to its `to_`-th
};

/// Takes copies, which the compiler knows that no store changes.
template <class V, class Bound, Sweep Pass>
ATTNPOS_HOST_DEVICE void sweep_lanes(const Bound bound, const RuleCall<typename V::Scalar> call,
                                     Range lanes) {
  for (Index lane = lanes.begin; lane < lanes.end; lane += V::size) {
    for (int later = 0; later < (Bound::has_step && call.later_keys ? 2 : 1); ++later) {
      const Side<V, Bound> side(bound, call, lane, later == 1);
      if constexpr (Pass == Sweep::sums) side.sums();
      if constexpr (Pass == Sweep::scores) side.scores();
      if constexpr (Pass == Sweep::gradients) side.gradients();
    }
  }
}

}  // namespace attnpos::detail::rules
ATTNPOS_END_INLINED
