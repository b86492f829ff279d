#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "attnpos/kernel/cpu/instruction_set.hpp"
#include "attnpos/kernel/terms.hpp"

namespace attnpos::kernel {

struct Dropout {
  double rate = 0;
  List<std::uint32_t> keys = {};  // random bits for each query of the batch
};

/// output = softmax(scale q k^T, changed by the terms in their order) v. A list "for each query of the batch"
/// follows the views' batch and token axes, padding included.
template <class Backend>
struct ProblemOn {
  detail::Operand queries = {}, keys = {}, values = {};  // [batch, heads, tokens, size]
  bool causal = true;
  Index window = 0;                  // if positive, a query sees the keys with |offset| < window
  std::optional<double> scale = {};  // absent: 1 / sqrt(size)
  std::vector<Term<Backend>> terms = {};

  Wholes query_lengths = {}, key_lengths = {};  // of each sequence, whose padding follows it
  Wholes query_offsets = {},
         key_offsets = {};                // in a batch of one: where each sequence begins, and the last ends
  Index most_queries = 0, most_keys = 0;  // if known, in one sequence. They spare a device room and time
  Wholes places =
      {};  // for each query, where among its keys it stands. Absent: the queries are the last tokens
  List<double> query_positions = {}, key_positions = {};  // for a rule's `distance`. Absent: the places
  List<bool> key_mask = {};  // false for padding, which counts for nothing, not even as a place
  /// True: the queries are the last tokens, and those that are padding give zeros. False: each stands at the
  /// latest real key up to its own slot. Absent: as `causal`.
  std::optional<bool> masks_queries = {};
  Dropout dropout = {};

  Term<Backend> walk = {};        // rank_one_walk, in place of the content score
  detail::Operand sink = {};      // [1, heads, 1, 1]: a logit that joins the softmax, and has no value
  detail::Operand leftover = {};  // output_i += (1 - the sum of i's weights) leftover_i
  MutableView weights = {};  // [batch, heads, queries, keys]: gets those of the visible pairs, before dropout
  MutableView lse = {};  // [batch, heads, queries, 1]: gets log(the sum of exp(score)), the sink's included
};

using Problem = ProblemOn<Cpu<float>>;

/// Each has the shape and the type of its input, or is absent. They are added to, and may be the same memory.
struct Gradients {
  MutableView queries = {}, keys = {}, values = {};
  std::vector<std::vector<MutableView>> terms = {};  // for each term, one for each view that it was given
  std::vector<MutableView> walk = {};
  MutableView sink = {}, leftover = {};
  bool overwrite = false;  // they then start from zero, whatever they hold
  View of_lse = {};        // given, as the output's is: the gradient of Problem::lse
};

using Bytes = std::span<std::byte>;

/// Of some queries of one head against 64 keys, or 32 for large heads on a GPU. Each pass adds to it.
struct TileCount {
  unsigned long long visited = 0;
  unsigned long long visible = 0;  // by the causal mask, the window and the padding alone
};

/// How a call runs. All three calls for a problem take the same, but for the scratch and the stream.
struct Context {
  Bytes scratch = {};
  int threads = 0;                           // on the CPU; 0 leaves the number to OpenMP
  void* stream = nullptr;                    // a cudaStream_t
  bool bfloat16 = false;                     // a GPU may round float factors to it
  bool tf32 = false;                         // and cuBLAS those of the strips to TF32
  Index score_block_bytes = Index{1} << 26;  // off the tensor cores, a GPU holds two to seven such blocks
  bool skips = true;                         // leaves out the keys that are proved to get no weight
  TileCount* tiles = nullptr;                // if present, in the backend's memory
};

/// In bytes.
struct Sizes {
  std::size_t saved = 0;       // from forward to backward: a few numbers for each query
  std::size_t most_saved = 0;  // with this much, backward need not weigh short sequences again
  std::size_t scratch = 0;
  const char* why_not_tiles = nullptr;  // on a GPU, if the call does not take the tensor cores

  /// What the tape offers.
  std::size_t usual_saved() const { return most_saved <= std::size_t{48} << 20 ? most_saved : saved; }
};

enum class Pass { forward, backward };

}  // namespace attnpos::kernel
