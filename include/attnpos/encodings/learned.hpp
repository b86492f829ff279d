#pragma once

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
                                             init::normal(std::pow(scope.attention.width, -0.5)))) {}

    Tensor<Backend> encode_input(const Tensor<Backend>& x, const Tokens<Backend>& tokens) const {
      Index needed = 0;
      for (const Index position : tokens.positions) needed = detail::larger(needed, position + 1);
      require(needed <= table.shape().rows, "the learned absolute encoding has ", table.shape().rows,
              " positions, but the input has ", needed, " tokens");
      return x + take_rows(tokens.use(table), tokens.positions);
    }
  };
};

}  // namespace attnpos
