#pragma once

#include "attnpos/kernel/cuda/tiles/cursor.hpp"
#include "attnpos/kernel/cuda/tiles/prover.hpp"
#include "attnpos/kernel/cuda/tiles/scorer.hpp"

namespace attnpos::detail::gpu {

/// FlashAttention's forward loop with rules inside it. Tiles go from near to far, as a running sum does, and
/// each arrives while the one before it is multiplied.
template <class T, int Size, unsigned Form, class... Bounds>
class ForwardTiles {
  using Tiles = Tiling<T, Size, false, Form, Bounds...>;
  using Row = typename Tiles::Row;
  using Prover = TileProver<Bounds...>;
  using Scores = Scorer<Tiles, Bounds...>;
  static constexpr int rows = Tiles::rows;

 public:
  static constexpr TileShape shape = Tiles::shape;
  static constexpr int threads = Tiles::threads, resident_blocks = Tiles::resident_blocks;

  ATTNPOS_WARP ForwardTiles(const TileCall& call, unsigned number, char* shared)
      : block_(call, number), loader_(block_, shared) {}

  ATTNPOS_WARP void run() {
    if (block_.is_idle()) return;
    ATTNPOS_UNROLL
    for (int p = 0; p < Tiles::products; ++p)
      loader_.load_by_query(loader_.query_tile(p), block_.call.queries[p].value, true);
    start_side(false);
    Scores scorer(block_, loader_);
    Tiles::is_far ? resume() : start_softmax();
    ATTNPOS_NO_UNROLL
    for (int side = 0; side < block_.sides(); ++side) {
      if (side == 1) start_side(true);
      scorer.rules.each([&](auto& rule) { rule.begin_side(side); });
      add_side(scorer, side == 1);
      scorer.rules.each([&](auto& rule) { rule.save_side(side); });
    }
    write_output();
  }

 private:
  ATTNPOS_WARP static int outward(bool later) { return later ? Tiles::keys : -Tiles::keys; }

  ATTNPOS_WARP void start_side(bool later) const {
    loader_.load_tile(block_.schedule(later).first(outward(later)).first, stage_);
  }

  /// Where far keys may fade or be handed over, it stops now and then to test that. The tests lie ever
  /// farther apart, so they cost little, and a side is at most a quarter too long.
  ATTNPOS_WARP void add_side(Scores& scorer, bool later) {
    const bool fades = block_.proof() != nullptr && block_.proof()->fades;
    bool hands_over = false;
    if constexpr (Tiles::hands_over)
      hands_over = block_.call.far_keys != nullptr && scorer.rules.own.ends_in_a_bias();
    Cursor<Tiles::keys> cursor{block_.schedule(later), outward(later), fades || hands_over};
    const Prover prover{block_.call,
                        block_.sequence,
                        block_.head,
                        block_.query_rows(),
                        {block_.least_place, block_.greatest_place + 1}};
    Range tail, handed;
    ATTNPOS_NO_UNROLL
    while (tail.size() == 0 && cursor.advance()) {
      add_stretch(scorer, Stretch(cursor.own), cursor.next.first, later);
      if (Tiles::rules == 0 || !cursor.pauses || cursor.next.empty()) continue;
      if (fades && !sync_block_and_ask(may_get_weight(scorer, prover, cursor.rest()))) {
        tail = cursor.rest();
      } else if (hands_over && !sync_block_and_ask(keeps(scorer, cursor.rest()))) {
        tail = handed = cursor.rest();
      }
    }
    wait_for_copies();
    if (Tiles::rules > 0 && block_.call.tails != nullptr && thread_index() == 0)
      block_.call.tails[block_.number_of({})].keys[later ? 1 : 0] = static_cast<int>(tail.size());
    if (Tiles::hands_over && block_.call.far_keys != nullptr) hand_over(scorer, static_cast<int>(handed.end));
    cursor.schedule.cut_tail(static_cast<int>(tail.size()), later);
    block_.count_tiles(cursor.schedule, later);
  }

