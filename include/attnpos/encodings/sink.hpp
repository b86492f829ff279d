#pragma once

#include "attnpos/attention/encoding.hpp"

namespace attnpos {

/// A learned logit per head joins the softmax's denominator, so a query can attend to nothing.
struct Sink {
  static constexpr std::string_view name = "sink";
  static constexpr Hooks hooks = Hooks::score_terms;
  static constexpr Positions takes = Positions::unused;

  template <class Backend>
  struct Layer {
    Parameter<Backend> logits;

    Layer(const Sink&, const EncodingScope<Backend>& scope)
        : logits(scope.parameter("logits", {1, scope.attention.heads}, init::constant(0))) {}

    Terms<Backend> score_terms(const ScoreInputs<Backend>& in) const { return {sink_logit(in.use(logits))}; }
  };
};

}  // namespace attnpos
