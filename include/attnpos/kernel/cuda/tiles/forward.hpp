#pragma once

#include "attnpos/kernel/cuda/tiles/scorer.hpp"

namespace attnpos::detail::gpu {

/// FlashAttention's forward loop with rules inside it. Tiles go from near to far, as a running sum does, and
/// each arrives while the one before it is multiplied.
template <class T, int Size, bool General, class... Bounds>
class ForwardTiles {
  using Tiles = Tiling<T, Size, false, General, Bounds...>;
  using Row = typename Tiles::Row;
  static constexpr int rows = Tiles::rows;

 public:
  static constexpr TileShape shape = Tiles::shape;
  static constexpr int threads = Tiles::threads, resident_blocks = Tiles::resident_blocks;

  ATTNPOS_WARP ForwardTiles(const TileCall& call, unsigned number, char* shared)
      : block_(call, number, shared) {}

  ATTNPOS_WARP void run() {
    if (block_.queries.count <= 0) return;
    ATTNPOS_UNROLL
    for (int p = 0; p < Tiles::products; ++p)
      block_.load_by_query(block_.query_tile(p), block_.call.queries[p].value, true);
    block_.load_tile(0);
    Scorer<Tiles, Bounds...> scorer(block_);
    scorer.rules.each([](auto& rule) { rule.begin_side(0); });
    start_softmax();

    int n = 0;
    ATTNPOS_NO_UNROLL
    for (; n < block_.edges; ++n) {
      wait_for_copies();
      block_.move_faults_to_keys(n);
      sync_block();
      add_tile<Loop::edge>(scorer, n);
      if (n + 1 == block_.later) scorer.rules.each([](auto& rule) { rule.save_side(1), rule.begin_side(0); });
    }
    ATTNPOS_NO_UNROLL
    for (; !General && n < block_.count; ++n) {
      wait_for_copies();
      if constexpr (Tiles::sums > 0) {
        if (!sync_block_and_ask(scorer.counts(n))) break;
      } else {
        sync_block();
      }
      add_tile<Loop::counting>(scorer, n);
    }
    ATTNPOS_NO_UNROLL
    for (; !General && Tiles::sums > 0 && n < block_.count; ++n) {
      wait_for_copies();
      sync_block();
      add_tile<Loop::saturated>(scorer, n);
    }
    wait_for_copies();
    scorer.rules.each([](auto& rule) { rule.save_side(0); });
    write_output();
  }

 private:
  /// A peak may lag this far behind its scores, so that the output is seldom rescaled.
  static constexpr float lag = 5;

  /// With no sink, the peak is such that hidden pairs alone give zeros.
  ATTNPOS_WARP void start_softmax() {
    const Strided& sink = block_.call.sink.value;
    const float logit =
        sink.data != nullptr && block_.split == 0 ? *sink.start<float>({}, block_.head) : hidden_score<float>;
    ATTNPOS_UNROLL
    for (SavedSoftmax& softmax : softmax_) {
      softmax.peak = Tiles::softmax ? fmaxf(logit, hidden_score<float> / 2) : 0;
      softmax.total = quarter() == 0 && Tiles::softmax ? expf(logit - softmax.peak) : 0;
    }
  }

  template <Loop L>
  ATTNPOS_WARP void add_tile(Scorer<Tiles, Bounds...>& scorer, int tile) {
    block_.template load_tile<L>(tile + 1);
    if (!block_.template warp_has_work<L>(tile)) return;
    typename Tiles::Scores products[Tiles::products];
    typename Tiles::Scores& scores = products[0];
    scorer.multiply(products, tile);

    const float scale = scorer.template pending_scale<L>();
    float peaks[rows];
    bool grown = false;
    ATTNPOS_UNROLL
    for (int r = 0; r < rows; ++r) {
      scorer.template score_row<L>(products, r, tile, [&](const Row& row) {
        peaks[r] = row[0];
        ATTNPOS_UNROLL
        for (int n = 0; n < Tiles::run; ++n) peaks[r] = fmaxf(peaks[r], scores(r, n) = row[n]);
      });
      peaks[r] *= scale;
      grown = grown || peaks[r] > softmax_[r].peak + lag;
    }
    if (Tiles::softmax && any_lane(grown)) rescale(peaks);

    typename Tiles::Scores weights;
    ATTNPOS_UNROLL
    for (int r = 0; r < rows; ++r) {
      Row kept;
      scorer.dropout_factors(kept, r, tile);
      float total = -0.0F;  // added one by one to that of a strong key, weak ones would be lost
      ATTNPOS_UNROLL
      for (int n = 0; n < Tiles::run; ++n) {
        const float weight = scorer.weight(scores(r, n), scale, softmax_[r].peak);
        total += weight;
        weights(r, n) = weight * kept[n];
      }
      softmax_[r].total += total;
    }
    output_.add_product(weights, block_.key_tile(tile, Tiles::products));
  }

  ATTNPOS_WARP void rescale(const float (&peaks)[rows]) {
    ATTNPOS_UNROLL
    for (int r = 0; r < rows; ++r) {
      SavedSoftmax& softmax = softmax_[r];
      const float found = row_peak(peaks[r]);
      const float peak = found > softmax.peak + lag ? found : softmax.peak;
      const float factor = quick_exp2((softmax.peak - peak) * log2_of_e);
      softmax = {peak, softmax.total * factor};
      ATTNPOS_UNROLL
      for (int n = 0; n < output_.per_row; ++n) output_(r, n) *= factor;
    }
  }

  ATTNPOS_WARP void write_output() const {
    const TileCall& call = block_.call;
    ATTNPOS_UNROLL
    for (int r = 0; r < rows; ++r) {
      const float total = row_total(softmax_[r].total);
      if (block_.own(r).spare) continue;
      const bool divides = Tiles::softmax && total != 0 && call.splits == 1;
      void* const row = block_.row_of(call.output, block_.own(r));
      if (sizeof(T) == 2 && call.output.narrow)
        write_row<false>(call.output, static_cast<T*>(row), output_, r, divides ? 1 / total : 1);
      if (!call.output.narrow)
        write_row<false>(call.output, static_cast<float*>(row) + block_.split * call.split_stride, output_, r,
                         divides ? 1 / total : 1);
      if (call.softmax != nullptr && quarter() == 0)
        call.softmax[block_.number_of(block_.own(r)) * call.splits + block_.split] = {softmax_[r].peak,
                                                                                      total};
    }
  }

  const Block<Tiles> block_;
  SavedSoftmax softmax_[rows];  // the totals are of this thread's keys
  typename Tiles::Vectors output_;
};

}  // namespace attnpos::detail::gpu
