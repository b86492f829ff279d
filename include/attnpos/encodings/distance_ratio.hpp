#pragma once

#include "attnpos/encodings/distance_function.hpp"

namespace attnpos {

/// Ratio of polynomials: f(x) = (a_0 + a_1 x + ...) / (1 + b_1 x + ...). Each b is a softplus, so the
/// denominator is at least 1 at every distance.
template <class Sharing = SharedHeads, class Form = VectorForm>
struct DistanceRatio {
  Index numerator_degree = 1;
  Index denominator_degree = 2;
  Index max_distance = 0;  // farther pairs count as this far; 0: no limit

  static constexpr std::string_view name = "ratio";
  static constexpr Hooks hooks = Hooks::score_terms;
  static constexpr Positions takes = Form::takes;
  Settings settings() const {
    return {{"sharing", Sharing::name},
            {"form", Form::name},
            {"numerator_degree", numerator_degree},
            {"denominator_degree", denominator_degree},
            {"max_distance", max_distance}};
  }

  template <class Backend>
  struct Function {
    std::vector<Parameter<Backend>> numerator, denominator;  // from the highest power down

    Function(const DistanceRatio& options, const Scope<Backend>& scope, FunctionShape shape) {
      constexpr Index highest = 1000;
      require(options.numerator_degree >= 0 && options.denominator_degree > 0 &&
                  options.numerator_degree <= highest && options.denominator_degree <= highest,
              "DistanceRatio: the degrees must be at least 0 and 1, and at most ", highest, ", got ",
              options.numerator_degree, " and ", options.denominator_degree);
      for (Index k = options.numerator_degree; k >= 0; --k)
        numerator.push_back(
            scope.parameter(to_text("a", k), {1, shape.cols()}, init::constant(k == 0 ? 1 : 0)));
      for (Index k = options.denominator_degree; k > 0; --k)
        denominator.push_back(scope.parameter(to_text("b", k), {1, shape.cols()}, shape.spread(-4, 1)));
    }

    Tensor<Backend> operator()(const HookContext<Backend>& in, const Tensor<Backend>& x) const {
      const auto used = [&](const std::vector<Parameter<Backend>>& all) {
        std::vector<Tensor<Backend>> tensors;
        tensors.reserve(all.size());
        for (const Parameter<Backend>& each : all) tensors.push_back(in.use(each));
        return tensors;
      };
      return ratio_at(x, used(numerator), used(denominator));
    }
  };

  template <class Backend>
  using Layer = DistanceLayer<Function<Backend>, Sharing, Form, Backend>;
};

}  // namespace attnpos
