#pragma once

#include <limits>
#include <memory>

#include "attnpos/core/config.hpp"

// The line between an attention kernel and a score rule, which is compiled in the user's file, perhaps for
// another instruction set. Only pointers, strides and counts cross it.
namespace attnpos {

/// What becomes of the scores: their softmax, or each one's exponential.
enum class Weights { softmax, exp };

namespace detail {

inline constexpr int most_rule_inputs = 6;

/// The score of a pair that a rule has hidden. It is finite, for hosts that use -ffast-math.
template <class S>
inline constexpr S hidden_score = std::numeric_limits<S>::lowest() / 2;

enum class RuleInputKind { per_head, per_query, per_key, pair_product, query_curve };

/// One head of some queries against their keys. A query is a lane; matrices are [key][lane].
template <class S>
struct RuleCall {
  struct Input {
    const S* values = nullptr;  // [lane], [key], [key][lane], or for a curve [row][lane]
    S* gradient = nullptr;      // added to; the same, but [key][lane] for one per key
    Index rows = 0;             // of a curve
  };

  Index stride = 0;  // of every matrix

  Range keys;
  bool later_keys = false;  // some are beyond their query's place
  // By lane. A position has two parts, so that the difference of two large ones keeps its digits.
  const S* first_key = nullptr;
  const S* last_key = nullptr;
  const S* place = nullptr;
  const S* query_position[2] = {};  // absent: the places
  const S* key_position[2] = {};    // by key

  const S* content = nullptr;
  S* scores = nullptr;        // forward
  S* saved_scores = nullptr;  // if present, forward keeps the scores before the rule, and its sums
  S* saved_sums = nullptr;
  S* gradient = nullptr;          // backward: of the scores after the rule, then of those before it
  S* content_gradient = nullptr;  // added to
  Input inputs[most_rule_inputs];
};

/// Calls of equal size, in the backend's memory.
template <class S>
struct RuleCalls {
  const RuleCall<S>* each;
  Index count;
  Index lanes;
};

enum class Sweep { forward, backward };

namespace rules {
/// A user's rule with the kinds of its inputs.
template <class Rule, bool HasStep, RuleInputKind... Kinds>
struct BoundRule {
  Rule rule;
};
}  // namespace rules

/// A rule with its type erased.
template <class S>
struct CompiledRule {
  std::shared_ptr<const void> rule;
  void (*sweep)(const void* rule, Sweep direction, const RuleCalls<S>& calls);
  bool sums;
  bool additive;
  Weights weights;
  void (*tiles)() = nullptr;  // gives its tensor-core kernels, on a backend that has those
};

}  // namespace detail
}  // namespace attnpos
