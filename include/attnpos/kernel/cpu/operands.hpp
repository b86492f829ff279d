#pragma once

#include "attnpos/core/error.hpp"
#include "attnpos/kernel/cpu/lone_query.hpp"
#include "attnpos/kernel/cpu/resources.hpp"

// The two sides of every product in a strip: a Tile has a vector per query, a Panel one per key or table row.
namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// One head's slice of a strip's query rows, times `scale`.
template <class S>
class Tile {
 public:
  /// If `loaded_before` holds the same numbers, as it does for most terms, this tile shares its memory
  /// and leaves loading and storing to it.
  Tile(Resources<S>& resources, const Operand& source, double scale, const Tile* loaded_before = nullptr)
      : source_(source),
        scale_(static_cast<S>(scale)),
        size_(source.shape.size),
        backward_(resources.call.backward()),
        lanes_(resources.lanes(size_)),
        gradient_(resources.lanes(backward_ ? size_ : 0)),
        rows_(resources.scratch(strip_lanes, round_up(size_, Vector<S>::size))) {
    const auto same = [](const auto& a, const auto& b) {
      return a.data == b.data && a.shape == b.shape && a.strides == b.strides;
    };
    if (loaded_before == nullptr || loaded_before->scale_ != scale_ ||
        !same(loaded_before->source_, source) || !same(loaded_before->source_.gradient, source.gradient))
      return;
    borrows_ = true;
    lanes_ = loaded_before->lanes_;
    gradient_ = loaded_before->gradient_;
    rows_ = loaded_before->rows_;
  }

  void load(const Strip<S>& strip) {
    query_rows_ = strip.query_rows;
    width_ = strip.width;
    if (borrows_) return;
    if (backward_) gradient_.zero({0, size_});
    const ConstRows<S> from = strip.head.template rows<S>(source_, strip.head.queries).row_range(query_rows_);
    for (Index r = 0; r < from.rows; ++r) {
      sweep<S>(size_, [in = from.row(r), out = rows_.row(r), scale = scale_]<class V>(V, Index c) {
        (V::load(in + c) * scale).store(out + c);
      });
      for (Index c = size_; c < rows_.cols; ++c) rows_(r, c) = 0;
    }
    zero_rows(rows_.row_range({from.rows, width_}));
    copy_transposed<S>(lanes(), rows_.block({0, width_}, {0, size_}));
  }

  Rows<S> lanes() const { return lanes_.view({0, size_}, width_); }          // [channel][query]
  Rows<S> rows() const { return rows_.row_range({0, query_rows_.size()}); }  // [query][channel, padded]
  Lanes<S> gradient() const { return gradient_; }                            // [channel][query]

  /// Adds `gradient` to the source's. Overwrites `rows`.
  void store_gradient(const Head& head) const {
    if (borrows_ || !source_.gradient) return;
    copy_transposed<S>(rows_.row_range({0, width_}), gradient_.view({0, size_}, width_));
    add_rows<S>(head.rows<S>(source_.gradient, head.queries).row_range(query_rows_), rows_, scale_);
  }

 private:
  const Operand& source_;
  S scale_;
  Index size_;
  bool backward_;
  bool borrows_ = false;
  Lanes<S> lanes_;
  Lanes<S> gradient_;
  Rows<S> rows_;
  Range query_rows_;

  Index width_ = 0;
};

/// One head's keys, values or table rows, and their gradient.
template <class S>
class Panel {
 public:
  Panel(Resources<S>& resources, const Operand& source, Per per)
      : resources_(resources),
        source_(source),
        per_(per),
        size_(source.shape.size),
        lone_sums_(resources.scratch(2, size_)) {
    const Index rows = per == Per::key ? resources.most_keys : source.shape.tokens;
    if (source.strides.tokens != size_) copy_ = resources.scratch(rows, size_);
    if (resources.call.backward()) gradient_copy_ = resources.scratch(rows, round_up(size_, Vector<S>::size));
  }

  /// Rows a whole model's width apart crowd a few cache sets, so those read often are copied together.
  void begin(const Head& head) {
    in_place_ = per_ == Per::key ? head.rows<S>(source_, head.keys) : head.rows<S>(source_);
    values_ = copy_ && !head.in_place() ? copy_ : in_place_;
    target_ = resources_.gradient(source_, head, per_);
    const bool direct =
        target_ && gradient_copy_.cols == size_ && (head.in_place() || target_.stride == size_);
    gradient_ = direct ? target_ : gradient_copy_;
    ready_ = {};
  }

