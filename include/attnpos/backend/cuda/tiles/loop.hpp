#pragma once

#include "attnpos/backend/cuda/tiles/scorer.hpp"

// FlashAttention's loop over tiles of keys, with a rule inside it. Scores stay in registers. Factors are
// rounded to bfloat16 on their way into shared memory, so the inputs and a cache are read in place.
namespace attnpos::detail::gpu {

/// What the forward and the backward pass share: a block's queries, and the keys of one tile.
template <class Bound, int Size>
struct BlockTiles {
  using QueryScorer = Scorer<Bound>;
  static constexpr int products = QueryScorer::products;
  static constexpr int tiles = 2 * products + 1;

  const TileCall& call;
  const QueryBlock& block;
  int head;
  BFloat16* shared;

  ATTNPOS_WARP SharedTile<Size> tile(int n) const { return {shared + n * SharedTile<Size>::size}; }
  ATTNPOS_WARP SharedTile<Size> queries(int product) const { return tile(product); }
  ATTNPOS_WARP SharedTile<Size> keys(int product) const { return tile(products + product); }
  ATTNPOS_WARP SharedTile<Size> values() const { return tile(2 * products); }

  ATTNPOS_WARP void load_by_query(SharedTile<Size> to, const HeadTable& from) const {
    for_each_eight<Size>([&](int row, int channel) {
      EightChannels(from, block.rows, row, head, channel).store(to.at(row, channel));
    });
  }

  ATTNPOS_WARP void load_queries() const {
    ATTNPOS_NO_UNROLL
    for (int p = 0; p < products; ++p) load_by_query(queries(p), call.queries[p].table);
  }

  /// Between two barriers, so that no warp still reads the tile before, and none reads this one too early.
  ATTNPOS_WARP void load_keys(int first_key) const {
    sync_block();
    for_each_eight<Size>([&](int row, int channel) {
      const int place = first_key + key_at(row);
      EightChannels key(call.keys[0].table, block.keys, place, head, channel);
      EightChannels value(call.values.table, block.keys, place, head, channel);
      // A weight of 0 would not hide a value that is not finite. So it spoils its key, which a mask does
      // hide.
      ATTNPOS_UNROLL
      for (int n = 0; n < 8; ++n) {
        const float zero_or_nan = 0 * value.x[n];
        key.x[n] += zero_or_nan;
        value.x[n] = zero_or_nan == 0 ? value.x[n] : 0;
      }
      key.store(keys(0).at(row, channel));
      value.store(values().at(row, channel));
      if (products > 1)
        EightChannels(call.keys[1].table, block.keys, place, head, channel).store(keys(1).at(row, channel));
    });
    sync_block();
  }

  /// With a running sum, the keys after the queries are a second side.
  ATTNPOS_WARP int sides() const { return QueryScorer::has_step && !call.mask.causal ? 2 : 1; }

  /// The tiles of one side, from near to far.
  struct Side {
    int nearest_key, outward, count;
    ATTNPOS_WARP int first_key(int n) const { return nearest_key + n * outward; }
  };

  ATTNPOS_WARP Side side(int number) const {
    Range seen = block.seen;
    if (number == 0 && QueryScorer::has_step) seen.end = smaller(seen.end, block.places.end);
    if (number == 1) seen.begin = larger(seen.begin, block.places.begin + 1);
    if (seen.size() <= 0) return {0, 0, 0};
    const auto first = static_cast<int>(seen.begin / tile_rows);
    const auto last = static_cast<int>((seen.end - 1) / tile_rows);
    return {(number == 0 ? last : first) * tile_rows, number == 0 ? -tile_rows : tile_rows, last - first + 1};
  }

  /// Of the content, and of the rule's second product if it has one.
  struct Products {
    Scores each[products];

    ATTNPOS_WARP void read(const TileCall& call, int r, Row& content, Row& second) {
      ATTNPOS_UNROLL
      for (int n = 0; n < Scores::per_row; ++n) {
        content[n] = call.queries[0].scale * each[0](r, n);
        second[n] = products > 1 ? call.queries[1].scale * each[products - 1](r, n) : 0;
      }
    }
  };

  ATTNPOS_WARP void multiply(Products& into) const {
    ATTNPOS_UNROLL
    for (int p = 0; p < products; ++p) into.each[p] = dots(queries(p), keys(p));
  }

  /// What dropout multiplies the weights of a query by, as a function of the key.
  ATTNPOS_WARP auto dropout_of(Index row) const {
    const DropoutMask<Cuda<float>>& mask = call.dropout;
    const std::uint32_t own = mask.row_keys ? DropoutMask<Cuda<float>>::hash(mask.row_keys[row], head) : 0;
    return [&mask, own](int key) { return mask.row_keys ? mask.factor(own, key) : 1.0F; };
  }

