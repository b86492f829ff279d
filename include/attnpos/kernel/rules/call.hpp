#pragma once

#include <cstdint>

#include "attnpos/kernel/key_schedule.hpp"

// The line between the kernel and a score rule, which is compiled in the user's file, perhaps for another
// instruction set. Only pointers, strides and counts cross it.
namespace attnpos {

/// What becomes of the scores: their softmax, or each one's exponential.
enum class Weights { softmax, exp };

namespace kernel {
/// Rules take the first eight. The others belong to look-ups and the walk.
enum class InputKind {
  per_head,
  per_query,
  per_key,
  pair_product,
  query_curve,
  head_curve,
  indexed,
  indexed_wholes,
  key_table,
  value_table,
  walk
};
}  // namespace kernel

namespace detail {

using kernel::InputKind;

inline constexpr int most_rule_inputs = 8;

ATTNPOS_HOST_DEVICE constexpr bool is_table(InputKind kind) {
  return kind == InputKind::indexed || kind == InputKind::indexed_wholes;
}

struct IndexedTable;
struct StrayRead;

/// What becomes of a read outside an IndexedTable.
struct StrayPolicy {
  bool hide_excuses = false;  // the rule's own `hide` reads no table, so the pairs that it hides do not count
  StrayRead* report = nullptr;  // the others get NaN, and the first of them is written here
};

using Int64 = std::int64_t;

/// The score of a hidden pair: half of the lowest number. It is finite, for hosts that use -ffast-math.
template <class S>
inline constexpr S hidden_score = sizeof(S) == 4 ? -0x1p127 : -0x1p1023;

/// Below -exponent_limit, weights and the sigmoid are exactly 0: far beneath the precision of S, and far
/// above its subnormals, which would let masked keys leak and make the next product very slow.
template <class S>
inline constexpr S exponent_limit = sizeof(S) == 4 ? 40 : 300;

/// The saturation of a rule whose score always depends on its sum.
template <class S>
inline constexpr S never_saturates = -hidden_score<S>;

/// A rule's own functions reach down to the least normal number, since it may take their logarithm.
template <class S>
inline constexpr S least_exponent = sizeof(S) == 4 ? -87 : -708;

/// The least whole number whose exponential is infinite.
template <class S>
inline constexpr S overflow_exponent = sizeof(S) == 4 ? 89 : 710;

/// A head_curve's table has this many copies of each end beside it, and no vector has more lanes. Lane l
/// keeps the gradient of row r in row r - l % curve_margin + 2 curve_margin, so consecutive positions are one
/// vector in both.
inline constexpr Index curve_margin = 16;

/// One head of some queries against their keys. A query is a lane; matrices are [key][lane].
template <class S>
struct RuleCall {
  struct Input {
    const S* values = nullptr;  // [lane], [key] or [key][lane]; a query_curve [row][lane], a head_curve [row]
    S* gradient = nullptr;      // added to; the same, but [key][lane] for per_key, and see curve_margin
    Index rows = 0;             // of a curve; a copy of the last follows them
    Index width = 0;            // of a head_curve's gradient: lane l has column l % width
    S* reach = nullptr;         // of a query_curve: by lane the least position, and below that the greatest
    S* rises = nullptr;  // and [key][lane] from the row below each position to the next, if they are kept
    const IndexedTable* table = nullptr;
  };

  /// Where the lanes and the keys lie.
  struct Origin {
    Index batch = 0, sequence = 0, head = 0;
    Index first_key = 0;                      // the place that the call counts from
    const Int64* query_rows = nullptr;        // by lane
    Index first_key_row = 0;                  // from which the keys count, or else
    const std::int32_t* key_slots = nullptr;  // these, by key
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
  S* scores = nullptr;
  S* kept_scores = nullptr;       // those before the rule, if gradients will follow
  S* sums = nullptr;              // as far as they were counted
  S* counted = nullptr;           // [side][lane]: the row of the last key that took its step
  S* steps = nullptr;             // if present, it gets each step, and nothing saturates
  S* gradient = nullptr;          // of the scores after the rule, then of those before it
  S* content_gradient = nullptr;  // added to
  Input inputs[most_rule_inputs];

  S saturation = never_saturates<S>;  // from this sum on, farther keys take no step
  KeySchedule visited = {};           // with several runs: the places of the keys, whose rows have no gaps
  Origin origin = {};
  StrayPolicy strays = {};
};

/// A few queries against a block of keys, in the forward pass on a CPU. Here a key is a lane, and matrices
/// are [query][key]. Blocks come from near to far, and pairs that are masked have the hidden score.
template <class S>
struct RowCall {
  struct Input {
    const S* values = nullptr;  // for each query: one number, one for each key, or a curve's rows
    Index stride = 0;
    Index sharers = 1;  // so many consecutive queries have the same
    Index rows = 0;     // of a curve; `curve_margin` copies of the last follow them
    const IndexedTable* table = nullptr;
  };

  struct Origin {
    Index batch = 0, sequence = 0;
    Index first_key = 0;                                  // the block's
    const Int64 *heads = nullptr, *query_rows = nullptr;  // by query
    const Int64* key_rows = nullptr;
  };

  Index queries = 0;
  Index keys = 0;  // a multiple of `curve_margin`
  Index stride = 0;
  const S* place = nullptr;  // by query, from the block's first key
  const S* query_position[2] = {};
  const S* key_position[2] = {};
  const S* content = nullptr;
  S* scores = nullptr;
  S* sums = nullptr;  // by query: the steps of all nearer keys
  S saturation = never_saturates<S>;
  Input inputs[most_rule_inputs];
  Origin origin = {};
  StrayPolicy strays = {};
};

/// A rule's passes over the keys, in their order. After the first, the kernel multiplies the rows in reach.
/// A RowCall and a BoundsCall each take one pass.
enum class Sweep { sums, scores, gradients, rows, bounds };

template <class S>
struct BoundsCall;

/// Calls of equal size, in the backend's memory.
template <class S>
struct RuleCalls {
  Sweep sweep;
  const RuleCall<S>* each = nullptr;
  Index count = 0;
  Index lanes = 0;
  void* stream = nullptr;
  const RowCall<S>* rows = nullptr;
  BoundsCall<S>* bounds = nullptr;  // in the host's memory
};

}  // namespace detail
}  // namespace attnpos
