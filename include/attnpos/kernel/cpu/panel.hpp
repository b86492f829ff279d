#pragma once

#include <optional>

#include "attnpos/kernel/cpu/lone_query.hpp"
#include "attnpos/kernel/cpu/query_tile.hpp"
#include "attnpos/kernel/cpu/row_buffers.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// Whether the products of `source` with a tile of `other` can go by pairs of bfloat16.
template <class S>
bool can_pair(const kernel::View& source, const kernel::View& other) {
  return has_pairs<S> && source.type == kernel::Type::bfloat16 && other.type == source.type &&
         source.strides.size == 1 && source.shape.size % 2 == 0 && source.shape.size >= Vector<S>::size &&
         pairs_are_faster();
}

/// The other side of every product in a strip: one head's keys, values or table rows, and their gradient.
template <class S>
class Panel {
 public:
  /// With `paired`, the tiles hold pairs too.
  Panel(Resources<S>& r, const Operand& source, Per per, Access access = Access::by_panel,
        bool paired = false)
      : size_(source.shape.size),
        rows_(r, source, per, access, paired ? Form::pairs_of_channels : Form::numbers),
        gradient_(r, source, per, round_up(size_, Vector<S>::size)),
        room_(paired ? r.lanes(RowReader<S>::panel_rows).view({0, RowReader<S>::panel_rows}, strip_lanes)
                     : r.scratch(2, size_)) {
    if (paired) paired_rows_.emplace(r, source, per, access, Form::pairs_of_rows);
  }

  void begin(const Head& head) {
    rows_.begin(head);
    if (paired_rows_) paired_rows_->begin(head);
    gradient_.begin(head);
  }
  void end() { gradient_.end(); }

  /// Those of a strip's keys, for Access::at_once.
  ConstRows<S> rows(const Strip<S>& strip) { return rows_.get(strip.key_places()); }
  Rows<S> gradient(const Strip<S>& strip) { return gradient_.get(strip.key_places()); }

  /// out[r][q] = panel[r] . tile[q]
  void dot(Lanes<S> out, const Pairs<S>& pairs, const Tile<S>& tile) {
    const Index tiled = tiled_queries(pairs);
    pairs.for_each_block(tiled, rows_.most_at_once(), [&](Range rows, Range own, Range lanes) {
      const Strided<S> left = as_stored(rows_.get(own));
      const Rows<S> to = out.view(rows, tiled).col_range(lanes);
      if (!paired_rows_) return multiply<S>(to, left, tile.lanes().col_range(lanes), {}, pairs.ahead);
      multiply_pairs(to, left, tile.paired_lanes().col_range(lanes), {}, tile.scale(), pairs.ahead);
    });
    if (tiled >= pairs.queries) return;
    pairs.for_each_run(pairs.rows, rows_.most_at_once(), [&](Range rows, Range own) {
      lone_dot<S>({out.at(rows.begin, tiled)}, rows_.get(own), tile.rows().row(tiled));
    });
  }

  /// out[channel][q] += sum over r of weights[r][q] panel[r][channel]
  void mix(Lanes<S> out, const Pairs<S>& pairs, Lanes<S> weights) {
    if (pairs.masked_by != nullptr && hides_non_finite(*pairs.masked_by))
      return mix_visible(out, *pairs.masked_by, weights);
    const Index tiled = tiled_queries(pairs);
    // A block of both factors also stays in L1 while the tile passes over them.
    pairs.for_each_block(
        tiled, paired_rows_ ? 2 * keys_per_sum : keys_per_sum, [&](Range rows, Range own, Range lanes) {
          const Rows<S> sums = out.view({0, size_}, tiled).col_range(lanes);
          const Rows<S> right = weights.view(rows, tiled).col_range(lanes);
          if (!paired_rows_)
            return multiply<S>(sums, as_transposed(rows_.get(own)), right, sums, pairs.ahead);
          if constexpr (has_pairs<S>) {
            const ConstRows<S> left = paired_rows_->get(own);
            pair_rows<S>(room_, right, paired_rows_->rows_before(own));
            multiply_pairs(sums, as_transposed(left), room_.row_range({0, left.rows}), sums, 1, pairs.ahead);
          }
        });
    if (tiled >= pairs.queries) return;
    pairs.for_each_run(pairs.rows, rows_.most_at_once(), [&](Range rows, Range own) {
      lone_mix<S>({out.at(0, tiled)}, rows_.get(own), {weights.at(rows.begin, tiled)}, room_);
    });
  }

