#pragma once

#include "attnpos/encodings/distance_function.hpp"

namespace attnpos {

/// Monotonically decreasing: f(x) = exp(-alpha x), with alpha = softplus(rate) > 0.
template <class Sharing = SharedHeads, class Form = VectorForm>
struct DistanceDecay {
  Index max_distance = 0;  // farther pairs count as this far; 0: no limit

  static constexpr std::string_view name = "decay";
  static constexpr Hooks hooks = Hooks::score_terms;
  static constexpr Positions takes = Form::takes;
  Settings settings() const {
    return {{"sharing", Sharing::name}, {"form", Form::name}, {"max_distance", max_distance}};
  }

  template <class Backend>
  struct Function {
    Parameter<Backend> rate;

    Function(const DistanceDecay&, const Scope<Backend>& scope, FunctionShape shape)
        : rate(scope.parameter("rate", {1, shape.cols()}, shape.spread(-3, 1))) {}

    Tensor<Backend> operator()(const HookContext<Backend>& in, const Tensor<Backend>& x) const {
      return decay_at(x, in.use(rate));
    }
  };

  template <class Backend>
  using Layer = DistanceLayer<Function<Backend>, Sharing, Form, Backend>;
};

}  // namespace attnpos
