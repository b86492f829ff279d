#pragma once

#include "attnpos/attention/encoding.hpp"

namespace attnpos {

/// x_i + (sin(i w_0), cos(i w_0), sin(i w_1), ...) with w_k = base^(-2k / width) (Vaswani et al. 2017).
struct Sinusoidal {
  double base = 10000;

  static constexpr std::string_view name = "sinusoidal";
  static constexpr Hooks hooks = Hooks::encode_input;
  static constexpr Positions takes = Positions::real;
  Settings settings() const { return {{"base", base}}; }

  template <class Backend>
  struct Layer {
    std::vector<double> frequencies;

    Layer(const Sinusoidal& options, const EncodingScope<Backend>& scope)
        : frequencies(geometric_frequencies(options.base, scope.attention.width)) {}

    Tensor<Backend> encode_input(const Tensor<Backend>& x, const Tokens<Backend>& tokens) const {
      const auto waves = position_waves(tokens.tape, tokens.real_positions, frequencies);
      return x + take_rows(slice(waves.table, 0, 0, {waves.table.rows(), x.cols()}), waves.rows);
    }
  };
};

}  // namespace attnpos
