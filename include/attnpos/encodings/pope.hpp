#pragma once

#include <numbers>

#include "attnpos/attention/encoding.hpp"

namespace attnpos {

/// PoPE (Gopalakrishnan et al. 2025): score = scale times the sum over channels c of
/// softplus(q_ic) softplus(k_jc) cos((j - i) t_c + phase_c), with t_c = base^(-c / d) and a phase from -2 pi
/// to 0.
struct PoPE {
  double base = 10000;

  static constexpr std::string_view name = "pope";
  static constexpr Hooks hooks = Hooks::encode_heads;
  static constexpr Positions takes = Positions::real;
  Settings settings() const { return {{"base", base}}; }

  template <class Backend>
  struct Layer {
    std::vector<double> frequencies;
    Parameter<Backend> phase;

    Layer(const PoPE& options, const EncodingScope<Backend>& scope)
        : frequencies(geometric_frequencies(options.base, 2 * scope.attention.head_size)),
          phase(scope.parameter("phase", {scope.attention.heads, scope.attention.head_size},
                                init::constant(0))) {
      scope.require_sequence();
    }

    /// Each channel becomes a complex number: the real parts of a head, then the imaginary ones.
    Tensor<Backend> encode_heads(const Tensor<Backend>& x, const Tokens<Backend>& tokens) const {
      const auto size = activate(x, Activation::softplus);
      const auto angle = tokens.role == Role::queries
                             ? -reshape(clamp(tokens.use(phase), -2 * std::numbers::pi, 0), {1, x.cols()})
                             : tokens.filled({1, x.cols()}, 0);
      return rotate(join_columns(size * cos(angle), size * sin(angle), tokens.heads),
                    position_waves(tokens.tape, tokens.real_positions, frequencies),
                    {2 * x.cols() / tokens.heads, /*interleaved=*/false});
    }
  };
};

}  // namespace attnpos