  /// gradient[r] += sum over q of weights[r][q] tile[q]
  void add_gradient(const Pairs<S>& pairs, Lanes<S> weights, const Tile<S>& tile) {
    if (!gradient_) return;
    const Index at_once = paired_rows_ ? room_.rows / tile_rows * tile_rows : longest_sequence;
    pairs.for_each_block(pairs.queries, at_once, [&](Range rows, Range own, Range lanes) {
      const Rows<S> out = gradient_.get(own);
      const Rows<S> left =
          weights.view(rows, strip_lanes).col_range({lanes.begin, round_up(lanes.end, Vector<S>::size)});
      if (!paired_rows_)
        return multiply<S>(out, as_stored<S>(left), tile.rows().row_range(lanes), out, pairs.ahead);
      if constexpr (has_pairs<S>) {
        pair_columns<S>(room_, left);
        multiply_pairs(out, as_stored<S>(room_),
                       tile.paired_rows().row_range({lanes.begin / 2, divide_up(lanes.end, 2)}), out,
                       tile.scale(), pairs.ahead);
      }
    });
  }

  void dot_backward(const Pairs<S>& pairs, Lanes<S> out_gradient, const Tile<S>& tile) {
    mix(tile.gradient(), pairs, out_gradient);
    add_gradient(pairs, out_gradient, tile);
  }

 private:
  Index tiled_queries(const Pairs<S>& pairs) const {
    return paired_rows_ ? round_up(pairs.queries, Vector<S>::size) : tiled_lanes<S>(pairs.queries);
  }

  /// out = initial + scale left right
  static void multiply_pairs([[maybe_unused]] const Rows<S>& out, [[maybe_unused]] const Strided<S>& left,
                             [[maybe_unused]] ConstRows<S> right,
                             [[maybe_unused]] const ConstRows<S>& initial, [[maybe_unused]] S scale,
                             [[maybe_unused]] Lookahead* ahead) {
    if constexpr (has_pairs<S>)
      multiply<S, PairProducts>(out, {left.data, left.row_stride, left.col_stride, scale}, right, initial,
                                ahead);
  }

  /// A masked pair has the weight 0, but 0 times infinity is NaN. A pair of rows may reach one key further.
  bool hides_non_finite(const Strip<S>& strip) const {
    const Index further = paired_rows_ ? 1 : 0;
    const Range reach = rows_.reach();
    bool finite = true;
    strip.for_each_run(strip.keys, [&](Range rows, Index shift) {
      const auto place = [&](Index row) { return clamped(row, rows.begin, rows.end) + shift; };
      finite =
          finite &&
          rows_.host().is_finite(
              {larger(rows.begin + shift - further, reach.begin), place(strip.common.begin)}) &&
          rows_.host().is_finite({place(strip.common.end), smaller(rows.end + shift + further, reach.end)});
    });
    return !finite;
  }

  [[gnu::cold]] void mix_visible(Lanes<S> out, const Strip<S>& strip, Lanes<S> weights) const {
    strip.for_each_key([&](Index key, Index place) {
      for (Index lane = 0; lane < strip.query_rows.size(); ++lane) {
        if (key < strip.visible(lane).begin || key >= strip.visible(lane).end) continue;
        for (Index c = 0; c < size_; ++c)
          *out.at(c, lane) += *weights.at(key, lane) * rows_.host().number(place, c);
      }
    });
  }

  Index size_;
  RowReader<S> rows_;
  std::optional<RowReader<S>> paired_rows_;
  RowGradient<S> gradient_;
  Rows<S> room_;  // for pairs of weights, or else for a lone query's sums
};

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
