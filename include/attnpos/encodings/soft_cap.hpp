#pragma once

#include "attnpos/attention/encoding.hpp"

namespace attnpos {

/// score = cap tanh(score / cap), as in Gemma 2. It is its own rule.
struct SoftCap {
  double cap = 50;

  static constexpr std::string_view name = "soft_cap";
  static constexpr Hooks hooks = Hooks::score_terms;
  static constexpr Positions takes = Positions::unused;
  Settings settings() const { return {{"cap", cap}}; }

  ATTNPOS_HOST_DEVICE auto score(auto pair) const { return cap * tanh(pair.score * (1 / cap)); }

  template <class Backend>
  struct Layer {
    double cap;

    Layer(const SoftCap& options, const EncodingScope<Backend>&) : cap(options.cap) {
      require(cap > 0 && is_finite(cap), "SoftCap: the cap must be positive and finite, got ", cap);
    }

    Terms<Backend> score_terms(const ScoreInputs<Backend>&) const { return {score_rule(SoftCap{cap})}; }
  };
};

}  // namespace attnpos