  /// Whether this thread's queries still need the rule for these keys. A few would not repay another launch.
  ATTNPOS_WARP bool keeps(Scores& scorer, Range keys) const {
    constexpr int fewest_tiles = 3;
    bool needs = keys.size() < Index{fewest_tiles} * Tiles::keys ||
                 scorer.counts({static_cast<int>(keys.end) - Tiles::keys, 0, false});
    ATTNPOS_UNROLL
    for (int r = 0; r < rows; ++r)
      needs = needs || (block_.warp_has_queries() && !(fabsf(scorer.far_bias(r)) < FarKeys::largest_bias));
    return needs;
  }

  ATTNPOS_WARP void hand_over(Scores& scorer, int end) const {
    ATTNPOS_UNROLL
    for (int r = 0; r < rows; ++r) {
      const FarKeys own{end, scorer.far_bias(r)};
      if (!block_.own(r).spare && lane_in_quad() == 0)
        block_.call.far_keys[block_.number_of(block_.own(r))] = own;
    }
  }

  /// For this thread's queries, by the greatest scores and the sums that they have so far.
  ATTNPOS_WARP bool may_get_weight(Scores& scorer, const Prover& prover, Range keys) const {
    if (!block_.warp_has_queries()) return false;
    typename Prover::Sums carried;
    int slot = 0;
    scorer.rules.each([&](const auto& rule) { carried[slot++] = rule.carried(); });
    const Range seen{larger<Index>(keys.begin, block_.seen_begin), smaller<Index>(keys.end, block_.seen_end)};
    return prover.may_get_weight(seen, carried, fminf(softmax_[0].row_max, softmax_[1].row_max));
  }

  ATTNPOS_WARP void add_stretch(Scores& scorer, const Stretch& stretch, int next, bool later) {
    Scores::choose_run(stretch, [&]<Run Kind>(RunTag<Kind>) {
      ATTNPOS_NO_UNROLL
      for (int key = stretch.first; key != stretch.end;) {
        wait_for_copies();
        if (Kind != Run::inner) loader_.move_faults_to_keys(stage_);
        sync_block();
        // The inner tiles of a sum lie before the queries.
        const KeyTile tile{key, stage_, later && (Tiles::sums == 0 || Kind != Run::inner)};
        key += outward(tile.later);
        stage_ ^= 1;
        const auto load_next = [&] {
          loader_.load_tile(Tiles::rules > 0 && key == stretch.end ? next : key, stage_);
        };
        if (Tiles::stages == 2) load_next();
        scorer.template choose_loop<Kind>(tile, stretch.masked,
                                          [&]<Loop L>(LoopTag<L>) { add_tile<L>(scorer, tile); });
        if (Tiles::stages == 2) continue;
        sync_block();
        load_next();
      }
    });
  }

  /// A row_max may lag this far behind its scores, so that the output is seldom rescaled.
  static constexpr float lag = 5;

  /// With no sink, the row_max is such that hidden pairs alone give zeros.
  ATTNPOS_WARP void start_softmax() {
    const Strided& sink = block_.call.sink.value;
    const float logit =
        sink.data != nullptr && block_.split == 0 ? *sink.start<float>({}, block_.head) : hidden_score<float>;
    ATTNPOS_UNROLL
    for (SavedSoftmax& softmax : softmax_) {
      softmax.row_max = Tiles::softmax ? fmaxf(logit, hidden_score<float> / 2) : 0;
      softmax.row_sum = lane_in_quad() == 0 && Tiles::softmax ? expf(logit - softmax.row_max) : 0;
    }
  }

  /// Goes on from what the rule's kernel has written.
  ATTNPOS_WARP void resume() {
    const Strided& output = block_.call.output;
    ATTNPOS_UNROLL
    for (int r = 0; r < rows; ++r) {
      const SavedSoftmax nearer = block_.call.softmax[block_.number_of(block_.own(r))];
      softmax_[r] = {nearer.row_max - block_.bias_of(block_.own(r)),
                     lane_in_quad() == 0 ? nearer.row_sum : 0};
      const void* const row = block_.row_of(output, block_.own(r));
      if (sizeof(T) == 2 && output.is_16_bit)
        read_row(output, static_cast<const T*>(row), output_, r, nearer.row_sum);
      if (!output.is_16_bit) read_row(output, static_cast<const float*>(row), output_, r, nearer.row_sum);
    }
  }

