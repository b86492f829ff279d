#pragma once

#include "attnpos/kernel/rules/call.hpp"

// The rules of the shipped encodings that have a running sum.
namespace attnpos {

/// CoPE. Given a further input, the gates read that in place of the content score.
struct CountedTableRule {
  static constexpr bool additive = true;
  ATTNPOS_HOST_DEVICE static auto step(auto pair, auto /*z*/) { return sigmoid(pair.content); }
  ATTNPOS_HOST_DEVICE static auto step(auto /*pair*/, auto /*z*/, auto gate_score) {
    return sigmoid(gate_score);
  }
  ATTNPOS_HOST_DEVICE static auto score(auto pair, auto sum, auto z, auto... /*gate_score*/) {
    return pair.score + z(sum);
  }
};

/// CoPE with a slope in place of its table.
struct CountedSlopeRule {
  static constexpr bool additive = true;
  ATTNPOS_HOST_DEVICE static auto step(auto... inputs) { return CountedTableRule::step(inputs...); }
  ATTNPOS_HOST_DEVICE static auto score(auto pair, auto sum, auto slope, auto... /*gate_score*/) {
    return pair.score + slope * sum;
  }
};

/// Forgetting: score += the sum of the keys' numbers over j + 1..i.
struct SpanSumRule {
  static constexpr bool additive = true, exclusive = true;
  ATTNPOS_HOST_DEVICE static auto step(auto /*pair*/, auto of_key) { return of_key; }
  ATTNPOS_HOST_DEVICE static auto score(auto pair, auto sum, auto /*of_key*/) { return pair.score + sum; }
};

/// CoPE in both directions: later keys count downward from the table's middle row.
struct TwoWayCopeRule {
  double middle;

  static constexpr bool additive = true;
  ATTNPOS_HOST_DEVICE auto step(auto pair, auto /*z*/) const { return sigmoid(pair.content); }
  ATTNPOS_HOST_DEVICE auto step(auto /*pair*/, auto /*z*/, auto gate_score) const {
    return sigmoid(gate_score);
  }
  ATTNPOS_HOST_DEVICE auto score(auto pair, auto sum, auto z, auto... /*gate_score*/) const {
    return pair.score + z(middle + where(pair.offset < 0, -sum, sum));
  }
};

/// ln weight_ij = s_ij - the sum of softplus(s_ik) over k = j..i - 1, for j < i.
struct StickBreakingRule {
  static constexpr Weights weights = Weights::exp;
  /// From 40 on a key takes all that is left, to a double's precision. More would only cost the sum its
  /// digits.
  ATTNPOS_HOST_DEVICE static auto capped(auto pair) { return minimum(pair.score, 40); }
  ATTNPOS_HOST_DEVICE auto step(auto pair) const { return where(pair.offset > 0, softplus(capped(pair)), 0); }
  ATTNPOS_HOST_DEVICE auto score(auto pair, auto sum) const {
    return hide(pair.offset <= 0, capped(pair) - sum);
  }
};

/// Keeps the keys with a positive content score, and adds log_decay times the number kept in j..i.
struct ThresholdRule {
  ATTNPOS_HOST_DEVICE auto step(auto pair, auto /*log_decay*/) const { return where(pair.content > 0, 1, 0); }
  ATTNPOS_HOST_DEVICE auto score(auto pair, auto kept, auto log_decay) const {
    return hide(pair.content <= 0, pair.score + kept * log_decay);
  }
};

}  // namespace attnpos
