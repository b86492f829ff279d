#pragma once

#include <array>
#include <cstdint>
#include <limits>

#include "attnpos/backend/cpu/attention/strip.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// Turns scores into weights in place. Masked weights are exactly 0, also for a query that sees no key.
template <class S>
void softmax(const Strip<S>& strip, Lanes<S> scores) {
  using V = Vector<S>;
  const Range keys = strip.keys;
  const V lowest = std::numeric_limits<S>::lowest() / 2;  // finite, for hosts that use -ffast-math
  for (Index lane = 0; lane < strip.width; lane += V::size) {
    strip.fill_masked(scores, lane, lowest);
    V peak = lowest * S{0.5};
    for (Index key = keys.begin; key < keys.end; ++key) peak = maximum(peak, scores.load(key, lane));
    V total(0);
    for (Index key = keys.begin; key < keys.end; ++key) {
      const V odds = flushed_exp(scores.load(key, lane) - peak);
      odds.store(scores.at(key, lane));
      total += odds;
    }
    const V inverse = V(1) / if_less(total, S{0.5}, V(1), total);
    for (Index key = keys.begin; key < keys.end; ++key)
      (scores.load(key, lane) * inverse).store(scores.at(key, lane));
  }
}

/// Turns the weights' gradient g into the scores' in place: w (g - sum of w g).
template <class S>
void softmax_backward(const Strip<S>& strip, Lanes<S> weights, Lanes<S> gradient) {
  using V = Vector<S>;
  const Range keys = strip.keys;
  for (Index lane = 0; lane < strip.width; lane += V::size) {
    // Masked pairs are dropped, not multiplied by 0: a huge masked value may have made g infinite.
    strip.fill_masked(gradient, lane, V(0));
    V mean(0);
    for (Index key = keys.begin; key < keys.end; ++key)
      mean += weights.load(key, lane) * gradient.load(key, lane);
    for (Index key = keys.begin; key < keys.end; ++key)
      (weights.load(key, lane) * (gradient.load(key, lane) - mean)).store(gradient.at(key, lane));
  }
}

/// out = in times the dropout mask. `out` may be `in`.
template <class S>
void drop(const DropoutMask<Cpu<S>> mask, Index head, const Strip<S>& strip, Lanes<S> out, Lanes<S> in) {
  std::array<std::uint32_t, strip_lanes> query_keys;
  for (Index lane = 0; lane < strip_lanes; ++lane)
    query_keys[lane] = mask.hash(mask.row_keys[strip.query_row(lane)], head);
  for (Index key = strip.keys.begin; key < strip.keys.end; ++key) {
    std::array<S, strip_lanes> factors;  // a loop of fixed length, which compilers vectorise
    for (Index lane = 0; lane < strip_lanes; ++lane) factors[lane] = mask.factor(query_keys[lane], key);
    for (Index lane = 0; lane < strip.width; lane += Vector<S>::size)
      (in.load(key, lane) * Vector<S>::load(&factors[lane])).store(out.at(key, lane));
  }
}

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
