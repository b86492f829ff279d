#pragma once

#include <optional>
#include <type_traits>

#include "attnpos/attention/encoding.hpp"

namespace attnpos {

/// Gates read the content scores q . k.
struct KeyGates {
  static constexpr std::string_view name = "keys";
};
/// Gates read q . k', with k' a projection of the layer's input of their own.
struct SeparateKeyGates {
  static constexpr std::string_view name = "separate_keys";
};
/// Gates read q . v.
struct ValueGates {
  static constexpr std::string_view name = "values";
};

/// The part of a counting encoding's layer that supplies the gates' keys.
template <class GateSource, class Backend>
struct GateKeys {
  static constexpr bool separate = std::is_same_v<GateSource, SeparateKeyGates>;
  static_assert(separate || std::is_same_v<GateSource, KeyGates> || std::is_same_v<GateSource, ValueGates>,
                "attnpos: gates are KeyGates, SeparateKeyGates or ValueGates");

  std::optional<Linear<Backend>> projection;

  explicit GateKeys(const EncodingScope<Backend>& scope) {
    const AttentionOptions& a = scope.attention;
    if (separate)
      projection.emplace(scope.child("gate_key"), LinearOptions{a.width, a.kv_heads * a.head_size, a.bias});
  }

  Tensor<Backend> token_features(const Tensor<Backend>& x,
                                 const Tokens<Backend>& tokens) const requires separate {
    return projection ? (*projection)(tokens.tape, x) : x;
  }

  static Tensor<Backend> gate_keys(const ScoreInputs<Backend>& in) {
    return std::is_same_v<GateSource, ValueGates> ? in.values : in.features;
  }
};

/// A counting rule with its first input, and the gates' scores if they have keys of their own.
template <class Rule, kernel::InputKind First, class GateSource>
using CountingRule = std::conditional_t<std::is_same_v<GateSource, KeyGates>, RuleOf<Rule, First>,
                                        RuleOf<Rule, First, kernel::InputKind::pair_product>>;

template <class GateSource>
inline constexpr Hooks counting_hooks =
    std::is_same_v<GateSource, SeparateKeyGates> ? Hooks::score_terms | Hooks::token_features
                                                 : Hooks::score_terms;

}  // namespace attnpos
