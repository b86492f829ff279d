#pragma once

#include "attnpos/encodings/short_convolution.hpp"

namespace attnpos {

/// Selective RoPE (Movahedi et al. 2026): pair c of token i turns by w_c times the sum of f_tc over t <= i,
/// where f is a short convolution of the input. Pairs are halves.
struct SelectiveRoPE {
  double base = 500'000;
  Index rank = 32;

  static constexpr std::string_view name = "selective_rope";
  static constexpr Hooks hooks = Hooks::token_features | Hooks::encode_heads;
  static constexpr Positions takes = Positions::unused;
  Settings settings() const { return {{"base", base}, {"rank", rank}}; }

  template <class Backend>
  struct Layer {
    std::vector<double> w;
    ShortConvolution<Backend> speed;

    Layer(const SelectiveRoPE& options, const EncodingScope<Backend>& scope)
        : w(geometric_frequencies(options.base, scope.attention.head_size)),
          speed(scope, options.rank, scope.attention.kv_heads * std::ssize(w), 4) {
      scope.require_causal();
      require(scope.attention.head_size % 2 == 0, "SelectiveRoPE: the head size must be even, got ",
              scope.attention.head_size);
    }

    Tensor<Backend> token_features(const Tensor<Backend>& x, const Tokens<Backend>& tokens) const {
      const auto f = speed(x, tokens);
      return tokens.running_sum(
          f * tokens.constant({1, f.cols()}, [&](Index, Index c) { return w[c % std::ssize(w)]; }));
    }

    Tensor<Backend> encode_heads(const Tensor<Backend>& x, const Tokens<Backend>& tokens) const {
      const auto angles =
          repeat_columns(tokens.features(), tokens.heads / tokens.attention.kv_heads, std::ssize(w));
      return rotate(x, angles, {2 * std::ssize(w), /*interleaved=*/false});
    }
  };
};

}  // namespace attnpos
