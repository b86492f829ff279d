#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>

#include "attnpos/core/error.hpp"
#include "attnpos/core/index.hpp"

// The rules of the shipped encodings that are functions of one pair, and the numbers that they take.
namespace attnpos {

/// With n the largest power of two up to `heads`: 2^(-8 (h + 1) / n), and for the heads beyond n the
/// slopes that 2n heads would have in between.
inline double alibi_slope(Index head, Index heads) {
  require(0 <= head && head < heads, "alibi_slope: the head must be from 0 to ", heads - 1, ", got ", head);
  const auto n = static_cast<double>(std::bit_floor(static_cast<std::size_t>(heads)));
  const auto h = static_cast<double>(head);
  return std::exp2(h < n ? -8 * (h + 1) / n : -4 * (2 * (h - n) + 1) / n);
}

struct AlibiRule {
  static constexpr bool additive = true;
  ATTNPOS_HOST_DEVICE auto score(auto pair, auto negative_slope) const {
    return pair.score + negative_slope * abs(pair.distance);
  }
};

/// Half of a direction's buckets hold one distance each; the others widen geometrically.
/// `offset` is the query's position minus the key's. If causal, a negative one counts as 0.
inline Index t5_bucket(Index offset, bool causal, Index buckets = 32, Index max_distance = 128) {
  const Index count = causal ? buckets : buckets / 2;
  const Index exact = count / 2;
  require(exact > 0 && max_distance > exact, "T5Bias: ", buckets,
          " buckets are too few, or too many for max_distance ", max_distance);
  const Index side = !causal && offset < 0 ? count : 0;
  const Index distance = std::abs(std::clamp(offset, causal ? 0 : -max_distance, max_distance));
  if (distance < exact) return side + distance;
  const auto log_ratio = [exact](Index n) {
    return std::log(static_cast<double>(n) / static_cast<double>(exact));
  };
  // The small addition keeps a distance that lies exactly on a boundary in the upper bucket.
  const double steps =
      log_ratio(distance) / log_ratio(max_distance) * static_cast<double>(count - exact) + 1e-9;
  return side + (std::min)(count - 1, exact + static_cast<Index>(steps));
}

/// A bias for each distance, of which that for 0 is in the row `middle`.
struct OffsetBiasRule {
  double middle;

  static constexpr bool additive = true;
  ATTNPOS_HOST_DEVICE auto score(auto pair, auto bias) const {
    return pair.score + bias(pair.distance + middle);
  }
};

/// A curve by offset that ends at `extent`.
struct InklingRule {
  double extent;

  static constexpr bool additive = true;
  ATTNPOS_HOST_DEVICE auto score(auto pair, auto z) const {
    return pair.score + where(pair.offset < extent, z(pair.offset), 0);
  }
};

/// score = cap tanh(score / cap)
struct SoftCapRule {
  double cap;

  ATTNPOS_HOST_DEVICE auto score(auto pair) const {
    const auto inverse = 1 / decltype(pair.offset)(cap);  // in the rule's precision, and once for all pairs
    return cap * tanh(pair.score * inverse);
  }
};

}  // namespace attnpos
