#pragma once

#include <numbers>

#include "attnpos/attention/encoding.hpp"

namespace attnpos {

/// RoPE-Mixed (Heo et al. 2024): on a grid, pair c turns by fx_c column + fy_c row, learned for each key
/// head. A class token does not turn.
struct RoPEMixed {
  double base = 10;  // of the first magnitudes

  static constexpr std::string_view name = "rope_mixed";
  static constexpr Hooks hooks = Hooks::encode_heads;
  static constexpr Positions takes = Positions::places;

  template <class Backend>
  struct Layer {
    Grid grid;
    Parameter<Backend> frequencies;  // every fx, then every fy

    /// A head starts with d / 4 magnitudes along a random direction, and the same at a right angle to it.
    Layer(const RoPEMixed& options, const EncodingScope<Backend>& scope) : grid(scope.require_grid()) {
      const Index pairs = scope.attention.head_size / 2;
      const Index count = scope.attention.kv_heads * pairs;
      require(scope.attention.head_size % 4 == 0, "RoPEMixed: the head size must be a multiple of 4, got ",
              scope.attention.head_size);
      const std::vector<double> magnitudes = geometric_frequencies(options.base, pairs);
      const Random directions = Random(scope.seed()).fork(scope.full_name("direction"));
      frequencies = scope.parameter("frequencies", {1, 2 * count}, [&](Random&, Index n) {
        const double turns = directions.fork(static_cast<std::uint64_t>(n % count / pairs)).uniform() +
                             (n % pairs < pairs / 2 ? 0 : 0.25);
        return magnitudes[n % (pairs / 2)] *
               (n < count ? std::cos(2 * std::numbers::pi * turns) : std::sin(2 * std::numbers::pi * turns));
      });
    }

    Tensor<Backend> encode_heads(const Tensor<Backend>& x, const Tokens<Backend>& tokens) const {
      const AttentionOptions& a = tokens.attention;
      const auto places = tokens.constant({grid.tokens(), 2}, [&](Index token, Index axis) {
        const Index patch = std::max<Index>(token - (grid.class_token ? 1 : 0), 0);
        return axis == 0 ? patch % grid.cols : patch / grid.cols;
      });
      const auto f = reshape(tokens.use(frequencies), {2, frequencies.shape().cols / 2});
      const auto angles = matmul(places, repeat_columns(f, tokens.heads / a.kv_heads, a.head_size / 2));
      return rotate(x, Waves<Backend>{join_columns(sin(angles), cos(angles), angles.cols()), tokens.places});
    }
  };
};

}  // namespace attnpos
