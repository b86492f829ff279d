#pragma once

#include "attnpos/kernel/cuda/tiles/cursor.hpp"
#include "attnpos/kernel/cuda/tiles/prover.hpp"
#include "attnpos/kernel/cuda/tiles/scorer.hpp"

namespace attnpos::detail::gpu {

/// FlashAttention's forward loop with rules inside it. Tiles go from near to far, as a running sum does, and
/// each arrives while the one before it is multiplied.
template <class T, int Size, bool General, class... Bounds>
class ForwardTiles {
  using Tiles = Tiling<T, Size, false, General, Bounds...>;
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
    if (block_.queries.count <= 0) return;
    ATTNPOS_UNROLL
    for (int p = 0; p < Tiles::products; ++p)
      loader_.load_by_query(loader_.query_tile(p), block_.call.queries[p].value, true);
    start_side(false);
    Scores scorer(block_, loader_);
    start_softmax();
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

  /// Where far keys may fade, it stops now and then to prove that the rest get no weight. The tests lie ever
  /// farther apart, so they cost little, and a side is at most a quarter too long.
  ATTNPOS_WARP void add_side(Scores& scorer, bool later) {
    Cursor<Tiles::keys> cursor{block_.schedule(later), outward(later),
                               block_.proof() != nullptr && block_.proof()->fades};
    const Prover prover{block_.call,
                        block_.sequence,
                        block_.head,
                        block_.query_rows(),
                        {block_.least_place, block_.greatest_place + 1}};
    int tail = 0;  // in keys
    ATTNPOS_NO_UNROLL
    while (cursor.advance()) {
      add_stretch(scorer, Stretch(cursor.own), cursor.next.first, later);
      if (Tiles::rules == 0 || !cursor.pauses || cursor.next.empty() ||
          sync_block_and_ask(may_get_weight(scorer, prover, cursor.rest())))
        continue;
      tail = static_cast<int>(cursor.rest().size());
      break;
    }
    wait_for_copies();
    if (Tiles::rules > 0 && block_.call.tails != nullptr && thread_index() == 0)
      block_.call.tails[block_.number_of({})].keys[later ? 1 : 0] = tail;
    cursor.schedule.cut_tail(tail, later);
    block_.count_tiles(cursor.schedule, later);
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
    int key = stretch.first;
    const auto add = [&]<Loop L>(LoopTag<L>, bool is_later) {
      const KeyTile tile{key, stage_, is_later};
      key += outward(is_later);
      stage_ ^= 1;
      loader_.load_tile(key == stretch.end ? next : key, stage_);
      add_tile<L>(scorer, tile);
    };
    if (General || stretch.masked) {
      ATTNPOS_NO_UNROLL
      while (key != stretch.end) {
        wait_for_copies();
        loader_.move_faults_to_keys(stage_);
        sync_block();
        add(LoopTag<Loop::edge>(), later);
      }
    } else if constexpr (Tiles::sums == 0) {
      ATTNPOS_NO_UNROLL
      while (key != stretch.end) {
        wait_for_copies();
        sync_block();
        add(LoopTag<Loop::counting>(), later);
      }
    } else {
      ATTNPOS_NO_UNROLL
      while (key != stretch.end) {
        wait_for_copies();
        if (!sync_block_and_ask(scorer.counts({key, stage_, false}))) break;
        add(LoopTag<Loop::counting>(), false);
      }
      ATTNPOS_NO_UNROLL
      while (key != stretch.end) {
        wait_for_copies();
        sync_block();
        add(LoopTag<Loop::saturated>(), false);
      }
    }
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
      const bool divides = Tiles::softmax && total != 0 && call.splits == 1;
      void* const row = block_.row_of(call.output, block_.own(r));
      if (sizeof(T) == 2 && call.output.is_16_bit)
        write_row<false>(call.output, static_cast<T*>(row), output_, r, divides ? 1 / total : 1);
      if (!call.output.is_16_bit)
        write_row<false>(call.output, static_cast<float*>(row) + block_.split * call.split_stride, output_, r,
                         divides ? 1 / total : 1);
      if (call.lse.data != nullptr && call.splits == 1 && lane_in_quad() == 0)
        *static_cast<float*>(block_.row_of(call.lse, block_.own(r))) =
            log_sum_exp(softmax_[r].row_max, total);
      if (call.softmax != nullptr && lane_in_quad() == 0)
        call.softmax[block_.number_of(block_.own(r)) * call.splits + block_.split] = {softmax_[r].row_max,
                                                                                      total};
    }
  }

  const Block<Tiles> block_;
  const Loader<Tiles> loader_;
  int stage_ = 0;               // where the next tile arrives
  SavedSoftmax softmax_[rows];  // the sums are of this thread's keys
  typename Tiles::Vectors output_;
};

}  // namespace attnpos::detail::gpu
