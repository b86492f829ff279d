#pragma once

#include "attnpos/attention/encoding.hpp"

namespace attnpos {

/// ln(1 + b x), with b = softplus(shape) > 0.
struct LogKernel {
  static constexpr std::string_view name = "log";
  template <class Backend>
  static Tensor<Backend> at(const Tensor<Backend>& x, const Tensor<Backend>& shape,
                            const HookContext<Backend>&) {
    return log(1 + softplus(shape) * x);
  }
};

/// x^p, with p = 2 sigmoid(shape) between 0 and 2.
struct PowerKernel {
  static constexpr std::string_view name = "power";
  template <class Backend>
  static Tensor<Backend> at(const Tensor<Backend>& x, const Tensor<Backend>& shape,
                            const HookContext<Backend>& in) {
    // x x^(p - 1): a distance is 0 or at least 1, and this form has a gradient at 0.
    return x * exp((2 * sigmoid(shape) - 1) * log(maximum(x, in.filled({1, 1}, 1))));
  }
};

/// score -= a kernel(distance), with a = softplus(gain) > 0 (Chi et al. 2022).
template <class Sharing = PerHead, class Kernel = LogKernel>
struct Kerple {
  static constexpr std::string_view name = "kerple";
  static constexpr Hooks hooks = Hooks::score_terms;
  Settings settings() const { return {{"sharing", Sharing::name}, {"kernel", Kernel::name}}; }

  template <class Backend>
  struct Layer {
    Parameter<Backend> gain, shape;

    Layer(const Kerple&, const EncodingScope<Backend>& scope) {
      const Index sets = Sharing::sets(scope.attention.heads);
      gain = scope.parameter("gain", {1, sets}, init::spread(0, -3, sets));
      shape = scope.parameter("shape", {1, sets}, init::constant(-1));
    }

    Terms<Backend> score_terms(const ScoreInputs<Backend>& in) const {
      const auto distances = in.distances();
      const auto bias = -softplus(in.use(gain)) * Kernel::at(distances.values, in.use(shape), in);
      return {pair_table(distances.table(bias), distances.index)};
    }
  };
};

}  // namespace attnpos
