#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>

#include "attnpos/attention/encoding.hpp"

namespace attnpos {

/// DeBERTa (He et al. 2021): score = scale (q_i . k_j + q_i . K[n] + k_j . Q[n]) / sqrt(3), with n a bucket
/// of i - j.
struct DeBERTa {
  Index buckets = 256;  // B, on each side
  Index max_distance = 512;
  bool divide_by_root_three = true;  // turn it off if `score_scale` holds that factor

  static constexpr std::string_view name = "deberta";
  static constexpr Hooks hooks = Hooks::score_terms | Hooks::encode_heads;
  static constexpr Positions takes = Positions::whole;
  Settings settings() const {
    return {
        {"buckets", buckets}, {"max_distance", max_distance}, {"divide_by_root_three", divide_by_root_three}};
  }

  /// Offsets up to B / 2 have a row each, and the rows beyond widen geometrically.
  Index row(Index offset) const {
    const Index exact = buckets / 2;
    const auto log_ratio = [exact](Index n) {
      return std::log(static_cast<double>(n) / static_cast<double>(exact));
    };
    Index bucket = std::abs(offset);
    // The small subtraction keeps a distance that lies exactly on a boundary in the lower bucket.
    if (bucket > exact)
      bucket = exact +
               static_cast<Index>(std::ceil(
                   log_ratio(bucket) / log_ratio(max_distance - 1) * static_cast<double>(exact - 1) - 1e-9));
    return std::clamp<Index>(buckets + (offset < 0 ? -bucket : bucket), 0, 2 * buckets - 1);
  }

  template <class Backend>
  struct Layer;
};

template <class Backend>
struct DeBERTa::Layer {
  DeBERTa options;
  double factor;
  Parameter<Backend> for_queries, for_keys;  // K and Q

  Layer(const DeBERTa& given, const EncodingScope<Backend>& scope)
      : options(given), factor(given.divide_by_root_three ? std::numbers::inv_sqrt3 : 1) {
    scope.require_sequence();
    require(checked_size("DeBERTa: buckets", options.buckets, 2) / 2 < options.max_distance - 1,
            "DeBERTa: ", options.buckets, " buckets are too many for max_distance ", options.max_distance);
    const AttentionOptions& a = scope.attention;
    const Shape shape{2 * options.buckets, a.heads * a.head_size};
    for_queries = scope.parameter("key_table", shape, init::normal(std::pow(a.head_size, -0.5)));
    for_keys = scope.parameter("query_table", shape, init::normal(std::pow(a.head_size, -0.5)));
  }

  Tensor<Backend> encode_heads(const Tensor<Backend>& x, const Tokens<Backend>& tokens) const {
    return tokens.role == Role::queries ? x * factor : x;
  }

  Terms<Backend> score_terms(const ScoreInputs<Backend>& in) const {
    const PairIndex n = in.index_by_offset([&](Index offset) { return options.row(offset); });
    return {query_table(in.queries, in.use(for_queries), n, factor * in.scale),
            key_table(in.plain_keys(), in.use(for_keys), n, factor * in.scale)};
  }
};

}  // namespace attnpos
