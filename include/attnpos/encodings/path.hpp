#pragma once

#include "attnpos/encodings/short_convolution.hpp"

namespace attnpos {

/// The term q_i . (H_i ... H_j+1 k_j) with H_t = I - b_t u_t u_t^T. The features hold u for all key heads,
/// then b.
template <class Backend>
Term<Backend> householder_walk(const ScoreInputs<Backend>& in) {
  const Index heads = in.attention.kv_heads;
  const auto u = slice(in.features, 0, 0, {in.features.rows(), in.features.cols() - heads});
  const auto b = slice(in.features, 0, u.cols(), {u.rows(), heads});
  const Shape by_head{u.rows() * heads, u.cols() / heads};
  return rank_one_walk(u, reshape(reshape(u, by_head) * reshape(b, {by_head.rows, 1}), u.shape()));
}

/// PaTH (Yang et al. 2025): the tokens between a key and its query each reflect it. u_t is the unit vector of
/// SiLU(convolution of the input), and b_t = 2 sigmoid(w . x_t + c).
struct PaTH {
  Index rank = 32;

  static constexpr std::string_view name = "path";
  static constexpr Hooks hooks = Hooks::token_features | Hooks::score_terms;
  static constexpr Positions takes = Positions::unused;
  Settings settings() const { return {{"rank", rank}}; }

  template <class Backend>
  struct Layer {
    ShortConvolution<Backend> direction;
    Linear<Backend> strength;

    Layer(const PaTH& options, const EncodingScope<Backend>& scope)
        : direction(scope, options.rank, scope.attention.kv_heads * scope.attention.head_size, 3),
          strength(scope.child("strength"), {scope.attention.width, scope.attention.kv_heads}) {
      scope.require_causal();
    }

    Tensor<Backend> token_features(const Tensor<Backend>& x, const Tokens<Backend>& tokens) const {
      const Index size = tokens.attention.head_size;
      const auto unit =
          rms_norm(silu(direction(x, tokens)), tokens.filled({1, size}, std::pow(size, -0.5)), 1e-8);
      return join_columns(unit, 2 * sigmoid(strength(tokens.tape, x)));
    }

    Terms<Backend> score_terms(const ScoreInputs<Backend>& in) const { return {householder_walk(in)}; }
  };
};

}  // namespace attnpos
