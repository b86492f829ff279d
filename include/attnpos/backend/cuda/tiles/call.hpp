#pragma once

#include "attnpos/backend/cuda/declaration.hpp"

// The head sizes that get a tile kernel, added up. A smaller head is padded to the next, and 0 leaves them
// all out.
#ifndef ATTNPOS_TILE_SIZES
#define ATTNPOS_TILE_SIZES (32 | 64 | 128)
#endif

// What the tile kernel is asked to compute. A block of threads takes 64 queries of one head, and 64 keys at a
// time.
namespace attnpos::detail::gpu {

inline constexpr int tile_rows = 64;
inline constexpr int most_lookups = 4;

struct QueryBlock {
  Range rows;    // of its queries
  Range keys;    // the rows of its sequence's keys
  Range seen;    // the places that any of its queries sees
  Range places;  // of its queries
};

/// A number for each (row, head, n), at row * row_stride + group of the head * group_stride + n.
struct HeadTable {
  const float* values = nullptr;
  float* gradient = nullptr;  // absent if nobody wants it
  Index row_stride = 0;
  Index group_stride = 0;
  int sharing = 1;  // heads in a group
  int size = 1;     // of n

  ATTNPOS_HOST_DEVICE Index at(Index row, int head) const {
    return row * row_stride + head / sharing * group_stride;
  }
};

/// score += table(query's row, head, rows[code]), or at the code itself if `rows` is absent.
struct Lookup {
  HeadTable table;
  PairCodes<Cuda<float>> codes;
  const Index* rows;
};

/// One side of a product: a vector for each row and head.
struct HeadVectors {
  HeadTable table;
  float scale = 1;  // of the product, on the queries' side
};

/// What the forward pass saves of each query and head. Side 0 has the keys up to the query, and side 1 the
/// later.
struct SavedQuery {
  double sums[2];   // of the rule's steps; in double, so that counting down from it keeps a float's digits
  int counted[2];   // tiles, before the sum saturated
  float log_total;  // of the softmax
};

struct TileCall {
  Sweep direction;
  const QueryBlock* blocks;
  Index block_count;
  const Index* places;  // of each query row
  int heads;
  Mask mask;
  DropoutMask<Cuda<float>> dropout;

  HeadVectors queries[2], keys[2];  // of the content, and of a rule's pair_product
  HeadVectors values;
  HeadVectors output;  // forward, `gradient` takes the output; backward, `values` has the output's gradient
  SavedQuery* saved;   // absent if there will be no backward pass
  float* saved_output;

  int lookup_count;
  Lookup lookups[most_lookups];
  HeadTable inputs[most_rule_inputs];
  ConstView<Cuda<float>> query_positions, key_positions;
};

/// The kernels of one rule.
struct TileKernels {
  /// Why heads of this size cannot run on the current device, or null if they can.
  const char* (*obstacle)(Index head_size);
  void (*run)(const void* rule, const TileCall& call, Index head_size);
};

/// No rule.
struct PlainRule {
  ATTNPOS_HOST_DEVICE auto score(auto pair) const { return pair.score; }
};

/// A counted_table.
struct CountingRule {
  double saturation;
  ATTNPOS_HOST_DEVICE auto step(auto pair, auto /*z*/) const { return sigmoid(pair.content); }
  ATTNPOS_HOST_DEVICE auto step(auto /*pair*/, auto /*z*/, auto gate_score) const {
    return sigmoid(gate_score);
  }
  ATTNPOS_HOST_DEVICE auto score(auto pair, auto sum, auto z, auto... /*gate_score*/) const {
    return pair.score + z(sum);
  }
};

using PlainBound = rules::BoundRule<PlainRule, false>;
using CountingBound = rules::BoundRule<CountingRule, true, RuleInputKind::query_curve>;
using GatedCountingBound =
    rules::BoundRule<CountingRule, true, RuleInputKind::query_curve, RuleInputKind::pair_product>;

}  // namespace attnpos::detail::gpu
