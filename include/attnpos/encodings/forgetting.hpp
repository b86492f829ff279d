#pragma once

#include "attnpos/attention/encoding.hpp"

namespace attnpos {

/// Forgetting attention, FoX (Lin et al. 2025): score += the sum of ln sigmoid(w . x_t + b) over
/// t = j + 1..i, with x the layer's input.
template <class Sharing = PerHead>
struct Forgetting {
  static constexpr std::string_view name = "forgetting";
  static constexpr Hooks hooks = Hooks::token_features | Hooks::score_terms;
  using Rules = std::tuple<RuleOf<SpanSumRule, kernel::InputKind::per_key>>;
  static constexpr Positions takes = Positions::unused;
  Settings settings() const { return {{"sharing", Sharing::name}}; }

  template <class Backend>
  struct Layer {
    Parameter<Backend> weight, bias;

    Layer(const Forgetting&, const EncodingScope<Backend>& scope) {
      scope.require_causal();
      const Index sets = Sharing::sets(scope.attention.heads);
      weight = scope.parameter("weight", {scope.attention.width, sets}, init::normal(0.02));
      bias = scope.parameter("bias", {1, sets}, init::spread(1, 5, sets));  // memories of 3 to 150 tokens
    }

    Tensor<Backend> token_features(const Tensor<Backend>& x, const Tokens<Backend>& tokens) const {
      return -softplus(-linear(x, tokens.use(weight), tokens.use(bias)));
    }

    Terms<Backend> score_terms(const ScoreInputs<Backend>& in) const { return {span_sum(in.features)}; }
  };
};

}  // namespace attnpos
