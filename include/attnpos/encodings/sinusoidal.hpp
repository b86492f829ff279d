#pragma once

#include "attnpos/encodings/waves.hpp"

namespace attnpos {

/// x_i + (sin(i w_0), cos(i w_0), sin(i w_1), ...) with w_k = base^(-2k / width) (Vaswani et al. 2017).
struct Sinusoidal {
  double base = 10000;

  static constexpr std::string_view name = "sinusoidal";
  static constexpr Hooks hooks = Hooks::encode_input;
  Settings settings() const { return {{"base", base}}; }

  template <class Backend>
  struct Layer {
    std::vector<double> frequencies;

    Layer(const Sinusoidal& options, const EncodingScope<Backend>& scope)
        : frequencies(detail::geometric_frequencies(options.base, scope.attention.width)) {}

    Tensor<Backend> encode_input(const Tensor<Backend>& x, const Tokens<Backend>& tokens) const {
      const detail::TokenWaves<Backend> waves(x, tokens.positions, frequencies, 1);
      return x + take_rows(slice(tokens.tape.constant(waves.table), 0, 0, {waves.table.rows(), x.cols()}),
                           waves.rows);
    }
  };
};

}  // namespace attnpos