  template <Loop L>
  ATTNPOS_WARP void add_tile(Scores& scorer, const KeyTile& tile) {
    if (!block_.template warp_has_work<L>(tile)) return;
    typename Tiles::Scores products[Tiles::products];
    typename Tiles::Scores& scores = products[0];
    scorer.multiply(products, tile);

    const float scale = scorer.template pending_scale<L>();
    float maxima[rows];
    bool grown = false;
    ATTNPOS_UNROLL
    for (int r = 0; r < rows; ++r) {
      scorer.template score_row<L>(products, r, tile, [&](const Row& row) {
        maxima[r] = row[0];
        ATTNPOS_UNROLL
        for (int n = 0; n < Tiles::run; ++n) maxima[r] = fmaxf(maxima[r], scores(r, n) = row[n]);
      });
      maxima[r] *= scale;
      grown = grown || maxima[r] > softmax_[r].row_max + lag;
    }
    if (Tiles::softmax && any_lane(grown)) rescale(maxima);

    typename Tiles::Scores weights;
    ATTNPOS_UNROLL
    for (int r = 0; r < rows; ++r) {
      Row kept;
      scorer.dropout_factors(kept, r, tile);
      float total = -0.0F;  // added one by one to that of a strong key, weak ones would be lost
      ATTNPOS_UNROLL
      for (int n = 0; n < Tiles::run; ++n) {
        const float weight = scorer.weight(scores(r, n), scale, softmax_[r].row_max);
        total += weight;
        weights(r, n) = weight * kept[n];
      }
      softmax_[r].row_sum += total;
    }
    output_.add_product(weights, loader_.key_tile(tile.stage, Tiles::products));
  }

  ATTNPOS_WARP void rescale(const float (&maxima)[rows]) {
    ATTNPOS_UNROLL
    for (int r = 0; r < rows; ++r) {
      SavedSoftmax& softmax = softmax_[r];
      const float found = quad_max(maxima[r]);
      const float row_max = found > softmax.row_max + lag ? found : softmax.row_max;
      const float factor = quick_exp2((softmax.row_max - row_max) * log2_of_e);
      softmax = {row_max, softmax.row_sum * factor};
      ATTNPOS_UNROLL
      for (int n = 0; n < output_.per_row; ++n) output_(r, n) *= factor;
    }
  }

  ATTNPOS_WARP void write_output() const {
    const TileCall& call = block_.call;
    ATTNPOS_UNROLL
    for (int r = 0; r < rows; ++r) {
      const float total = quad_sum(softmax_[r].row_sum);
      if (block_.own(r).spare) continue;
      const float row_max =
          Tiles::is_far ? softmax_[r].row_max + block_.bias_of(block_.own(r)) : softmax_[r].row_max;
      const bool divides = Tiles::softmax && total != 0 && call.splits == 1;
      void* const row = block_.row_of(call.output, block_.own(r));
      if (sizeof(T) == 2 && call.output.is_16_bit)
        write_row<false>(call.output, static_cast<T*>(row), output_, r, divides ? 1 / total : 1);
      if (!call.output.is_16_bit)
        write_row<false>(call.output, static_cast<float*>(row) + block_.split * call.split_stride, output_, r,
                         divides ? 1 / total : 1);
      if (call.lse.data != nullptr && call.splits == 1 && lane_in_quad() == 0)
        *static_cast<float*>(block_.row_of(call.lse, block_.own(r))) = log_sum_exp(row_max, total);
      if (call.softmax != nullptr && lane_in_quad() == 0)
        call.softmax[block_.number_of(block_.own(r)) * call.splits + block_.split] = {row_max, total};
    }
  }

  const Block<Tiles> block_;
  const Loader<Tiles> loader_;
  int stage_ = 0;               // where the next tile arrives
  SavedSoftmax softmax_[rows];  // the sums are of this thread's keys
  typename Tiles::Vectors output_;
};

}  // namespace attnpos::detail::gpu