  ATTNPOS_WARP Index query_number(Index row) const { return row * call.heads + head; }
};

/// exp(score - offset), as the other kernels limit it.
ATTNPOS_WARP float weight_of(float score, float offset) {
  return flushed_exp(QuickLane(smaller(score - offset, float{largest_exponent<float>}))).value;
}

template <class Bound, int Size>
struct ForwardTiles {
  using Tiles = BlockTiles<Bound, Size>;
  using QueryScorer = Scorer<Bound>;
  static constexpr int shared_bytes = Tiles::tiles * SharedTile<Size>::size * sizeof(BFloat16);

  Bound bound;
  TileCall call;

  /// The softmax so far, of one of the thread's two queries.
  struct Softmax {
    float peak = QueryScorer::softmax ? hidden_score<float> / 2 : 0;  // so that hidden pairs alone give zeros
    float total = 0;                                                  // of this thread's keys

    /// Turns scores into weights, and gives the factor on all that came before.
    ATTNPOS_WARP float take(Row& scores) {
      const float earlier = peak;
      if (QueryScorer::softmax) {
        ATTNPOS_UNROLL
        for (const float score : scores) peak = fmaxf(peak, score);
        peak = row_peak(peak);
      }
      const float fade = weight_of(earlier, peak);
      total *= fade;
      ATTNPOS_UNROLL
      for (float& score : scores) total += score = weight_of(score, peak);
      return fade;
    }
  };

  ATTNPOS_WARP void operator()(Index number, BFloat16* shared) const {
    const Tiles tiles{call, call.blocks[number / call.heads], static_cast<int>(number % call.heads), shared};
    QueryScorer scorers[2] = {{bound.rule, call, tiles.block, tiles.head, own_row(0)},
                              {bound.rule, call, tiles.block, tiles.head, own_row(1)}};
    Softmax softmax[2];
    Sums<Size> output;
    tiles.load_queries();
    ATTNPOS_NO_UNROLL
    for (int side = 0; side < tiles.sides(); ++side) {
      const auto order = tiles.side(side);
      ATTNPOS_UNROLL
      for (QueryScorer& scorer : scorers) scorer.begin_side(side, 0);
      int counted = 0;
      ATTNPOS_NO_UNROLL
      for (int n = 0; n < order.count; ++n) {
        const int first_key = order.first_key(n);
        tiles.load_keys(first_key);
        if (!any_lane(scorers[0].sees_any(first_key) || scorers[1].sees_any(first_key))) continue;
        const bool stepping =
            QueryScorer::has_step && any_lane(scorers[0].counting() || scorers[1].counting());
        if (stepping) counted = n + 1;
        add_tile(tiles, scorers, softmax, output, first_key + 16 * quarter(), stepping);
      }
      ATTNPOS_UNROLL
      for (const QueryScorer& scorer : scorers) {
        if (call.saved == nullptr || scorer.spare() || quarter() > 0) continue;
        SavedQuery& saved = call.saved[tiles.query_number(scorer.row())];
        saved.sums[side] = scorer.sum();
        saved.counted[side] = counted;
      }
    }
    ATTNPOS_UNROLL
    for (int r = 0; r < 2; ++r) finish(tiles, scorers[r], softmax[r], output, r);
  }

 private:
  ATTNPOS_WARP void add_tile(const Tiles& tiles, QueryScorer (&scorers)[2], Softmax (&softmax)[2],
                             Sums<Size>& output, int key, bool stepping) const {
    typename Tiles::Products products;
    tiles.multiply(products);
    Scores& weights = products.each[0];
    ATTNPOS_UNROLL
    for (int r = 0; r < 2; ++r) {
      Row content, second, scores;
      products.read(call, r, content, second);
      scorers[r].forward(scores, content, second, key, stepping);
      const float fade = softmax[r].take(scores);
      ATTNPOS_UNROLL
      for (int n = 0; n < Sums<Size>::per_row; ++n) output(r, n) *= fade;
      if (call.dropout.row_keys) {
        const auto kept = tiles.dropout_of(scorers[r].row());
        ATTNPOS_UNROLL
        for (int n = 0; n < Scores::per_row; ++n) scores[n] *= kept(key + n);
      }
      ATTNPOS_UNROLL
      for (int n = 0; n < Scores::per_row; ++n) weights(r, n) = scores[n];
    }
    // A query's score gradients add up to zero only as exactly as its output is known. The gradient of a
    // table or a rule would magnify what is left, so those get the weights' second 8 bits too.
    const bool plain = std::is_same_v<Bound, PlainBound> && call.lookup_count == 0;
    ATTNPOS_NO_UNROLL
    for (int part = QueryScorer::softmax && !plain ? 2 : 1; part > 0; --part) {
      mix(output, weights, tiles.values());
      if (part > 1) keep_remainders(weights);
    }
  }

