#pragma once

#include "attnpos/kernel/rules/bounds.hpp"
#include "attnpos/kernel/sequences.hpp"

// The steps of a proof that the CPU and the GPU share.
namespace attnpos::detail {

/// Plus or minus a norm, given its square. It also covers the rounding of a product with such a row, and a
/// tiny square that has become 0.
template <class S>
ATTNPOS_HOST_DEVICE Interval<S> within_norm(S square, bool nan) {
  const S norm = std::sqrt(square) * S(1.002) + S(1e-17);
  return {-norm, norm, nan};
}

/// Of the visible pairs of queries at `places` with `keys`.
template <class S>
ATTNPOS_HOST_DEVICE Interval<S> offsets_between(Range places, Range keys, const Mask& mask) {
  const Index farthest = mask.reach() - 1, least = mask.causal ? 0 : -farthest;
  return {static_cast<S>(clamped(places.begin - keys.end + 1, least, farthest)),
          static_cast<S>(clamped(places.end - 1 - keys.begin, least, farthest))};
}

/// Positions are rounded before they are subtracted, and the kernel keeps what that loses.
template <class S>
ATTNPOS_HOST_DEVICE Interval<S> distances_between(const Interval<S>& queries, const Interval<S>& keys) {
  return queries * 1 - keys * 1;
}

/// A score below this gets no weight beside one of `row_max`.
template <class S>
ATTNPOS_HOST_DEVICE S least_that_matters(S row_max, S floor) {
  return row_max - floor - std::fabs(row_max) * S(0x1p-20);
}

/// What a call's rules, in their order, make of some pairs. Early is before any sum, so that a pair takes no
/// step.
template <class S>
struct Outcome {
  Interval<S> score;
  bool hidden = false, hidden_early = false;  // all pairs
  bool may_hide_early = false, may_hide_late = false;
  bool summed = false;

  /// After each rule. A score of -inf hides its pair too.
  ATTNPOS_HOST_DEVICE void add(const BoundsCall<S>& call, bool sums) {
    const bool may_hide =
        call.hidden.high > 0 || call.score.low < -Interval<S>::huge || call.score.may_be_nan;
    summed = summed || sums;
    hidden = call.hidden.low > 0 || call.score.is_below(hidden_score<S> / 2);
    hidden_early = hidden && !summed;
    may_hide_early = may_hide_early || (may_hide && !summed);
    may_hide_late = may_hide_late || (may_hide && summed);
  }

  /// Whether some pairs may matter less than others, or be hidden where they still take their step.
  ATTNPOS_HOST_DEVICE bool may_fade(Weights weights, S floor) const {
    return may_hide_late || !score.is_above((weights == Weights::exp ? 0 : score.high) - floor);
  }
};

}  // namespace attnpos::detail
