#pragma once

#include "attnpos/kernel/cuda/tiles/scorer.hpp"

// NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result): a tile is small
namespace attnpos::detail::gpu {

/// A step's gradient sums over the farther keys. So unlike FlashAttention's, a block keeps its queries, goes
/// through the tiles from far to near, and adds to the keys' gradients atomically.
template <class T, int Size, bool General, class... Bounds>
class BackwardTiles {
  using Tiles = Tiling<T, Size, true, General, Bounds...>;
  using Row = typename Tiles::Row;
  static constexpr int products = Tiles::products;

 public:
  static constexpr TileShape shape = Tiles::shape;
  static constexpr int threads = Tiles::threads, resident_blocks = Tiles::resident_blocks;

  ATTNPOS_WARP BackwardTiles(const TileCall& call, unsigned number, char* shared)
      : block_(call, number, shared) {}

  ATTNPOS_WARP void run() {
    if (block_.queries.count <= 0) return;
    const TileCall& call = block_.call;
    int n = block_.count - 1;
    ATTNPOS_UNROLL
    for (int p = 0; p < products; ++p)
      block_.load_by_query(block_.query_tile(p), call.queries[p].value, true);
    block_.load_by_query(output_gradient(), call.output_gradient, false);
    block_.load_tile(n);
    key_gradient_ =
        key_gradient(warp() / KeyGradient<Tiles>::pieces).template start<float>(block_.keys, block_.head);
    Scorer<Tiles, Bounds...> scorer(block_);
    scorer.rules.each([](auto& rule) { rule.begin_side(0); });
    ATTNPOS_UNROLL
    for (int r = 0; r < 2; ++r) softmax_[r] = softmax_of(block_.own(r));

    ATTNPOS_NO_UNROLL
    for (; !General && Tiles::sums > 0 && n >= block_.edges; --n) {
      wait_for_copies();
      if (sync_block_and_ask(scorer.counts(n))) break;
      add_tile<Loop::saturated>(scorer, n);
    }
    ATTNPOS_NO_UNROLL
    for (; !General && n >= block_.edges; --n) {
      wait_for_copies();
      sync_block();
      add_tile<Loop::counting>(scorer, n);
    }
    ATTNPOS_NO_UNROLL
    for (; n >= 0; --n) {
      if (n + 1 == block_.later) scorer.rules.each([](auto& rule) { rule.begin_side(1); });
      wait_for_copies();
      sync_block();
      add_tile<Loop::edge>(scorer, n);
    }
    wait_for_copies();

    scorer.rules.each([](auto& rule) { rule.finish_gradients(); });
    ATTNPOS_UNROLL
    for (int p = 0; p < products; ++p) block_.add_to_queries(call.queries[p].gradient, query_gradients_[p]);
  }

 private:
  struct Softmax {
    float peak, log2_total;
    float mean;  // of the weights' gradients, which is output . its gradient
  };

  ATTNPOS_WARP typename Tiles::Tile output_gradient() const { return {block_.stage(0) + Tiles::stage_bytes}; }
  /// The gradient of each product, and then the weights.
  ATTNPOS_WARP SharedTile<T, Tiles::keys> by_pair(int n) const {
    return {output_gradient().data + Tiles::query_bytes + n * Tiles::queries * Tiles::keys * int{sizeof(T)}};
  }

  /// Also sends the sink its gradient. A spare row gets no weights.
  ATTNPOS_WARP Softmax softmax_of(const TileQuery& query) const {
    const TileCall& call = block_.call;
    const SavedSoftmax saved = call.softmax[block_.number_of(query)];
    const void* const output = block_.row_of(call.output, query);
    const auto* const gradient = static_cast<const T*>(block_.row_of(call.output_gradient, query));
    float dot = 0;
    const auto add_products = [&](const auto* values) {
      ATTNPOS_UNROLL
      for (int n = 0; n < Size; n += 4) {
        if (const int c = n + quarter(); c < call.output.size) dot += gradient[c] * values[c];
      }
    };
    if (Tiles::softmax && call.output.narrow) add_products(static_cast<const T*>(output));
    if (Tiles::softmax && !call.output.narrow) add_products(static_cast<const float*>(output));
    const float mean = row_total(dot);
    if (query.spare) return {saved.peak, -hidden_score<float>, 0};
    // A query that sees no key has a hidden peak. Otherwise forward did not fill `saved`, and NaN shows it.
    const bool sees_nothing = saved.total == 0 && saved.peak < hidden_score<float> / 4;
    const float total = !Tiles::softmax || sees_nothing ? 1 : saved.total > 0 ? saved.total : -1;
    if (call.sink.gradient.data != nullptr && quarter() == 0)
      atomic_add(call.sink.gradient.start<float>({}, block_.head),
                 -mean * expf(*call.sink.value.start<float>({}, block_.head) - saved.peak) / total);
    return {saved.peak, log2f(total), mean};
  }