  ATTNPOS_WARP void finish(const Tiles& tiles, const QueryScorer& scorer, const Softmax& softmax,
                           Sums<Size>& output, int r) const {
    const float sum = row_total(softmax.total);
    const float total = !QueryScorer::softmax || sum == 0 ? 1 : sum;
    if (scorer.spare()) return;
    const HeadTable& to = call.output.table;
    const Index query = tiles.query_number(scorer.row());
    const float inverse = (QuickLane(1) / total).value;
    ATTNPOS_UNROLL
    for (int n = 0; n < Sums<Size>::per_row; ++n) {
      if (own_column(n) >= to.size) continue;
      to.gradient[to.at(scorer.row(), tiles.head) + own_column(n)] = output(r, n) * inverse;
      if (call.saved != nullptr) call.saved_output[query * to.size + own_column(n)] = output(r, n) * inverse;
    }
    if (call.saved != nullptr && quarter() == 0) call.saved[query].log_total = softmax.peak + logf(total);
  }
};

/// Tiles go from far to near, since a step's gradient sums over the farther keys.
template <class Bound, int Size>
struct BackwardTiles {
  using Tiles = BlockTiles<Bound, Size>;
  using QueryScorer = Scorer<Bound>;
  static constexpr int products = Tiles::products;
  // Also the output's gradient; then the weights, and each product's gradient.
  static constexpr int first_scores = (Tiles::tiles + 1) * SharedTile<Size>::size;
  static constexpr int shared_bytes =
      (first_scores + (1 + products) * SharedTile<tile_rows>::size) * sizeof(BFloat16);

  Bound bound;
  TileCall call;

  struct Statistics {
    float log_total;
    float mean;  // of the weights' gradients, which is output . its gradient
  };

  ATTNPOS_WARP void operator()(Index number, BFloat16* shared) const {
    const Tiles tiles{call, call.blocks[number / call.heads], static_cast<int>(number % call.heads), shared};
    QueryScorer scorers[2] = {{bound.rule, call, tiles.block, tiles.head, own_row(0)},
                              {bound.rule, call, tiles.block, tiles.head, own_row(1)}};
    const Statistics statistics[2] = {statistics_of(tiles, scorers[0]), statistics_of(tiles, scorers[1])};
    Sums<Size> of_queries[products];
    tiles.load_queries();
    tiles.load_by_query(output_gradient(tiles), call.output.table);
    ATTNPOS_NO_UNROLL
    for (int side = 0; side < tiles.sides(); ++side) {
      const auto order = tiles.side(side);
      ATTNPOS_UNROLL
      for (QueryScorer& scorer : scorers)
        scorer.begin_side(side, call.saved[tiles.query_number(scorer.row())].sums[side]);
      const Index warps_row = smaller(tiles.block.rows.begin + first_row_of_warp(), tiles.block.rows.end - 1);
      const int counted = call.saved[tiles.query_number(warps_row)].counted[side];
      ATTNPOS_NO_UNROLL
      for (int n = order.count - 1; n >= 0; --n) {
        const int first_key = order.first_key(n);
        tiles.load_keys(first_key);
        typename Tiles::Products gradients;
        Scores weights;
        if (any_lane(scorers[0].sees_any(first_key) || scorers[1].sees_any(first_key))) {
          score_tile(tiles, scorers, statistics, gradients, weights, first_key + 16 * quarter(), n < counted);
          ATTNPOS_UNROLL
          for (int p = 0; p < products; ++p) mix(of_queries[p], gradients.each[p], tiles.keys(p));
        }
        store(by_pair(tiles, 0), weights);
        ATTNPOS_UNROLL
        for (int p = 0; p < products; ++p) store(by_pair(tiles, 1 + p), gradients.each[p]);
        sync_block();
        send_to_keys(tiles, first_key);
      }
    }
    ATTNPOS_UNROLL
    for (int r = 0; r < 2; ++r) {
      scorers[r].finish_backward();
      if (scorers[r].spare()) continue;
      ATTNPOS_UNROLL
      for (int p = 0; p < products; ++p)
        add_row(call.queries[p].table, scorers[r].row(), tiles.head, of_queries[p], r, call.queries[p].scale);
    }
  }

