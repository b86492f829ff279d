#pragma once

#include "attnpos/kernel/cuda/tiles/loader.hpp"
#include "attnpos/kernel/cuda/tiles/rule.hpp"

// NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result): a tile is small
namespace attnpos::detail::gpu {

/// The rules from `Slot` on, in their order.
template <class Tiling, int Slot, int FirstPerKey, class... Bounds>
struct RuleChain {
  ATTNPOS_WARP explicit RuleChain(const Block<Tiling>&) {}
  ATTNPOS_WARP void each(const auto&) {}
  template <Loop L>
  ATTNPOS_WARP void run(PairRow<Tiling>&, typename Tiling::Row& scores, const auto& use) {
    use(scores);
  }
};

template <class Tiling, int Slot, int FirstPerKey, class Bound, class... Others>
struct RuleChain<Tiling, Slot, FirstPerKey, Bound, Others...> {
  RuleOnTiles<Tiling, Bound, Slot, FirstPerKey> own;
  RuleChain<Tiling, Slot + 1, FirstPerKey + Bound::template count<InputKind::per_key>, Others...> others;

  ATTNPOS_WARP explicit RuleChain(const Block<Tiling>& block) : own(block), others(block) {}

  ATTNPOS_WARP void each(const auto& visit) {
    visit(own);
    others.each(visit);
  }

  /// Calls `use` on the final scores. Backward, that turns them into their gradient, which then comes back
  /// through the rules.
  template <Loop L>
  ATTNPOS_WARP void run(PairRow<Tiling>& pairs, typename Tiling::Row& scores, const auto& use) {
    typename Tiling::Row before, sums;
    ATTNPOS_UNROLL
    for (int n = 0; n < Tiling::run; ++n) before[n] = scores[n];
    own.template score<L>(pairs, scores, sums);
    others.template run<L>(pairs, scores, use);
    if constexpr (Tiling::backward) own.template send_back<L>(pairs, before, sums, scores);
  }
};

/// From a tile's products to its scores: the scale, the look-ups, the mask and the rules.
template <class Tiling, class... Bounds>
class Scorer {
  using Row = typename Tiling::Row;
  static constexpr int run = Tiling::run;

 public:
  using Products = typename Tiling::Scores[Tiling::products];

  ATTNPOS_WARP Scorer(const Block<Tiling>& block, const Loader<Tiling>& loader)
      : rules(block), block_(block), loader_(loader) {}

  RuleChain<Tiling, 0, 0, Bounds...> rules;

  ATTNPOS_WARP void multiply(Products& products, const KeyTile& tile) const {
    ATTNPOS_UNROLL
    for (int p = 0; p < Tiling::products; ++p)
      products[p].add_dots(loader_.query_tile(p), loader_.key_tile(tile.stage, p));
  }

  /// Whether any of the thread's sums counts in the tile.
  ATTNPOS_WARP bool counts(const KeyTile& tile) {
    bool any = false;
    rules.each([&](const auto& rule) { any = any || rule.counts(tile); });
    return any && block_.warp_has_queries();
  }

  /// This factor goes into the exponential of unscaled scores.
  template <Loop L>
  ATTNPOS_WARP float pending_scale() const {
    return Tiling::defers_scale && L != Loop::edge ? block_.call.scales[0] : 1;
  }

  /// And this one into the scores' gradient, where no term needs that.
  ATTNPOS_WARP static float gradient_scale(const TileCall& call) {
    return Tiling::defers_scale ? call.scales[0] : 1;
  }

