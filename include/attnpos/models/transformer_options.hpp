#pragma once

#include <cstdint>
#include <optional>

#include "attnpos/attention/options.hpp"
#include "attnpos/backend/arguments.hpp"

namespace attnpos {

/// `pre` normalises each branch's input, and once more after the last block; `post` each residual sum.
enum class Norm { pre, post };

struct TransformerOptions {
  Index width = 0;
  Index layers = 1;
  Index heads = 1;
  Index kv_heads = 0;   // 0: as many as `heads`
  Index head_size = 0;  // 0: width / heads
  Index mlp_width = 0;  // 0: 4 * width
  bool causal = true;
  Index window = 0;
  std::optional<double> score_scale = {};
  std::optional<Grid> grid = {};
  Norm norm = Norm::pre;
  Activation activation = Activation::gelu;
  double dropout = 0;  // of the input and of each branch's output
  double attention_dropout = 0;
  std::uint64_t seed = 0;  // unless a Scope gives one
  bool rms_norm = false;   // in place of LayerNorm
  double norm_epsilon = 1e-5;
  bool gated_mlp = false;  // activation(x W_gate) * (x W_in); with Activation::silu that is SwiGLU
  bool query_key_norm = false;
  bool bias = true;                   // of all linear layers and norms
  bool cross_attention = false;       // each block also attends to a context of the same width
  std::optional<bool> mlp_bias = {};  // in place of `bias`, for the MLPs
};

}  // namespace attnpos