 private:
  ATTNPOS_WARP static SharedTile<Size> output_gradient(const Tiles& tiles) {
    return tiles.tile(Tiles::tiles);
  }
  ATTNPOS_WARP static SharedTile<tile_rows> by_pair(const Tiles& tiles, int n) {
    return {tiles.shared + first_scores + n * SharedTile<tile_rows>::size};
  }

  ATTNPOS_WARP Statistics statistics_of(const Tiles& tiles, const QueryScorer& scorer) const {
    const HeadTable& gradient = call.output.table;
    const Index query = tiles.query_number(scorer.row());
    float dot = 0;
    // Rounded as in the tile, so that a query's score gradients add up to zero.
    for (int c = quarter(); QueryScorer::softmax && c < gradient.size; c += 4)
      dot += call.saved_output[query * gradient.size + c] *
             widen(narrow(gradient.values[gradient.at(scorer.row(), tiles.head) + c], 0), 0);
    return {call.saved[query].log_total, row_total(dot)};
  }

  /// Gives the weights after dropout, and the gradients of the products.
  ATTNPOS_WARP void score_tile(const Tiles& tiles, QueryScorer (&scorers)[2],
                               const Statistics (&statistics)[2], typename Tiles::Products& gradients,
                               Scores& weights, int key, bool stepping) const {
    tiles.multiply(gradients);
    weights = dots(output_gradient(tiles), tiles.values());  // their gradient, until each is replaced
    ATTNPOS_UNROLL
    for (int r = 0; r < 2; ++r) {
      Row content, second;
      gradients.read(call, r, content, second);
      const auto kept = tiles.dropout_of(scorers[r].row());
      scorers[r].backward(content, second, key, stepping, [&](int n, float score) {
        const float weight = weight_of(score, statistics[r].log_total);
        const float incoming = weights(r, n);
        weights(r, n) = weight * kept(key + n);
        return weights(r, n) * incoming - weight * statistics[r].mean;
      });
      ATTNPOS_UNROLL
      for (int n = 0; n < Scores::per_row; ++n) {
        gradients.each[0](r, n) = content[n];
        if (products > 1) gradients.each[products - 1](r, n) = second[n];
      }
    }
  }

  /// These sum over the block's queries, so here a warp has 16 keys.
  ATTNPOS_WARP void send_to_keys(const Tiles& tiles, int first_key) const {
    ATTNPOS_NO_UNROLL
    for (int n = 0; n <= products; ++n) {
      Sums<Size> sums =
          mix_transposed(by_pair(tiles, n), n == 0 ? output_gradient(tiles) : tiles.queries(n - 1));
      ATTNPOS_UNROLL
      for (int r = 0; r < 2; ++r) {
        const Index row = tiles.block.keys.begin + first_key + key_at(own_row(r));
        if (row < tiles.block.keys.end)
          add_row(n == 0 ? call.values.table : call.keys[n - 1].table, row, tiles.head, sums, r,
                  n == 0 ? 1 : call.queries[n - 1].scale);
      }
    }
  }
};

/// Calls `use(size)` with the smallest compiled size that holds `head_size`. False if there is none.
template <int Size = 32, class Use>
bool with_tile_size([[maybe_unused]] Index head_size, [[maybe_unused]] const Use& use) {
  if constexpr ((ATTNPOS_TILE_SIZES & Size) != 0) {
    if (head_size <= Size) return use(std::integral_constant<int, Size>{}), true;
  }
  if constexpr (Size < 128) return with_tile_size<2 * Size>(head_size, use);
  return false;
}

template <class Bound>
struct TileLauncher {
  static const char* obstacle(Index head_size) {
    const char* found = "the heads are larger than the largest tile";
    with_tile_size(head_size,
                   [&](auto size) { found = obstacle_to<BackwardTiles<Bound, decltype(size)::value>>(); });
    return found;
  }

  static void run(const void* rule, const TileCall& call, Index head_size) {
    const Bound& bound = *static_cast<const Bound*>(rule);
    with_tile_size(head_size, [&](auto size) {
      if (call.direction == Sweep::forward) {
        launch_blocks(call.block_count * call.heads, ForwardTiles<Bound, decltype(size)::value>{bound, call});
      } else {
        launch_blocks(call.block_count * call.heads,
                      BackwardTiles<Bound, decltype(size)::value>{bound, call});
      }
    });
  }
};

template <class Bound>
TileKernels tile_kernels() {
  if constexpr (Scorer<Bound>::products > 2) {
    return {[](Index) { return "the rule has more than one pair_product"; }, nullptr};
  } else {
    return {TileLauncher<Bound>::obstacle, TileLauncher<Bound>::run};
  }
}

}  // namespace attnpos::detail::gpu