  /// Calls `use` on row r's scores. Backward, it leaves the gradients of the products in their place.
  template <Loop L>
  ATTNPOS_WARP void score_row(Products& products, int r, const KeyTile& tile, const auto& use) {
    const TileCall& call = block_.call;
    constexpr int last = Tiling::products - 1;
    PairRow<Tiling> pairs;
    pairs.r = r;
    pairs.tile = tile;
    pairs.first_key = first_key(tile);
    pairs.per_key = loader_.per_key(tile.stage) + run * lane_in_quad();
    // The inner tiles of a sum lie before the queries. Told so, the compiler drops a rule's tests of the
    // offset's sign.
    constexpr bool before = Tiling::sums > 0 && L != Loop::edge;
    const int offset = before ? larger(block_.own(r).place - pairs.first_key, int{run})
                              : block_.own(r).place - pairs.first_key;
    Row scores;
    ATTNPOS_UNROLL
    for (int n = 0; n < run; ++n) {
      scores[n] = pairs.content[n] =
          products[0](r, n) * (Tiling::defers_scale && L != Loop::edge ? 1 : call.scales[0]);
      pairs.second[n] = products[last](r, n) * call.scales[last];
      pairs.distance[n] = pairs.offset[n] =
          before ? static_cast<float>(offset - n) : static_cast<float>(offset) - static_cast<float>(n);
      pairs.content_gradient[n] = pairs.second_gradient[n] = -0.0F;
    }
    if constexpr (Tiling::general) add_lookups_and_positions<L>(pairs, scores);
    if constexpr (L == Loop::edge) {
      const unsigned seen = visible<L>(pairs);
      ATTNPOS_UNROLL
      for (int n = 0; n < run; ++n) scores[n] = (seen >> n & 1) != 0 ? scores[n] : hidden_score<float>;
    }
    rules.template run<L>(pairs, scores, use);
    if constexpr (Tiling::backward) {
      if constexpr (Tiling::general)
        for_each_entry<L>(pairs, true, [&](int n, float* entry) { atomic_add(entry, scores[n]); });
      ATTNPOS_UNROLL
      for (int n = 0; n < run; ++n) {
        products[last](r, n) = pairs.second_gradient[n] * call.scales[last];
        products[0](r, n) =
            (scores[n] + pairs.content_gradient[n]) * (Tiling::defers_scale ? 1 : call.scales[0]);
      }
    }
  }

  /// Runs the rule on a score of 0 beyond row r's saturation, and gives its bias for the far keys. Backward,
  /// it sends the gradient of that to the rule's inputs.
  ATTNPOS_WARP float far_bias(int r, float gradient = 0) {
    PairRow<Tiling> pairs = {};
    pairs.r = r;
    Row scores = {};
    float bias = 0;
    rules.template run<Loop::saturated>(pairs, scores, [&](Row& row) {
      bias = row[0];
      ATTNPOS_UNROLL
      for (int n = 0; n < run; ++n) row[n] = n == 0 && lane_in_quad() == 0 ? gradient : 0;
    });
    return bias;
  }

  /// Calls `loop(RunTag)` with the loop that serves a stretch.
  ATTNPOS_WARP static void choose_run(const Stretch& stretch, const auto& loop) {
    if constexpr (Tiling::has_one_loop) {
      loop(RunTag<Run::any>());
    } else if (stretch.masked) {
      loop(RunTag<Run::masked>());
    } else {
      loop(RunTag<Run::inner>());
    }
  }

  /// Calls `add(LoopTag)` with the least work that serves this warp in the tile. It may differ between the
  /// warps, so `add` must not wait for the block.
  template <Run Kind>
  ATTNPOS_WARP void choose_loop(const KeyTile& tile, bool masked, const auto& add) {
    if constexpr (Tiling::sums > 0 && Kind != Run::masked) {
      if (!masked && !any_lane(counts(tile))) return add(LoopTag<Loop::saturated>());
    }
    add(LoopTag < Kind == Run::inner ? Loop::counting : Loop::edge > ());
  }

