#pragma once

#include <algorithm>
#include <cmath>

#include "attnpos/attention/encoding.hpp"

namespace attnpos {

/// x_i + table[i], once, on the embeddings (Gehring et al. 2017). A longer input is refused.
struct LearnedAbsolute {
  Index positions = 1024;

  static constexpr std::string_view name = "learned";
  static constexpr Hooks hooks = Hooks::encode_input;
  Settings settings() const { return {{"positions", positions}}; }

  template <class Backend>
  struct Layer {
    Parameter<Backend> table;

    Layer(const LearnedAbsolute& options, const EncodingScope<Backend>& scope)
        : table(scope.model_wide().parameter("table", {options.positions, scope.attention.width},
                                             init::normal(std::pow(scope.attention.width, -0.5)))) {
      // Row n means another patch on another grid, so a checkpoint must know.
      const std::optional<Grid>& grid = scope.attention.grid;
      scope.model_wide().describe({{"grid", grid ? to_text(*grid) : "none"}});
    }

    Tensor<Backend> encode_input(const Tensor<Backend>& x, const Tokens<Backend>& tokens) const {
      Index needed = 0;
      for (const Index position : tokens.positions) {
        require(position >= 0, "the learned absolute encoding has no negative positions, got ", position);
        needed = (std::max)(needed, position + 1);
      }
      require(needed <= table.shape().rows, "the learned absolute encoding has ", table.shape().rows,
              " positions, but the input needs ", needed);
      return x + take_rows(tokens.use(table), tokens.positions);
    }
  };
};

}  // namespace attnpos
