#pragma once

#include <algorithm>

#include "attnpos/attention/encoding.hpp"

namespace attnpos {

/// score += table[bucket(i - j), h] (Raffel et al. 2020). T5 itself also sets the score scale to 1 and
/// shares the table among its layers.
template <class Sharing = PerHead>
struct T5Bias {
  Index buckets = 32;
  Index max_distance = 128;  // 0: fitted to the training length, with at most as many buckets
  bool share_layers = false;

  static constexpr std::string_view name = "t5";
  static constexpr Hooks hooks = Hooks::score_terms;
  static constexpr Positions takes = Positions::whole;
  Settings settings() const {
    return {{"sharing", Sharing::name},
            {"buckets", buckets},
            {"max_distance", max_distance},
            {"share_layers", share_layers}};
  }

  Index bucket(Index offset, bool causal) const { return t5_bucket(offset, causal, buckets, max_distance); }

  template <class Backend>
  struct Layer {
    T5Bias options;
    Parameter<Backend> table;

    Layer(const T5Bias& given, const EncodingScope<Backend>& scope) : options(given) {
      scope.require_sequence();
      options.max_distance = scope.fitted(given.max_distance);
      if (given.max_distance == 0) options.buckets = (std::min)(given.buckets, options.max_distance);
      options.bucket(0, scope.attention.causal);  // checks the sizes
      table =
          scope.model_wide_if(options.share_layers)
              .parameter("table", {options.buckets, Sharing::sets(scope.attention.heads)}, init::constant(0));
    }

    Terms<Backend> score_terms(const ScoreInputs<Backend>& in) const {
      const auto bucket_of = [&](Index offset) { return options.bucket(offset, in.attention.causal); };
      // A GPU's tiles take a look-up beside any rule, but a second rule only if it was named.
      if (!std::is_same_v<Backend, Cpu<typename Backend::Scalar>>)
        return {pair_table(in.use(table), in.index_by_offset(bucket_of))};
      const Index tokens = in.layout.query_rows() + in.layout.most_keys();  // no two places lie farther apart
      const Index farthest =
          in.has_positions() ? options.max_distance : (std::min)(options.max_distance, tokens + 1);
      const Index middle = in.attention.causal ? 0 : farthest;
      Indices buckets;
      for (Index offset = -middle; offset <= farthest; ++offset) buckets.push_back(bucket_of(offset));
      return {score_rule(OffsetBiasRule{static_cast<double>(middle)},
                         head_curve(take_rows(in.use(table), buckets)))};
    }
  };
};

}  // namespace attnpos
