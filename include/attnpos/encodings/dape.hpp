#pragma once

#include "attnpos/encodings/alibi.hpp"

namespace attnpos {

/// DAPE (Zheng et al. 2024): with one pair's content scores s and fixed biases b, over all heads,
/// score += b + leaky_relu([s, b] W1 + b1) W2. `Bias` is ALiBi or a Kerple.
template <class Bias = ALiBi>
struct DAPE {
  Index hidden = 32;

  static constexpr std::string_view name = "dape";
  static constexpr Hooks hooks = Hooks::score_terms;
  static constexpr Positions takes = Positions::real;
  Settings settings() const {
    Settings all{{"hidden", hidden}, {"bias", Bias::name}};
    if constexpr (requires { Bias{}.settings(); }) all.merge(Bias{}.settings());
    return all;
  }

  template <class Backend>
  struct Layer {
    typename Bias::template Layer<Backend> fixed;
    Linear<Backend> hidden, output;

    Layer(const DAPE& options, const EncodingScope<Backend>& scope)
        : fixed({}, scope),
          hidden(scope.child("hidden"),
                 {2 * scope.attention.heads, checked_size("DAPE: hidden", options.hidden)}),
          output(scope.child("output"), {options.hidden, scope.attention.heads, /*bias=*/false}) {
      scope.require_sequence();
    }

    Blocks blocks(const ScoreInputs<Backend>&) const { return {}; }

    Terms<Backend> score_terms(const ScoreInputs<Backend>& in) const {
      const PairList pairs = in.pairs_in_reach();
      const auto sets = fixed.bias(in, abs(in.pair_distances(pairs)));
      const auto b = repeat_columns(sets, in.attention.heads / sets.cols());
      const auto h = hidden(in.tape, join_columns(in.pair_content(), b));
      const auto leaky = 0.99 * output(in.tape, relu(h)) + 0.01 * output(in.tape, h);  // the output is linear
      return {pair_table(b + leaky, pairs.index)};
    }
  };
};

}  // namespace attnpos
