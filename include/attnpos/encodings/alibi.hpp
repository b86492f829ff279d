#pragma once

#include <bit>
#include <cmath>

#include "attnpos/attention/encoding.hpp"

namespace attnpos {

/// With n the largest power of two up to `heads`: 2^(-8 (h + 1) / n), and for the heads beyond n the
/// slopes that 2n heads would have in between.
inline double alibi_slope(Index head, Index heads) {
  const auto n = static_cast<double>(std::bit_floor(static_cast<std::size_t>(heads)));
  const auto h = static_cast<double>(head);
  return std::exp2(h < n ? -8 * (h + 1) / n : -4 * (2 * (h - n) + 1) / n);
}

template <class Backend>
Tensor<Backend> negative_alibi_slopes(const HookContext<Backend>& in) {
  return in.constant({1, in.attention.heads},
                     [&](Index, Index head) { return -alibi_slope(head, in.attention.heads); });
}

struct AlibiRule {
  static constexpr bool additive = true;
  ATTNPOS_HOST_DEVICE auto score(auto pair, auto negative_slope) const {
    return pair.score + negative_slope * abs(pair.distance);
  }
};

/// score -= slope_h distance (Press, Smith and Lewis 2022). Nothing is learned.
struct ALiBi {
  static constexpr std::string_view name = "alibi";
  static constexpr Hooks hooks = Hooks::score_terms;
  using Rules = std::tuple<RuleOf<AlibiRule, kernel::InputKind::per_head>>;
  static constexpr Positions takes = Positions::real;

  template <class Backend>
  struct Layer {
    Layer(const ALiBi&, const EncodingScope<Backend>&) {}

    Tensor<Backend> bias(const HookContext<Backend>& in, const Tensor<Backend>& distances) const {
      return distances * negative_alibi_slopes(in);
    }

    Terms<Backend> score_terms(const ScoreInputs<Backend>& in) const {
      // A GPU's tiles take a look-up beside any rule, but a second rule only if it was named.
      const bool on_cpu = std::is_same_v<Backend, Cpu<typename Backend::Scalar>>;
      if ((on_cpu || in.has_positions()) && !in.attention.grid)
        return {score_rule(AlibiRule{}, per_head(negative_alibi_slopes(in)))};
      const auto distances = in.distances();
      return {pair_table(distances.table(bias(in, distances.values)), distances.index)};
    }
  };
};

}  // namespace attnpos
