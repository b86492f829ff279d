#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <ostream>

#include "attnpos/core/config.hpp"
#include "attnpos/core/error.hpp"
#include "attnpos/kernel/encodings/grid.hpp"

namespace attnpos {

struct AttentionOptions {
  Index width = 0;
  Index heads = 1;
  Index kv_heads = 0;   // key and value heads; 0: as many as `heads`
  Index head_size = 0;  // 0: width / heads
  bool causal = true;
  Index window = 0;                        // a query sees the keys less than this far away; 0: all
  std::optional<double> score_scale = {};  // replaces 1 / sqrt(head size)
  double dropout = 0;                      // of the weights
  bool bias = true;                        // of the projections
  std::optional<Grid> grid = {};           // absent: a sequence
  Index layer = -1;             // its place in a stack; by default, the layers of one Scope count up from 0
  std::uint64_t seed = 0;       // of the first weights, unless a Scope gives one
  bool query_key_norm = false;  // RMSNorm on each head of the queries and keys, before the encoding
  double norm_epsilon = 1e-5;
  Index trained_length =
      0;  // of the longest sequence in training, for encodings that fit themselves; 0: unknown
};

namespace detail {

/// Checks the options and fills in those that were left to their defaults.
inline AttentionOptions resolve(AttentionOptions o) {
  checked_size("attention: heads", o.heads);
  checked_size("attention: the head size", o.head_size, 0);
  if (o.width == 0) o.width = o.heads * o.head_size;
  checked_size("attention: the width", o.width);
  checked_size("attention: heads times head size", o.heads * o.head_size, 0);
  require(is_finite(o.norm_epsilon) && o.norm_epsilon >= 0, "norm_epsilon must not be negative, got ",
          o.norm_epsilon);
  if (o.head_size == 0) {
    require(o.width % o.heads == 0, "attention: width ", o.width, " does not divide into ", o.heads,
            " heads");
    o.head_size = o.width / o.heads;
  }
  if (o.kv_heads == 0) o.kv_heads = o.heads;
  require(o.kv_heads > 0 && o.heads % o.kv_heads == 0, "attention: ", o.heads, " heads do not divide among ",
          o.kv_heads, " key/value heads");
  require(o.layer >= -1, "attention: the layer must not be negative, got ", o.layer);
  require(o.window >= 0, "attention: the window must not be negative, got ", o.window);
  checked_size("attention: trained_length", o.trained_length, 0);
  o.score_scale = o.score_scale.value_or(1 / std::sqrt(static_cast<double>(o.head_size)));
  require(is_finite(*o.score_scale), "attention: the score scale must be finite, got ", *o.score_scale);
  if (o.grid) {
    require(o.grid->rows > 0 && o.grid->cols > 0, "attention: a grid needs rows and columns, got ",
            o.grid->rows, " x ", o.grid->cols);
    checked_size("attention: the grid's size", checked_size("attention: the grid's height", o.grid->rows) *
                                                   checked_size("attention: the grid's width", o.grid->cols));
    require(!o.causal && o.window == 0,
            "attention: on a grid every patch sees every other; set causal to false and give no window");
  }
  return o;
}

}  // namespace detail
}  // namespace attnpos
