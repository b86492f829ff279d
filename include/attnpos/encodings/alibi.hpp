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

/// score -= slope_h distance (Press, Smith and Lewis 2022). Nothing is learned.
struct ALiBi {
  static constexpr std::string_view name = "alibi";
  static constexpr Hooks hooks = Hooks::score_terms;

  template <class Backend>
  struct Layer {
    Layer(const ALiBi&, const EncodingScope<Backend>&) {}

    Terms<Backend> score_terms(const ScoreInputs<Backend>& in) const {
      const auto distances = in.distances();
      return {pair_table(distances.table(distances.values * negative_alibi_slopes(in)), distances.index)};
    }
  };
};

}  // namespace attnpos
