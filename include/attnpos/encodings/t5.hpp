#pragma once

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "attnpos/attention/encoding.hpp"

namespace attnpos {

/// A bias for each distance, of which that for 0 is in the row `middle`.
struct OffsetBiasRule {
  double middle;

  static constexpr bool additive = true;
  ATTNPOS_HOST_DEVICE auto score(auto pair, auto bias) const {
    return pair.score + bias(pair.distance + middle);
  }
};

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

  /// Half of a direction's buckets hold one distance each; the others widen geometrically.
  /// `offset` is the query's position minus the key's.
  Index bucket(Index offset, bool causal) const {
    const Index count = causal ? buckets : buckets / 2;
    const Index exact = count / 2;
    require(exact > 0 && max_distance > exact, "T5Bias: ", buckets,
            " buckets are too few, or too many for max_distance ", max_distance);
    const Index side = !causal && offset < 0 ? count : 0;
    const Index distance = std::abs(offset);
    if (distance < exact) return side + distance;
    const auto log_ratio = [exact](Index n) {
      return std::log(static_cast<double>(n) / static_cast<double>(exact));
    };
    // The small addition keeps a distance that lies exactly on a boundary in the upper bucket.
    const double steps =
        log_ratio(distance) / log_ratio(max_distance) * static_cast<double>(count - exact) + 1e-9;
    return side + (std::min)(count - 1, exact + static_cast<Index>(steps));
  }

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
