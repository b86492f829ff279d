#pragma once

#include "attnpos/encodings/rope.hpp"

namespace attnpos {

/// RoPE on a grid (Heo et al. 2024), with d / 4 frequencies base^(-4k / d): the first half of the pairs
/// turns by a patch's column, the second by its row. A class token does not turn.
template <class Pairing = Interleaved>
struct AxialRoPE {
  double base = 100;

  static constexpr std::string_view name = "axial_rope";
  static constexpr Hooks hooks = Hooks::encode_heads;
  Settings settings() const {
    return {{"pairing", Pairing::interleaved ? "interleaved" : "halves"}, {"base", base}};
  }

  template <class Backend>
  struct Layer {
    Tensor<Backend> waves;  // [tokens, head size]: sine and cosine of each pair's angle

    Layer(const AxialRoPE& options, const EncodingScope<Backend>& scope) {
      const Index size = scope.attention.head_size;
      const Grid grid = scope.require_grid();
      require(size % 4 == 0, "AxialRoPE: the head size must be a multiple of 4, got ", size);
      const std::vector<double> frequencies = geometric_frequencies(options.base, size / 2);
      waves = Tensor<Backend>(
          HostMatrix<double>::NullaryExpr(grid.tokens(), size, [&](Index token, Index channel) {
            const Index patch = std::max<Index>(token - (grid.class_token ? 1 : 0), 0);
            const Index place = channel < size / 2 ? patch % grid.cols : patch / grid.cols;
            const double angle = static_cast<double>(place) * frequencies[channel % (size / 2) / 2];
            return channel % 2 == 0 ? std::sin(angle) : std::cos(angle);
          }));
    }

    Tensor<Backend> encode_heads(const Tensor<Backend>& x, const Tokens<Backend>& tokens) const {
      for (const Index position : tokens.positions)
        require(0 <= position && position < waves.rows(), name, ": position ", position,
                " is outside a grid of ", waves.rows(), " tokens");
      return rotate(x, Waves<Backend>{waves, tokens.positions},
                    {x.cols() / tokens.heads, Pairing::interleaved});
    }
  };
};

}  // namespace attnpos
