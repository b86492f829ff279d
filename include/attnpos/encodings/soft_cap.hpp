#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include "attnpos/attention/encoding.hpp"

namespace attnpos {

/// score = cap tanh(score / cap), as in Gemma 2.
struct SoftCap {
  double cap = 50;

  static constexpr std::string_view name = "soft_cap";
  static constexpr Hooks hooks = Hooks::score_terms;
  using Rules = std::tuple<RuleOf<SoftCapRule>>;
  static constexpr Positions takes = Positions::unused;
  Settings settings() const { return {{"cap", cap}}; }

  template <class Backend>
  struct Layer {
    double cap;

    Layer(const SoftCap& options, const EncodingScope<Backend>&) : cap(options.cap) {
      require(cap > 0 && is_finite(cap), "SoftCap: the cap must be positive and finite, got ", cap);
      // Both it and its inverse must be ordinary numbers. Beyond these bounds it would change no weight.
      const double most = std::sqrt((std::numeric_limits<typename Backend::Scalar>::max)());
      cap = std::clamp(cap, 1 / most, most);
    }

    Terms<Backend> score_terms(const ScoreInputs<Backend>&) const { return {score_rule(SoftCapRule{cap})}; }
  };
};

}  // namespace attnpos
