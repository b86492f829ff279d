#pragma once

#include <cmath>

#include "attnpos/attention/encoding.hpp"

namespace attnpos {

/// Transformer-XL (Dai et al. 2019): score = scale ((q_i + u) . k_j + (q_i + v) . (r(i - j) W)). r is the
/// sinusoid of the model's width, all sines and then all cosines.
struct TransformerXL {
  static constexpr std::string_view name = "transformer_xl";
  static constexpr Hooks hooks = Hooks::encode_heads | Hooks::score_terms;
  static constexpr Positions takes = Positions::whole;

  template <class Backend>
  struct Layer {
    std::vector<double> w;
    Parameter<Backend> u, v, projection;

    Layer(const TransformerXL&, const EncodingScope<Backend>& scope)
        : w(geometric_frequencies(10000, 2 * divide_up(scope.attention.width, 2))) {
      scope.require_sequence();
      const Index channels = scope.attention.heads * scope.attention.head_size;
      u = scope.parameter("content_bias", {1, channels}, init::constant(0));
      v = scope.parameter("position_bias", {1, channels}, init::constant(0));
      projection = scope.parameter("projection", {2 * std::ssize(w), channels},
                                   init::uniform(std::pow(2 * w.size(), -0.5)));
    }

    Tensor<Backend> encode_heads(const Tensor<Backend>& x, const Tokens<Backend>& tokens) const {
      return tokens.role == Role::queries ? x + tokens.use(u) : x;
    }

    Blocks blocks(const ScoreInputs<Backend>& in) const { return Blocks::when(in.spread_out()); }

    Terms<Backend> score_terms(const ScoreInputs<Backend>& in) const {
      const auto offsets = in.offsets();
      const auto each = offsets.values.to_vector();
      const Index half = std::ssize(w);
      const auto r = in.constant({offsets.values.rows(), 2 * half}, [&](Index n, Index c) {
        return c < half ? std::sin(each[n] * w[c]) : std::cos(each[n] * w[c - half]);
      });
      return {query_table(in.queries + in.use(v), matmul(r, in.use(projection)), offsets.index, in.scale)};
    }
  };
};

}  // namespace attnpos