  /// What dropout multiplies each of row r's weights by.
  ATTNPOS_WARP void dropout_factors(Row& factors, int r, const KeyTile& tile) const {
    const DropoutMask<float>& mask = block_.call.dropout;
    ATTNPOS_UNROLL
    for (float& factor : factors) factor = 1;
    if (!Tiling::general || !mask) return;
    const std::uint32_t own =
        mask.hash(mask.row_keys[block_.queries.number + block_.own(r).row], block_.head);
    ATTNPOS_UNROLL
    for (int n = 0; n < run; ++n) factors[n] = mask.factor(own, first_key(tile) + n);
  }

  /// The first of the thread's.
  ATTNPOS_WARP static int first_key(const KeyTile& tile) { return tile.first_key + run * lane_in_quad(); }

  /// exp(scale score - row_max) / 2^bits
  ATTNPOS_WARP static float weight(float score, float scale, float row_max, float bits = 0) {
    if (!Tiling::softmax) return quick_exp2(score * log2_of_e - bits);
    if (Tiling::exact) return quick_exp2((score - row_max) * log2_of_e - bits);
    return quick_exp2(score * (scale * log2_of_e) - (row_max * log2_of_e + bits));
  }

 private:
  /// Bit n is set if the query sees the thread's key n.
  template <Loop L>
  ATTNPOS_WARP unsigned visible(const PairRow<Tiling>& pairs) const {
    if (L != Loop::edge) return ~0U;
    const Range seen = block_.visible(block_.own(pairs.r), pairs.tile);
    const auto bits_before = [&](Index key) {
      return (1U << clamped(static_cast<int>(key) - pairs.first_key, 0, int{run})) - 1;
    };
    return bits_before(seen.end) & ~bits_before(seen.begin);
  }

  template <Loop L>
  ATTNPOS_WARP void add_lookups_and_positions(PairRow<Tiling>& pairs, Row& scores) const {
    const TileCall& call = block_.call;
    for_each_entry<L>(pairs, false, [&](int n, const float* entry) { scores[n] += *entry; });
    if (Tiling::rules == 0 || call.key_positions[0] == nullptr) return;
    const Index query = block_.queries.number + block_.own(pairs.r).row;
    ATTNPOS_UNROLL
    for (int n = 0; n < run; ++n) {
      const Index key = block_.keys.number + smaller(pairs.first_key + n, block_.seen_end - 1);
      pairs.distance[n] = (call.query_positions[0][query] - call.key_positions[0][key]) +
                          (call.query_positions[1][query] - call.key_positions[1][key]);
    }
  }

  /// Calls `visit(n, entry)` for each look-up and visible pair, in the table or in its gradient.
  template <Loop L>
  ATTNPOS_WARP void for_each_entry(const PairRow<Tiling>& pairs, bool gradient, const auto& visit) const {
    const TileQuery query = block_.own(pairs.r);
    ATTNPOS_NO_UNROLL
    for (int number = 0; number < block_.call.lookup_count; ++number) {
      const Lookup& lookup = block_.call.lookups[number];
      const Strided& table = gradient ? lookup.table.gradient : lookup.table.value;
      const unsigned seen = table.data == nullptr || (gradient && query.spare) ? 0 : visible<L>(pairs);
      const Index own_code = lookup.of_queries[block_.queries.number + query.row];
      const Index* const key_codes =
          lookup.of_keys + (lookup.by_token ? block_.keys.number : 0) + pairs.first_key;
      const Index step = lookup.by_key ? table.token : 0;
      float* start = lookup.by_key
                         ? table.start<float>(block_.keys, block_.head) + pairs.first_key * step
                         : table.start<float>(block_.queries, block_.head) + Index{query.row} * table.token;
      ATTNPOS_UNROLL
      for (int n = 0; n < run; ++n, start += step) {
        if ((seen >> n & 1) == 0) continue;
        const Index code = own_code - key_codes[n];
        visit(n, start + (lookup.rows != nullptr ? lookup.rows[code] : code));
      }
    }
  }

  const Block<Tiling>& block_;
  const Loader<Tiling>& loader_;
};

}  // namespace attnpos::detail::gpu
// NOLINTEND(bugprone-implicit-widening-of-multiplication-result)
