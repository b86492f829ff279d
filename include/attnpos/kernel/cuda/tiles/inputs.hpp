#pragma once

#include "attnpos/kernel/cuda/tiles/block.hpp"
#include "attnpos/kernel/rules/table_lanes.hpp"

// How a thread reads each kind of a rule's input, and collects its gradient.
// NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result): a tile is small
namespace attnpos::detail::gpu {

/// One of a thread's queries with its keys in one tile.
template <class Tiling>
struct PairRow {
  int r;
  KeyTile tile;
  int first_key;                                           // of the thread's
  const float* per_key;                                    // the thread's in shared memory, for each slot
  typename Tiling::Row content, second, distance, offset;  // `second` is a rule's pair_product
  typename Tiling::Row content_gradient, second_gradient;
};

/// The numbers of a view for the thread's query r.
template <class Tiling>
ATTNPOS_WARP float* of_query(const Block<Tiling>& block, const Strided& view, int r) {
  return view.start<float>(block.queries, block.head) + Index{block.own(r).row} * view.token;
}

/// What an input is at one pair. It holds no address of the thread's own, so that all stays in registers.
struct NumberAt {
  float value;
};

/// The gradient of an input at the thread's key n.
template <class At>
struct PairGradient {
  int n;
  float gradient;
  At here, before;  // at this key and at the one before
  bool scored, saturated;
};

/// What an input does unless it says otherwise.
template <class Tiling>
struct TileInput {
  using At = NumberAt;

  ATTNPOS_WARP void begin(const Block<Tiling>&, const auto& /*source*/) {}
  ATTNPOS_WARP void end_tile(const Block<Tiling>&, const auto& /*source*/, int /*first_key*/) {}
  ATTNPOS_WARP void end(const auto& /*source*/) {}
};

/// A per_head or a per_query.
template <class Tiling>
class NumberByQuery : public TileInput<Tiling> {
 public:
  ATTNPOS_WARP void begin(const Block<Tiling>& block, const TileOperand& input) {
    ATTNPOS_UNROLL
    for (int r = 0; r < Tiling::rows; ++r)
      rows_[r] = {*of_query(block, input.value, r), 0, of_query(block, input.gradient, r)};
  }
  ATTNPOS_WARP NumberAt at(const PairRow<Tiling>& pairs, int) const { return {rows_[pairs.r].value}; }

  ATTNPOS_WARP void send(const TileOperand&, PairRow<Tiling>& pairs, const PairGradient<NumberAt>& pair) {
    rows_[pairs.r].gradient += pair.gradient;
  }
  ATTNPOS_WARP void end(const TileOperand& input) {
    ATTNPOS_UNROLL
    for (const Own& own : rows_) {
      const float total = quad_sum(own.gradient);
      if (lane_in_quad() == 0 && input.gradient.data != nullptr) reduce_add(own.sum, total);
    }
  }

 private:
  struct Own {
    float value, gradient;
    float* sum;
  } rows_[Tiling::rows];
};

/// A per_key, which arrives in its `Slot` with each tile.
template <class Tiling, int Slot>
class NumberByKey : public TileInput<Tiling> {
  static constexpr int run = Tiling::run;

 public:
  ATTNPOS_WARP NumberAt at(const PairRow<Tiling>& pairs, int n) const {
    return {pairs.per_key[Slot * Tiling::keys + n]};
  }

  ATTNPOS_WARP void send(const TileOperand&, PairRow<Tiling>& pairs, const PairGradient<NumberAt>& pair) {
    sums_[pair.n] = pairs.r == 0 ? pair.gradient : sums_[pair.n] + pair.gradient;
  }

  /// Sums over the warp's queries. Each exchange halves a thread's keys, while it has several.
  ATTNPOS_WARP void end_tile(const Block<Tiling>& block, const TileOperand& input, int first) {
    ATTNPOS_UNROLL
    for (int mask = 16, half = run / 2; mask >= 4; mask /= 2, half /= 2) {
      const bool upper = (lane() & mask) != 0;
      first += upper ? half : 0;
      if (half == 0) sums_[0] += shuffle_xor(sums_[0], mask);
      if (half == 0 && upper) return;
      ATTNPOS_UNROLL
      for (int n = 0; n < run / 2; ++n) {
        if (n < half)
          sums_[n] =
              (upper ? sums_[n + half] : sums_[n]) + shuffle_xor(upper ? sums_[n] : sums_[n + half], mask);
      }
    }
    const Strided& to = input.gradient;
    ATTNPOS_UNROLL
    for (int n = 0; n < (run + 7) / 8; ++n) {
      if (to.data != nullptr && first + n < block.seen_end)
        reduce_add(to.start<float>(block.keys, block.head) + Index{first + n} * to.token, sums_[n]);
    }
  }

 private:
  typename Tiling::Row sums_;
};

/// A pair_product, which the tensor cores find beside the content.
template <class Tiling>
struct SecondProduct : TileInput<Tiling> {
  ATTNPOS_WARP NumberAt at(const PairRow<Tiling>& pairs, int n) const { return {pairs.second[n]}; }
  ATTNPOS_WARP void send(const TileOperand&, PairRow<Tiling>& pairs, const PairGradient<NumberAt>& pair) {
    pairs.second_gradient[pair.n] += pair.gradient;
  }
};

/// A curve at one pair, and where it was read.
template <class V, InputKind Kind>
struct CurveAt {
  const float* table;
  float last_row;
  int row;
  float share;  // of the next row

