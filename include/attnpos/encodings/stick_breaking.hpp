#pragma once

#include "attnpos/attention/encoding.hpp"

namespace attnpos {

/// Stick-breaking attention (Tan et al. 2024): from near to far, each key takes sigmoid(score) of what is
/// left.
struct StickBreaking {
  bool remainder = false;  // what is left at the end goes to the query's own value

  static constexpr std::string_view name = "stick_breaking";
  static constexpr Hooks hooks = Hooks::score_terms;
  using Rules = std::tuple<RuleOf<StickBreakingRule>>;
  static constexpr Positions takes = Positions::unused;
  Settings settings() const { return {{"remainder", remainder}}; }

  template <class Backend>
  struct Layer {
    bool remainder;

    Layer(const StickBreaking& options, const EncodingScope<Backend>& scope) : remainder(options.remainder) {
      scope.require_causal();
    }

    Terms<Backend> score_terms(const ScoreInputs<Backend>& in) const {
      if (!remainder) return {score_rule(StickBreakingRule{})};
      const AttentionOptions& a = in.attention;
      return {score_rule(StickBreakingRule{}),
              leftover_weight(repeat_columns(in.at_queries(in.values), a.heads / a.kv_heads, a.head_size))};
    }
  };
};

}  // namespace attnpos
