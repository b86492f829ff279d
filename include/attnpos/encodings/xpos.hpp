#pragma once

#include <algorithm>
#include <vector>
#include "attnpos/encodings/rope.hpp"

namespace attnpos {

/// xPos (Sun et al. 2022): RoPE, and pair c of the score times z_c^((i - j) / scale_base), z_c = (2c / d +
/// 0.4) / 1.4.
struct XPos {
  double base = 10000;
  double scale_base = 512;

  static constexpr std::string_view name = "xpos";
  static constexpr Hooks hooks = Hooks::encode_heads | Hooks::score_terms;
  static constexpr Positions takes = Positions::real;
  Settings settings() const {
    return {{"base", base}, {"scale_base", scale_base}, {"pairing", "interleaved"}};
  }

  template <class Backend>
  struct Layer : RoPE<>::Layer<Backend> {
    double scale_base;

    Layer(const XPos& options, const EncodingScope<Backend>& scope)
        : RoPE<>::Layer<Backend>({options.base}, scope), scale_base(options.scale_base) {
      scope.require_causal();
      require(scale_base > 0, "XPos: scale_base must be positive, got ", scale_base);
    }

    /// The power splits into z^(i - o) and z^(o - j). With o a query of the block, neither passes e^20.
    Blocks blocks(const ScoreInputs<Backend>&) const { return {Blocks::unlimited, 16 * scale_base}; }

    Terms<Backend> score_terms(const ScoreInputs<Backend>& in) const {
      std::vector<double> i = in.query_positions();
      std::vector<double> j = in.key_positions();
      const Layout& layout = in.layout;
      if (in.has_positions()) require_bounded(in, i, j);
      for (Index s = 0; s < layout.sequences(); ++s) {
        const double origin = layout.query_count(s) > 0 ? i[layout.query_offsets()[s]] : 0;
        for (Index n = layout.query_offsets()[s]; n < layout.query_offsets()[s + 1]; ++n) i[n] -= origin;
        // Keys that lie further ahead are masked, and only must stay finite.
        for (Index n = layout.key_offsets()[s]; n < layout.key_offsets()[s + 1]; ++n)
          j[n] = (std::max)(origin - j[n], -32 * scale_base);
      }
      const Index d = in.attention.head_size;
      const auto log_z = in.constant({1, d}, [&](Index, Index c) {
        return std::log((static_cast<double>(c - c % 2) / static_cast<double>(d) + 0.4) / 1.4) / scale_base;
      });
      return {content_factors(exp(in.column(i) * log_z), exp(in.column(j) * log_z))};
    }

    /// z < 1, so a key whose position lies ahead of its query's is magnified, at last beyond any number.
    void require_bounded(const ScoreInputs<Backend>& in, const std::vector<double>& i,
                         const std::vector<double>& j) const {
      const Layout& layout = in.layout;
      const Indices counts = in.keys_seen();
      for (Index s = 0; s < layout.sequences(); ++s) {
        const auto keys = j.begin() + layout.key_offsets()[s];
        const bool sorted = std::is_sorted(keys, keys + layout.key_count(s));
        for (Index n = layout.query_offsets()[s]; n < layout.query_offsets()[s + 1]; ++n) {
          if (counts[n] == 0) continue;
          const auto end = keys + (std::min)(layout.query_positions()[n] + 1, layout.key_count(s));
          const double latest = *std::max_element(end - (sorted ? 1 : counts[n]), end);
          require(latest - i[n] <= 16 * scale_base, "xpos: a query at position ", i[n], " sees a key at ",
                  latest, ", but positions may fall back by at most 16 scale_base, which is ",
                  16 * scale_base);
        }
      }
    }
  };
};

}  // namespace attnpos
