#pragma once

#include "attnpos/attention/encoding.hpp"

namespace attnpos {

template <class Backend>
Tensor<Backend> negative_alibi_slopes(const HookContext<Backend>& in) {
  return in.constant({1, in.attention.heads},
                     [&](Index, Index head) { return -alibi_slope(head, in.attention.heads); });
}

/// score -= slope_h distance (Press, Smith and Lewis 2022). Nothing is learned.
struct ALiBi {
  static constexpr std::string_view name = "alibi";
  static constexpr Hooks hooks = Hooks::score_terms;
  using Rules = std::tuple<RuleOf<AlibiRule, kernel::InputKind::per_head>>;
  static constexpr Positions takes = Positions::real;

  template <class Backend>
  struct Layer {
    Layer(const ALiBi&, const EncodingScope<Backend>&) {}

    Tensor<Backend> bias(const HookContext<Backend>& in, const Tensor<Backend>& distances) const {
      return distances * negative_alibi_slopes(in);
    }

    Terms<Backend> score_terms(const ScoreInputs<Backend>& in) const {
      // A GPU's tiles take a look-up beside any rule, but a second rule only if it was named.
      const bool on_cpu = std::is_same_v<Backend, Cpu<typename Backend::Scalar>>;
      if ((on_cpu || in.has_positions()) && !in.attention.grid)
        return {score_rule(AlibiRule{}, per_head(negative_alibi_slopes(in)))};
      const auto distances = in.distances();
      return {pair_table(distances.table(bias(in, distances.values)), distances.index)};
    }
  };
};

}  // namespace attnpos
