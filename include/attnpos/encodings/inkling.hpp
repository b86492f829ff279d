#pragma once

#include <cmath>

#include "attnpos/attention/encoding.hpp"

namespace attnpos {

/// Inkling, as transformers has it: score += r_i . table[i - j] within `extent`, with r a narrow projection
/// of the layer's input. Keys and values gain a causal convolution of each channel, and queries and keys are
/// then RMS-normalised. That model also sets the score scale to 1 / head_size.
struct Inkling {
  Index extent = 1024;  // 0: fitted to the training length
  Index rank = 16;      // of r, in each head
  Index taps = 4;

  static constexpr std::string_view name = "inkling";
  static constexpr Hooks hooks =
      Hooks::token_features | Hooks::encode_heads | Hooks::encode_values | Hooks::score_terms;
  using Rules = std::tuple<RuleOf<InklingRule, kernel::InputKind::query_curve>>;
  Settings settings() const { return {{"extent", extent}, {"rank", rank}, {"taps", taps}}; }

  template <class Backend>
  struct Layer {
    Linear<Backend> reader;
    RMSNorm<Backend> query_norm, key_norm;
    Parameter<Backend> table, key_taps, value_taps;

    Layer(const Inkling& o, const EncodingScope<Backend>& scope)
        : reader(scope.child("reader"),
                 {scope.attention.width, scope.attention.heads * checked_size("Inkling: the rank", o.rank),
                  false}),
          query_norm(scope.child("query_norm"), scope.attention.head_size, scope.attention.norm_epsilon),
          key_norm(scope.child("key_norm"), scope.attention.head_size, scope.attention.norm_epsilon),
          table(scope.parameter("table",
                                {checked_size("Inkling: the extent", scope.fitted(o.extent)), o.rank},
                                init::normal(0.02))) {
      scope.require_causal();
      const Shape shape{checked_size("Inkling: the number of taps", o.taps),
                        scope.attention.kv_heads * scope.attention.head_size};
      key_taps = scope.parameter("key_taps", shape, init::uniform(1 / std::sqrt(o.taps)));
      value_taps = scope.parameter("value_taps", shape, init::uniform(1 / std::sqrt(o.taps)));
    }

    /// Row n of the taps multiplies the token n places back.
    static Tensor<Backend> convolved(const Tensor<Backend>& x, const Tokens<Backend>& tokens,
                                     const Parameter<Backend>& taps) {
      auto y = x;
      for (Index n = 0; n < taps.shape().rows; ++n)
        y = y + (n == 0 ? x : tokens.earlier(x, n)) * slice(tokens.use(taps), n, 0, {1, x.cols()});
      return y;
    }

    Tensor<Backend> token_features(const Tensor<Backend>& x, const Tokens<Backend>& tokens) const {
      return reader(tokens.tape, x);
    }
    Tensor<Backend> encode_heads(const Tensor<Backend>& x, const Tokens<Backend>& tokens) const {
      return tokens.role == Role::queries ? query_norm(tokens.tape, x)
                                          : key_norm(tokens.tape, convolved(x, tokens, key_taps));
    }
    Tensor<Backend> encode_values(const Tensor<Backend>& x, const Tokens<Backend>& tokens) const {
      return convolved(x, tokens, value_taps);
    }
    Terms<Backend> score_terms(const ScoreInputs<Backend>& in) const {
      return {score_rule(InklingRule{static_cast<double>(table.shape().rows)},
                         query_curve(in.query_features(), in.use(table), 1))};
    }
  };
};

}  // namespace attnpos