  template <Loop L>
  ATTNPOS_WARP void add_tile(Scorer<Tiles, Bounds...>& scorer, int tile) {
    if (block_.template warp_has_work<L>(tile)) {
      add_to_queries<L>(scorer, tile);
    } else {
      ATTNPOS_UNROLL
      for (int n = 0; n <= products; ++n) typename Tiles::Scores().store(by_pair(n));
    }
    sync_block();
    block_.template load_tile<L>(tile - 1);
    add_to_keys(block_.template first_key<L>(tile));
  }

  /// Also leaves the weights and the gradients of the products in shared memory.
  template <Loop L>
  ATTNPOS_WARP void add_to_queries(Scorer<Tiles, Bounds...>& scorer, int tile) {
    typename Tiles::Scores each_product[products], weight_gradients, weights;
    const float scale = scorer.template pending_scale<L>();
    scorer.multiply(each_product, tile);
    weight_gradients.add_dots(output_gradient(), block_.key_tile(tile, products));
    ATTNPOS_UNROLL
    for (int r = 0; r < 2; ++r) {
      scorer.template score_row<L>(each_product, r, tile, [&](Row& row) {
        Row kept;
        scorer.dropout_factors(kept, r, tile);
        ATTNPOS_UNROLL
        for (int n = 0; n < Tiles::run; ++n) {
          const float weight = scorer.weight(row[n], scale, softmax_[r].peak, softmax_[r].log2_total);
          weights(r, n) = weight * kept[n];
          // A masked pair is dropped, not multiplied by 0: a huge value may have made its gradient infinite.
          row[n] = L == Loop::edge && weight == 0
                       ? 0
                       : weight * (scale * kept[n] * weight_gradients(r, n) - scale * softmax_[r].mean);
        }
      });
    }
    scorer.rules.each([&](auto& rule) { rule.send_to_keys(scorer.template first_key<L>(tile)); });
    weights.store(by_pair(products));
    ATTNPOS_UNROLL
    for (int p = 0; p < products; ++p) {
      query_gradients_[p].add_product(each_product[p], block_.key_tile(tile, p));
      each_product[p].store(by_pair(p));  // first, it would cost copies of registers
    }
  }

  ATTNPOS_WARP const Strided& key_gradient(int p) const {
    return p < products ? block_.call.keys[p].gradient : block_.call.values.gradient;
  }

  /// These sum over the block's queries, so here a warp has 16 keys.
  ATTNPOS_WARP void add_to_keys(int first_key) const {
    using Gradient = KeyGradient<Tiles>;
    constexpr int pieces = (products + 1) * Gradient::pieces, warps = threads / 32;
    ATTNPOS_NO_UNROLL
    for (int turn = 0; turn < pieces; turn += warps) {
      const int p = (turn + warp()) / Gradient::pieces;
      if (pieces % warps != 0 && p > products) break;
      const Strided& to = key_gradient(p);
      Gradient::add((turn + warp()) % Gradient::pieces, by_pair(p),
                    p < products ? block_.query_tile(p) : output_gradient(), to,
                    pieces == warps ? key_gradient_ : to.start<float>(block_.keys, block_.head), first_key,
                    block_.seen_end);
    }
  }

  const Block<Tiles> block_;
  float* key_gradient_ = nullptr;  // of the warp's first piece
  Softmax softmax_[2];
  typename Tiles::Vectors query_gradients_[products];
};

}  // namespace attnpos::detail::gpu
// NOLINTEND(bugprone-implicit-widening-of-multiplication-result)
