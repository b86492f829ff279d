#pragma once

#include "attnpos/attention/encoding.hpp"

namespace attnpos {

/// Scalable softmax (Nakanishi 2025): q_i is multiplied by c ln n, where it sees n keys and c is learned per
/// head.
struct ScalableSoftmax {
  double start = 0.2;  // of c: the factor is about 1 at 150 keys

  static constexpr std::string_view name = "scalable_softmax";
  static constexpr Hooks hooks = Hooks::score_terms;
  static constexpr Positions takes = Positions::unused;

  template <class Backend>
  struct Layer {
    Parameter<Backend> c;

    Layer(const ScalableSoftmax& options, const EncodingScope<Backend>& scope)
        : c(scope.parameter("c", {1, scope.attention.heads}, init::constant(options.start))) {}

    Terms<Backend> score_terms(const ScoreInputs<Backend>& in) const {
      const auto by_channel = repeat_columns(in.use(c), in.encoded_queries.cols() / in.attention.heads);
      return {content_factors(log(maximum(in.column(in.keys_seen()), 1)) * by_channel)};
    }
  };
};

}  // namespace attnpos
