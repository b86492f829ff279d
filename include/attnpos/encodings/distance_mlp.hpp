#pragma once

#include "attnpos/encodings/distance_function.hpp"

namespace attnpos {

/// General learnable: f(x) is an MLP of ln(1 + x) with one tanh layer. With PerHead each head has its own.
template <class Sharing = SharedHeads, class Form = VectorForm>
struct DistanceMlp {
  Index hidden = 16;
  Index max_distance = 0;  // farther pairs count as this far; 0: no limit

  static constexpr std::string_view name = "general";
  static constexpr Hooks hooks = Hooks::score_terms;
  static constexpr Positions takes = Form::takes;
  Settings settings() const {
    return {
        {"sharing", Sharing::name}, {"form", Form::name}, {"hidden", hidden}, {"max_distance", max_distance}};
  }

  template <class Backend>
  struct Function {
    Parameter<Backend> slope, centre;
    Linear<Backend> output;

    // Each hidden unit starts as a soft step; the steps lie at distances from 0 to 7.
    Function(const DistanceMlp& options, const Scope<Backend>& scope, FunctionShape shape)
        : slope(scope.parameter("slope",
                                {1, shape.sets * checked_size("DistanceMlp: hidden", options.hidden)},
                                init::constant(2))),
          centre(scope.parameter("centre", {1, shape.sets * options.hidden},
                                 init::spread(0, 2.1, options.hidden))),
          output(scope.child("output"),
                 {.inputs = options.hidden, .outputs = shape.channels, .groups = shape.sets}) {}

    Tensor<Backend> operator()(const HookContext<Backend>& in, const Tensor<Backend>& x) const {
      return output(in.tape, tanh(in.use(slope) * (log(1 + x) - in.use(centre))));
    }
  };

  template <class Backend>
  using Layer = DistanceLayer<Function<Backend>, Sharing, Form, Backend>;
};

}  // namespace attnpos
