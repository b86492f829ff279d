#pragma once

#include <cstring>

#include "attnpos/kernel/cpu/float_functions.hpp"
#include "attnpos/kernel/cpu/whole_vector.hpp"
#include "attnpos/kernel/cuda/tiles/quick_lane.hpp"
#include "attnpos/kernel/rules/bound_rule.hpp"

// Runs a traced rule on each kind of lanes with no attention around it, so that test_functions.py sees its
// infinities and NaN too.
namespace attnpos::testing {

inline constexpr int most_operands = 3;

template <class V>
struct Point {
  using Lanes = V;
  V content = 0, score = 0, distance = 0, offset = 0;
  detail::rules::PairNumbers<detail::OneWhole, detail::OneWhole> numbers = {};
  V operands[most_operands] = {0, 0, 0};

  template <int N, kernel::InputKind>
  V number() const {
    return operands[N];
  }
};

/// `operands` is [3][count], and `results` [4][count]: the value, and then each slope.
template <class V, class Bound, class S = typename V::Scalar>
[[gnu::flatten]] void evaluate(const S* members, const S* operands, S* results, Index count) {
  Bound bound;
  std::memcpy(&bound, members, sizeof bound);
  for (Index at = 0; at < count; at += V::size) {
    Point<V> point;
    for (int n = 0; n < most_operands; ++n) point.operands[n] = V::load(operands + n * count + at);
    const auto score = bound.template score<true>(point, V(0)).score;
    constexpr unsigned first = 1U << detail::rules::first_input;
    score.value.store(results + at);
    score.template slope<first>().store(results + count + at);
    score.template slope<2 * first>().store(results + 2 * count + at);
    score.template slope<4 * first>().store(results + 3 * count + at);
  }
}

}  // namespace attnpos::testing
