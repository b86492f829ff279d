#pragma once

#include "attnpos/kernel/cuda/tiles/cursor.hpp"
#include "attnpos/kernel/cuda/tiles/key_gradient.hpp"
#include "attnpos/kernel/cuda/tiles/scorer.hpp"

// NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result): a tile is small
namespace attnpos::detail::gpu {

/// A step's gradient sums over the farther keys. So unlike FlashAttention's, a block keeps its queries, goes
/// through the tiles from far to near, and adds to the keys' gradients atomically.
template <class T, int Size, unsigned Form, class... Bounds>
class BackwardTiles {
  using Tiles = Tiling<T, Size, true, Form, Bounds...>;
  using Row = typename Tiles::Row;
  using Schedule = typename Block<Tiles>::Schedule;
  using Scores = Scorer<Tiles, Bounds...>;
  static constexpr int products = Tiles::products;

 public:
  static constexpr TileShape shape = Tiles::shape;
  static constexpr int threads = Tiles::threads, resident_blocks = Tiles::resident_blocks;

  ATTNPOS_WARP BackwardTiles(const TileCall& call, unsigned number, char* shared)
      : block_(call, number), loader_(block_, shared) {}

  ATTNPOS_WARP void run() {
    if (block_.is_idle()) return;
    const TileCall& call = block_.call;
    ATTNPOS_UNROLL
    for (int p = 0; p < products; ++p)
      loader_.load_by_query(loader_.query_tile(p), call.queries[p].value, true);
    loader_.load_by_query(output_gradient(), call.output_gradient, false);
    start_side(false);
    key_gradient_ =
        key_gradient(warp() / KeyGradient<Tiles>::pieces).template start<float>(block_.keys, block_.head);
    Scores scorer(block_, loader_);
    ATTNPOS_UNROLL
    for (int r = 0; r < 2; ++r) softmax_[r] = softmax_of(block_.own(r));
    ATTNPOS_NO_UNROLL
    for (int side = 0; side < block_.sides(); ++side) {
      if (side == 1) start_side(true);
      scorer.rules.each([&](auto& rule) { rule.begin_side(side); });
      if (Tiles::hands_over && call.far_keys != nullptr) take_bias_gradients(scorer);
      add_side(scorer, side == 1);
    }
    if (Tiles::is_far) write_bias_gradients();
    scorer.rules.each([](auto& rule) { rule.end(); });
    ATTNPOS_UNROLL
    for (int p = 0; p < products; ++p) block_.add_to_queries(call.queries[p].gradient, query_gradients_[p]);
  }

 private:
  ATTNPOS_WARP static int inward(bool later) { return later ? -Tiles::keys : Tiles::keys; }

  /// The tiles that the forward pass visited.
  ATTNPOS_WARP Schedule schedule_of(bool later) const {
    Schedule schedule = block_.schedule(later);
    if (Tiles::rules > 0)
      schedule.cut_tail(block_.call.tails[block_.number_of({})].keys[later ? 1 : 0], later);
    return schedule;
  }

  ATTNPOS_WARP void start_side(bool later) const {
    loader_.load_tile(schedule_of(later).first(inward(later)).first, 0);
  }

  ATTNPOS_WARP void add_side(Scores& scorer, bool later) {
    Cursor<Tiles::keys> cursor{schedule_of(later), inward(later), false};
    block_.count_tiles(cursor.schedule, later);
    ATTNPOS_NO_UNROLL
    while (cursor.advance()) add_stretch(scorer, Stretch(cursor.own), cursor.next.first, later);
    wait_for_copies();
  }

  ATTNPOS_WARP void add_stretch(Scores& scorer, const Stretch& stretch, int next, bool later) {
    Scores::choose_run(stretch, [&]<Run Kind>(RunTag<Kind>) {
      ATTNPOS_NO_UNROLL
      for (int key = stretch.first; key != stretch.end;) {
        wait_for_copies();
        sync_block();
        const KeyTile tile{key, 0, later && (Tiles::sums == 0 || Kind != Run::inner)};
        key += inward(tile.later);
        scorer.template choose_loop<Kind>(tile, stretch.masked,
                                          [&]<Loop L>(LoopTag<L>) { add_tile<L>(scorer, tile); });
        sync_block();
        loader_.load_tile(Tiles::rules > 0 && key == stretch.end ? next : key, 0);
        add_to_keys(tile.first_key);
      }
    });
  }

  /// The far keys come first, and their launch leaves the gradient of each query's bias to the rule's.
  ATTNPOS_WARP void write_bias_gradients() const {
    ATTNPOS_UNROLL
    for (int r = 0; r < 2; ++r) {
      const float total = bias_gradients_[r] / block_.call.scales[0];
      if (!block_.own(r).spare && lane_in_quad() == 0)
        block_.call.bias_gradients[block_.number_of(block_.own(r))] = total;
    }
  }
  ATTNPOS_WARP void take_bias_gradients(Scores& scorer) const {
    if (block_.call.far_keys[block_.number_of({})].end == 0 || !block_.warp_has_queries()) return;
    ATTNPOS_UNROLL
    for (int r = 0; r < 2; ++r)
      scorer.far_bias(r,
                      block_.own(r).spare ? 0 : block_.call.bias_gradients[block_.number_of(block_.own(r))]);
  }