  /// Rows are copied just before a strip first sees them, which spreads the wait for memory.
  void reach(Range rows) {
    if (rows.size() <= 0) return;
    if (ready_.size() == 0) ready_ = {rows.begin, rows.begin};
    for (const Range fresh : {Range{rows.begin, ready_.begin}, Range{ready_.end, rows.end}}) {
      if (fresh.size() <= 0) continue;
      if (values_.data != in_place_.data) copy_rows(copy_.row_range(fresh), in_place_.row_range(fresh));
      if (gradient_.data != target_.data) zero_rows(gradient_.row_range(fresh));
    }
    ready_ = {smaller(ready_.begin, rows.begin), larger(ready_.end, rows.end)};
  }

  void end() const {
    if (target_ && gradient_.data != target_.data)
      add_rows<S>(target_.row_range(ready_), gradient_.row_range(ready_));
  }

  const S* row(Index r) const { return values_.row(r); }
  S* gradient_row(Index r) const { return gradient_.row(r); }

  /// out[r][q] = panel[r] . tile[q]
  void dot(Lanes<S> out, const Pairs<S>& pairs, const Tile<S>& tile) const {
    const Index tiled = tiled_lanes<S>(pairs.queries);
    pairs.for_each_block(tiled, [&](Range rows, Range lanes) {
      multiply<S>(out.view(rows, tiled).col_range(lanes), as_stored(values_.row_range(rows)),
                  tile.lanes().col_range(lanes), {}, pairs.ahead);
    });
    if (tiled < pairs.queries) lone_dot(out, tiled, values_, pairs.rows, tile.rows().row(tiled));
  }

  /// out[channel][q] += sum over r of weights[r][q] panel[r][channel]
  void mix(Lanes<S> out, const Pairs<S>& pairs, Lanes<S> weights) const {
    if (pairs.masked_by != nullptr && hides_non_finite(*pairs.masked_by))
      return mix_visible(out, *pairs.masked_by, pairs.rows, weights);
    const Index tiled = tiled_lanes<S>(pairs.queries);
    pairs.for_each_block(tiled, [&](Range rows, Range lanes) {
      const Rows<S> sums = out.view({0, size_}, tiled).col_range(lanes);
      // A block of both factors also stays in L1 while the tile passes over them.
      for (Index r = rows.begin; r < rows.end; r += keys_per_sum) {
        const Range some{r, smaller(r + keys_per_sum, rows.end)};
        multiply<S>(sums, as_transposed(values_.row_range(some)), weights.view(some, tiled).col_range(lanes),
                    sums, pairs.ahead);
      }
    });
    if (tiled < pairs.queries) lone_mix(out, tiled, values_, pairs.rows, weights, lone_sums_);
  }

  /// gradient[r] += sum over q of weights[r][q] tile[q]
  void add_gradient(const Pairs<S>& pairs, Lanes<S> weights, const Tile<S>& tile) const {
    if (!target_) return;
    pairs.for_each_block(pairs.queries, [&](Range rows, Range lanes) {
      const Rows<S> out = gradient_.row_range(rows);
      multiply<S>(out, as_stored<S>(weights.view(rows, strip_lanes).col_range(lanes)),
                  tile.rows().row_range(lanes), out, pairs.ahead);
    });
  }

  void dot_backward(const Pairs<S>& pairs, Lanes<S> out_gradient, const Tile<S>& tile) const {
    mix(tile.gradient(), pairs, out_gradient);
    add_gradient(pairs, out_gradient, tile);
  }

 private:
  /// A masked pair has the weight 0, but 0 times infinity is NaN.
  bool hides_non_finite(const Strip<S>& strip) const {
    Vector<S> wide(0);
    S rest = 0;
    const Range hidden[] = {Range{strip.keys.begin, strip.common.begin},
                            Range{strip.common.end, strip.keys.end}};
    for (const Range rows : hidden) {
      for (Index r = rows.begin; r < rows.end; ++r) {
        const S* const row = values_.row(r);
        Vector<S> sum(0);
        Index c = 0;
        for (; c + Vector<S>::size <= size_; c += Vector<S>::size) sum += Vector<S>::load(row + c);
        for (; c < size_; ++c) rest += row[c];
        wide += sum;
      }
    }
    return !is_finite(((wide + rest) * S{0}).sum());
  }

  [[gnu::cold]] void mix_visible(Lanes<S> out, const Strip<S>& strip, Range rows, Lanes<S> weights) const {
    for (Index lane = 0; lane < strip.query_rows.size(); ++lane) {
      const Range seen = strip.visible(lane);
      for (Index key = larger(seen.begin, rows.begin); key < smaller(seen.end, rows.end); ++key) {
        for (Index c = 0; c < size_; ++c) *out.at(c, lane) += *weights.at(key, lane) * values_(key, c);
      }
    }
  }

  const Resources<S>& resources_;
  const Operand& source_;
  Per per_;
  Index size_;
  Rows<S> lone_sums_;
  Rows<S> copy_;
  Rows<S> gradient_copy_;
  ConstRows<S> in_place_;
  ConstRows<S> values_;
  Rows<S> gradient_;
  Rows<S> target_;
  Range ready_;
};

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
