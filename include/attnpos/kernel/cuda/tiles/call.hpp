#pragma once

#include "attnpos/kernel/cuda/tiles/shape.hpp"
#include "attnpos/kernel/rules/interval.hpp"
#include "attnpos/kernel/rules/table.hpp"
#include "attnpos/kernel/sequences.hpp"

// What the tile kernels are asked to compute.
namespace attnpos::detail::gpu {

inline constexpr int most_lookups = 4, most_tile_rules = 2, most_per_key = 4, most_rule_bytes = 256;

/// In the views as they were given, of a sequence's n-th real token.
ATTNPOS_HOST_DEVICE inline Index row_of_token(const Span& span, const std::int32_t* slots, Index n) {
  return span.first + (slots != nullptr ? slots[span.number + n] : n);
}

/// A view, in few bytes.
struct Strided {
  void* data = nullptr;
  Index batch = 0, head = 0;  // strides
  int token = 0;
  int sharing = 1;  // heads in a group
  int size = 0;
  bool is_16_bit = false;
  bool pairs = false;  // two neighbouring channels are aligned together

  ATTNPOS_HOST_DEVICE Index first_number(const Span& span, int own_head) const {
    return span.batch * batch + own_head / sharing * head + span.first * token;
  }
  template <class T>
  ATTNPOS_HOST_DEVICE T* start(const Span& span, int own_head) const {
    return static_cast<T*>(data) + first_number(span, own_head);
  }
};

struct TileOperand {
  Strided value, gradient;  // the gradient is absent if nobody wants it
};

/// score += the entry rows[code], or the code itself, of the query's table or of the key's.
struct Lookup {
  TileOperand table;
  const Index *of_queries, *of_keys, *rows;

  bool by_token, by_key;
};

/// The softmax of one query and head.
struct SavedSoftmax {
  float row_max, row_sum;  // the sum of exp(score - row_max)
};

/// A rule's sum over whole tiles. It stops in the tile where it saturates, or leaves the range that it can
/// come back from.
struct SavedSum {
  static constexpr int never = 1 << 30;

  float high = 0, low = 0;  // before that tile; two floats, so that counting down keeps the digits
  float after = 0;          // that tile
  int stop = never;         // its KeyTile::depth
};

/// How many keys at the far end of each side the forward pass left out. A block keeps it at its first query.
struct SavedTails {
  int keys[2];
};

/// Once a sum has saturated, a rule such as CoPE's only adds one number to a query's scores. Its kernel then
/// hands the remaining keys over to a launch with no rule, which takes that bias off the query's row_max.
struct FarKeys {
  static constexpr float largest_bias = 128;  // a larger one would take the digits of row_max with it

  int end;  // of those keys, the same throughout a block; 0 if there are none
  float bias;
};

/// What is proved for a block of queries before its loop starts.
struct BlockProof {
  KeySchedule keys;  // all that are not hidden before a sum meets them
  bool fades;        // a tail of them may get no weight
};

/// Room for something of each head and each `Rows` tokens of a sequence. It follows the tokens that there
/// are, however unequal the sequences.
template <class T, int Rows, int Each = 1>
struct ByRows {
  T* data = nullptr;
  Index per_head = 0;

  static Index room(Index tokens, Index sequences) { return Each * (tokens / Rows + sequences + 1); }
  ATTNPOS_HOST_DEVICE T* of(const Span& span, Index sequence, int head) const {
    return data + head * per_head + Each * (span.number / Rows + sequence);
  }
};

/// The bounds of an input's rows, as a tree for each sequence and head: see rules/range_tree.hpp.
inline constexpr int rows_per_leaf = 64;
using Trees = ByRows<Interval<float>, rows_per_leaf, 2>;

struct TileProofs {
  ByRows<BlockProof, fewest_block_queries> blocks;  // absent: nothing is proved
  Trees queries[2], keys[2];                        // of their norms; absent: products have no bound
  Trees query_positions, key_positions;
  bool cuts_tails;
  float floor;
  kernel::Type factors;
  int block_queries;
};

/// A rule's input. A query_curve has its products with each query here.
union TileSource {
  TileOperand operand = {};
  IndexedTable table;

  template <InputKind Kind>
  ATTNPOS_HOST_DEVICE const auto& as() const {
    if constexpr (is_table(Kind)) {
      return table;
    } else {
      return operand;
    }
  }
  /// Of a curve.
  template <InputKind Kind>
  ATTNPOS_HOST_DEVICE Index rows() const {
    return is_table(Kind) ? 0 : operand.value.size;
  }
};

struct TileRule {
  alignas(16) char bytes[most_rule_bytes];
  TileSource inputs[most_rule_inputs];
  Trees trees[most_rule_inputs];
  SavedSum* sums;  // [query][head][side or split]
};

/// A running sum needs the totals of the nearer splits, which a first launch finds.
enum class Splitting { none, find_sums, use_sums };

struct TileCall {
  Sequences sequences;
  int heads, query_blocks;  // in the longest sequence, or in all that are packed
  bool packs_blocks;        // sequence s then has those from its first query / the queries of a block + s on

  DropoutMask<float> dropout;

  TileOperand queries[2], keys[2], values, sink;
  float scales[2];
  Strided output, output_gradient;
  Strided lse;                                  // or, backward, its gradient
  const std::int32_t *query_slots, *key_slots;  // see RankTokens; absent if no token has moved
  SavedSoftmax* softmax;                        // [query][head][split]; absent if nothing follows

  SavedTails* tails;      // [query][head]; absent too if there is no rule
  FarKeys* far_keys;      // [query][head]; absent if no launch would take them
  float* bias_gradients;  // likewise

  TileProofs proofs;
  unsigned long long* tile_count;  // a kernel::TileCount

  Splitting splitting;
  int splits;          // of the keys among blocks, whose outputs are not yet divided by their totals
  Index split_stride;  // of those

  const float *query_positions[2], *key_positions[2];
  int lookup_count;
  Lookup lookups[most_lookups];
  TileOperand per_key[most_per_key];
  TileRule rules[most_tile_rules];
};

static_assert(sizeof(TileCall) <= 4096, "older drivers take no larger argument");

struct TileLaunch {
  static constexpr int proving_threads = 256;

  TileShape shape;                 // with the least size that will do
  const TileCall* call = nullptr;  // absent: only asks whether it could start
  void* stream = nullptr;
  bool proves = false;            // it starts ProveTiles, with one block for each sequence and head
  TileShape* compiled = nullptr;  // if present, it gets the shape of the kernel that serves

  Index blocks() const {
    if (proves) return call->sequences.count * call->heads;
    return (call->packs_blocks ? 1 : call->sequences.count) * call->heads * call->query_blocks * call->splits;
  }
  int threads() const { return proves ? proving_threads : shape.threads(); }
  int shared_bytes() const { return proves ? 0 : shape.shared_bytes(); }
};

template <class... Bounds>
class ProveTiles;
template <class T, int Size, unsigned Form, class... Bounds>
class ForwardTiles;
template <class T, int Size, unsigned Form, class... Bounds>
class BackwardTiles;
template <class T, int Size, unsigned Form, bool Backward>
class CurveTiles;

}  // namespace attnpos::detail::gpu