  struct Softmax {
    float row_max, log2_sum;  // beside 16 bits the second holds both, which spares a register
    // The output . its gradient, which is the mean of the weights' gradients, less that of lse. It has the
    // Scorer's gradient_scale.
    float delta;
  };

  ATTNPOS_WARP typename Tiles::Tile output_gradient() const { return loader_.query_tile(products); }
  /// The gradient of each product, and then the weights.
  ATTNPOS_WARP SharedTile<T, Tiles::keys> by_pair(int n) const {
    return {loader_.stage(0) + Tiles::stage_bytes + n * Tiles::queries * Tiles::keys * int{sizeof(T)}};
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
        if (const int c = n + lane_in_quad(); c < call.output.size) dot += gradient[c] * values[c];
      }
    };
    if (Tiles::softmax && call.output.is_16_bit) add_products(static_cast<const T*>(output));
    if (Tiles::softmax && !call.output.is_16_bit) add_products(static_cast<const float*>(output));
    const float delta =
        quad_sum(dot) - (call.lse.data != nullptr ? *static_cast<float*>(block_.row_of(call.lse, query)) : 0);
    if (query.spare) return {Tiles::exact ? saved.row_max : 0, -hidden_score<float>, 0};
    // A query that sees no key has a hidden row_max. Otherwise forward did not fill `saved`, and NaN shows
    // it.
    const bool sees_nothing = saved.row_sum == 0 && saved.row_max < hidden_score<float> / 4;
    const float total = !Tiles::softmax || sees_nothing ? 1 : saved.row_sum > 0 ? saved.row_sum : -1;
    if (!Tiles::is_far && call.sink.gradient.data != nullptr && lane_in_quad() == 0)
      atomic_add(call.sink.gradient.start<float>({}, block_.head),
                 -delta * expf(*call.sink.value.start<float>({}, block_.head) - saved.row_max) / total);
    const float row_max = Tiles::is_far ? saved.row_max - block_.bias_of(query) : saved.row_max;
    const float scaled_delta = Scores::gradient_scale(call) * delta;
    if (Tiles::exact) return {row_max, log2f(total), scaled_delta};
    return {0, row_max * log2_of_e + log2f(total), scaled_delta};
  }

  template <Loop L>
  ATTNPOS_WARP void add_tile(Scores& scorer, const KeyTile& tile) {
    if (block_.template warp_has_work<L>(tile)) return add_to_queries<L>(scorer, tile);
    ATTNPOS_UNROLL
    for (int n = 0; n <= products; ++n) typename Tiles::Scores().store(by_pair(n));
  }

  /// Also leaves the weights and the gradients of the products in shared memory.
  template <Loop L>
  ATTNPOS_WARP void add_to_queries(Scores& scorer, const KeyTile& tile) {
    typename Tiles::Scores each_product[products], weight_gradients, weights;
    const float scale = scorer.template pending_scale<L>();
    scorer.multiply(each_product, tile);
    weight_gradients.add_dots(output_gradient(), loader_.key_tile(0, products));
    ATTNPOS_UNROLL
    for (int r = 0; r < 2; ++r) {
      scorer.template score_row<L>(each_product, r, tile, [&](Row& row) {
        Row kept;
        scorer.dropout_factors(kept, r, tile);
        ATTNPOS_UNROLL
        for (int n = 0; n < Tiles::run; ++n) {
          const float weight =
              scorer.weight(row[n], scale, Tiles::exact ? softmax_[r].row_max : -0.0F, softmax_[r].log2_sum);
          weights(r, n) = weight * kept[n];
          // A masked pair is dropped, not multiplied by 0: a huge value may have made its gradient infinite.
          row[n] = L == Loop::edge && weight == 0
                       ? 0
                       : weight * (Scores::gradient_scale(block_.call) * kept[n] * weight_gradients(r, n) -
                                   softmax_[r].delta);
        }
      });
    }
    scorer.rules.each([&](auto& rule) { rule.end_tile(scorer.first_key(tile)); });
    if constexpr (Tiles::is_far) each_product[0].template add_row_sums<T>(bias_gradients_);
    weights.store(by_pair(products));
    ATTNPOS_UNROLL
    for (int p = 0; p < products; ++p) {
      query_gradients_[p].add_product(each_product[p], loader_.key_tile(0, p));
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
      Gradient::add((turn + warp()) % Gradient::pieces, by_pair(p), loader_.query_tile(p), to,
                    pieces == warps ? key_gradient_ : to.start<float>(block_.keys, block_.head), first_key,
                    block_.seen_end);
    }
  }

  const Block<Tiles> block_;
  const Loader<Tiles> loader_;
  float* key_gradient_ = nullptr;  // of the warp's first piece
  Softmax softmax_[2];
  float bias_gradients_[2] = {};  // times the scale
  typename Tiles::Vectors query_gradients_[products];
};

}  // namespace attnpos::detail::gpu
// NOLINTEND(bugprone-implicit-widening-of-multiplication-result)
