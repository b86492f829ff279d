#pragma once

#include "attnpos/attention/encoding.hpp"

namespace attnpos {

/// ln(1 + b x), with b = softplus(shape) > 0.
struct LogKernel {
  static constexpr std::string_view name = "log";
  template <class Backend>
  static Tensor<Backend> at(const Tensor<Backend>& x, const Tensor<Backend>& shape,
                            const HookContext<Backend>&) {
    return log_kernel_at(x, shape);
  }
};

/// x^p, with p = 2 sigmoid(shape) between 0 and 2.
struct PowerKernel {
  static constexpr std::string_view name = "power";
  template <class Backend>
  static Tensor<Backend> at(const Tensor<Backend>& x, const Tensor<Backend>& shape,
                            const HookContext<Backend>&) {
    return power_kernel_at(x, shape);
  }
};

/// score -= a kernel(distance), with a = softplus(gain) > 0 (Chi et al. 2022).
template <class Sharing = PerHead, class Kernel = LogKernel>
struct Kerple {
  static constexpr std::string_view name = "kerple";
  static constexpr Hooks hooks = Hooks::score_terms;
  static constexpr Positions takes = Positions::real;
  Settings settings() const { return {{"sharing", Sharing::name}, {"kernel", Kernel::name}}; }

  template <class Backend>
  struct Layer {
    Parameter<Backend> gain, shape;

    Layer(const Kerple&, const EncodingScope<Backend>& scope) {
      const Index sets = Sharing::sets(scope.attention.heads);
      gain = scope.parameter("gain", {1, sets}, init::spread(0, -3, sets));
      shape = scope.parameter("shape", {1, sets}, init::constant(-1));
    }

    Tensor<Backend> bias(const HookContext<Backend>& in, const Tensor<Backend>& distances) const {
      return -softplus(in.use(gain)) * Kernel::at(distances, in.use(shape), in);
    }

    Blocks blocks(const ScoreInputs<Backend>& in) const { return Blocks::when(in.has_positions()); }

    Terms<Backend> score_terms(const ScoreInputs<Backend>& in) const {
      const auto distances = in.distances();
      return {pair_table(distances.table(bias(in, distances.values)), distances.index)};
    }
  };
};

}  // namespace attnpos
