#pragma once

#include "attnpos/attention/encoding.hpp"

namespace attnpos {

/// Threshold relative attention (Opper et al. 2025), on RMS-normalised queries and keys. The query's token
/// gives the decay, sigmoid(w . x_i + b).
struct ThresholdRelative {
  static constexpr std::string_view name = "threshold";
  static constexpr Hooks hooks = Hooks::token_features | Hooks::encode_heads | Hooks::score_terms;
  using Rules = std::tuple<RuleOf<ThresholdRule, kernel::InputKind::per_query>>;
  static constexpr Positions takes = Positions::unused;

  template <class Backend>
  struct Layer {
    Linear<Backend> decay;

    Layer(const ThresholdRelative&, const EncodingScope<Backend>& scope)
        : decay(scope.child("decay"), {scope.attention.width, scope.attention.heads}) {
      scope.require_causal();
    }

    Tensor<Backend> token_features(const Tensor<Backend>& x, const Tokens<Backend>& tokens) const {
      return -softplus(-decay(tokens.tape, x));
    }

    Tensor<Backend> encode_heads(const Tensor<Backend>& x, const Tokens<Backend>& tokens) const {
      return rms_norm(x, tokens.filled({1, x.cols() / tokens.heads}, 1));
    }

    Terms<Backend> score_terms(const ScoreInputs<Backend>& in) const {
      return {score_rule(ThresholdRule{}, per_query(in.query_features()))};
    }
  };
};

}  // namespace attnpos