  /// As rules::CurvePlace, but the last row is a share of 1 above the one before it: no copy follows a host's
  /// table.
  ATTNPOS_WARP rules::CurvePoint<V> read(V position) {
    const float within = fminf(fmaxf(position.value, 0), last_row);
    row = static_cast<int>(fminf(within, last_row - 1));
    share = within - static_cast<float>(row);
    const float share_or_nan = if_at_most(position, position, share, position).value;
    const V at_row = load_constant(table + row), at_next = load_constant(table + row + 1);
    const rules::CurvePoint<V> point =
        Kind == InputKind::head_curve
            ? rules::between_rows(at_row, at_next, V(share_or_nan))
            : rules::CurvePoint<V>{at_row + share_or_nan * (at_next - at_row), at_next - at_row};
    return {point.value, if_less(V(within), V(last_row), point.rise, V(0))};
  }
};

/// A head_curve, or a query_curve's products with each query. The gradients of two rows wait in registers
/// until the position moves on.
template <class Tiling, InputKind Kind>
class CurveByQuery : public TileInput<Tiling> {
 public:
  using At = CurveAt<typename Tiling::Lane, Kind>;

  ATTNPOS_WARP void begin(const Block<Tiling>& block, const TileOperand& input) {
    last_row_ = static_cast<float>(input.value.size - 1);
    ATTNPOS_UNROLL
    for (int r = 0; r < Tiling::rows; ++r)
      rows_[r] = {of_query(block, input.value, r), of_query(block, input.gradient, r)};
  }
  ATTNPOS_WARP At at(const PairRow<Tiling>& pairs, int) const {
    return {rows_[pairs.r].table, last_row_, 0, 0};
  }

  /// The tests on `before` fold away where a saturated sum keeps the position for a whole tile.
  ATTNPOS_WARP void send(const TileOperand& input, PairRow<Tiling>& pairs, const PairGradient<At>& pair) {
    Own& own = rows_[pairs.r];
    const bool moved = pair.here.row != (pair.n == 0 ? own.row : pair.before.row);
    if (pair.saturated && pair.n > 0 &&
        (moved || same_bits<Register>(pair.here.share) != same_bits<Register>(pair.before.share)))
      own.share(pair.before.share);
    if (moved) own.leave_for(pair.here.row, input.gradient.data != nullptr);
    own.row = pair.here.row;
    own.unshared += pair.scored ? pair.gradient : 0;
    if (!pair.saturated || pair.n == Tiling::run - 1) own.share(pair.here.share);
  }

  ATTNPOS_WARP void end(const TileOperand& input) {
    ATTNPOS_UNROLL
    for (Own& own : rows_) own.leave_for(no_row, input.gradient.data != nullptr);
  }

 private:
  static constexpr int no_row = -2;

  struct Own {
    const float* table;
    float* sums;  // of the gradient
    int row = no_row;
    float of_row = 0, of_next = 0;
    float unshared = -0.0F;  // not yet shared between the two

    ATTNPOS_WARP void share(float with_next) {
      of_row += unshared * (1 - with_next);
      of_next += unshared * with_next;
      unshared = -0.0F;
    }

    /// Most often for the row before, which keeps one of the two.
    ATTNPOS_WARP void leave_for(int other, bool wanted) {
      const bool keeps_one = other + 1 == row;
      if (wanted && row != no_row) {
        reduce_add(sums + row + 1, of_next);
        if (!keeps_one) reduce_add(sums + row, of_row);
      }
      of_next = keeps_one ? of_row : 0;
      of_row = 0;
    }
  } rows_[Tiling::rows];
  float last_row_;
};

/// An `indexed` table.
template <class Tiling, InputKind Kind>
class TableByPair : public TileInput<Tiling> {
 public:
  struct At {
    Int64 number;  // of the entry that was read
  };

  ATTNPOS_WARP At at(const PairRow<Tiling>&, int) const { return {0}; }

  ATTNPOS_WARP void send(const IndexedTable& table, PairRow<Tiling>& pairs, const PairGradient<At>& pair) {
    if (Kind == InputKind::indexed) rows_[pairs.r].add(table, pair.here.number, true, pair.gradient);
  }
  ATTNPOS_WARP void end(const IndexedTable& table) {
    ATTNPOS_UNROLL
    for (auto& own : rows_) own.flush(table);
  }

 private:
  rules::TableGradient<typename Tiling::Lane> rows_[Tiling::rows];
};

template <class Tiling, InputKind Kind, int PerKeySlot>
using NumberOnTiles = std::conditional_t<
    Kind == InputKind::per_key, NumberByKey<Tiling, PerKeySlot>,
    std::conditional_t<Kind == InputKind::pair_product, SecondProduct<Tiling>, NumberByQuery<Tiling>>>;
template <class Tiling, InputKind Kind, int PerKeySlot>
using InputOnTiles = std::conditional_t<is_table(Kind), TableByPair<Tiling, Kind>,
                                        std::conditional_t<rules::is_curve(Kind), CurveByQuery<Tiling, Kind>,
                                                           NumberOnTiles<Tiling, Kind, PerKeySlot>>>;

}  // namespace attnpos::detail::gpu
// NOLINTEND(bugprone-implicit-widening-of-multiplication-result)
