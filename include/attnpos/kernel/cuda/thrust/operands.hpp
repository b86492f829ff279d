#pragma once

#include "attnpos/kernel/cuda/thrust/strip.hpp"

// The two sides of every product in a strip, copied to equal shapes so that one batched product serves
// all its heads and sequences. A Tile has a vector per query, a Panel one per key or table row.
namespace attnpos::detail::gpu {

enum class Move { load, store, add };

template <class S>
struct MoveTile {
  Move move;
  Strip strip;
  Matrices<S> tile;
  kernel::View view;
  S scale;

  ATTNPOS_HOST_DEVICE void operator()(Index n, Index c) const {
    const Query q = strip.query(n / tile.rows, n % tile.rows);
    S& own = tile(q.matrix, q.lane, c);
    if (move == Move::load) own = q.spare() ? S{0} : scale * q.row<const S>(view)[c];
    if (move == Move::load || q.spare()) return;
    S& out = const_cast<S*>(q.row<const S>(view))[c];
    out = scale * own + (move == Move::store ? S{0} : out);
  }
};

/// [query][channel], times `scale`. What flows back to the queries' side is collected in `sums`.
template <class S>
class Tile {
 public:
  Tile(Resources<S>& r, const Operand& source, double scale)
      : values(r.take(r.lanes, source.shape.size)),
        sums(r.take(r.lanes, source.shape.size)),
        source_(source),
        scale_(static_cast<S>(scale)) {}

  void load(const Strip& strip) const {
    run(strip, Move::load, values, source_);
    if (source_.gradient) zero(strip, sums);
  }
  void store_gradient(const Strip& strip) const {
    if (source_.gradient) run(strip, Move::add, sums, source_.gradient);
  }
  /// For the output, which is its own source.
  void store(const Strip& strip) const { run(strip, Move::store, sums, source_); }

  Matrices<S> values, sums;

 private:
  void run(const Strip& strip, Move move, const Matrices<S>& tile, const kernel::View& view) const {
    launch(strip.stream, strip.matrices() * tile.rows, tile.cols,
           MoveTile<S>{move, strip, tile, view, scale_});
  }

  Operand source_;
  S scale_;
};

template <class S>
struct LoadPanel {
  Per per;
  Strip strip;
  Matrices<S> panel;
  kernel::View source;

  ATTNPOS_HOST_DEVICE void operator()(Index n, Index c) const {
    const Index matrix = n / panel.rows;
    const Index r = n % panel.rows;
    const Span span = per == Per::key ? strip.all.keys.of(strip.sequence(matrix)) : Span{0, 0, panel.rows};
    panel(matrix, r, c) = r < span.count ? start_of<const S>(source, span, matrix % strip.heads,
                                                             strip.heads)[r * source.strides.tokens + c]
                                         : S{0};
  }
};

/// Each element of the target sums its own copies, so no two threads meet.
template <class S>
struct StorePanel {
  Per per;
  Strip strip;
  Matrices<S> gradient;
  kernel::MutableView target;

  ATTNPOS_HOST_DEVICE void operator()(Index n, Index column) const {
    const Index own = n / gradient.rows, r = n % gradient.rows;
    const Index group = column / gradient.cols, c = column % gradient.cols;
    const Range sequences = per == Per::key ? Range{own, own + 1} : Range{0, strip.sequences.size()};
    const Span span =
        per == Per::key ? strip.all.keys.of(strip.sequences.begin + own) : Span{0, 0, gradient.rows};
    if (r >= span.count) return;
    const Index sharing = strip.heads / target.shape.heads;
    S sum = 0;
    for (Index s = sequences.begin; s < sequences.end; ++s) {
      for (Index h = 0; h < sharing; ++h) sum += gradient(s * strip.heads + group * sharing + h, r, c);
    }
    start_of<S>(target, span, group, target.shape.heads)[r * target.strides.tokens + c] += sum;
  }
};

template <class S>
struct SumLanes {
  Matrices<S> out, x;
  Range rows;

  ATTNPOS_HOST_DEVICE void operator()(Index matrix, Index n) const {
    S sum = 0;
    for (Index lane = 0; lane < x.cols; ++lane) sum += x(matrix, rows.begin + n, lane);
    out(matrix, rows.begin + n, 0) += sum;
  }
};

/// A masked pair has the weight 0, but 0 times infinity is NaN: such a sum is taken again, without them.
template <class S>
struct MixVisible {
  Strip strip;
  Matrices<S> sums, weights, panel;

  ATTNPOS_HOST_DEVICE void operator()(Index n, Index c) const {
    const Query q = strip.query(n / sums.rows, n % sums.rows);
    S& sum = sums(q.matrix, q.lane, c);
    if (sum * 0 == 0) return;
    sum = 0;
    for (Index key = q.keys.begin; key < q.keys.end; ++key)
      sum += q.at(weights, key) * panel(q.matrix, key, c);
  }
};

/// [row][channel]: keys, values or table rows, and their gradient.
template <class S>
class Panel {
 public:
  Panel(Resources<S>& r, const Operand& source, Per per)
      : values(r.take(per == Per::key ? r.most_keys : source.shape.tokens, source.shape.size)),
        source_(source),
        per_(per),
        gradient_(r.take(r.if_backward(values.rows), values.cols)) {}

  explicit operator bool() const { return static_cast<bool>(source_); }

  void begin(const Strip& strip) const {
    launch(strip.stream, strip.matrices() * values.rows, values.cols,
           LoadPanel<S>{per_, strip, values, source_});
    zero(strip, gradient_);
  }

  void end(const Strip& strip) const {
    launch(strip.stream, (per_ == Per::key ? strip.sequences.size() : 1) * gradient_.rows,
           source_.gradient.shape.heads * values.cols,
           StorePanel<S>{per_, strip, gradient_, source_.gradient});
  }

  /// out[r][q] = panel[r] . tile[q]
  void dot(const Strip& strip, const Matrices<S>& out, const Tile<S>& tile) const {
    multiply(strip, {out, rows(strip)}, {values, rows(strip)}, {tile.values, {0, strip.lanes}, true}, false);
  }

  /// tile.sums[q] += sum over r of weights[r][q] panel[r]. Keys and values come first in their tile.
  void mix(const Strip& strip, const Tile<S>& tile, const Matrices<S>& weights) const {
    multiply(strip, {tile.sums, {0, strip.lanes}}, {weights, rows(strip), true}, {values, rows(strip)}, true);
    if (per_ == Per::key)
      launch(strip.stream, strip.matrices() * strip.lanes, values.cols,
             MixVisible<S>{strip, tile.sums, weights, values});
  }

  /// gradient[r] += sum over q of weights[r][q] tile[q]
  void add_gradient(const Strip& strip, const Matrices<S>& weights, const Tile<S>& tile) const {
    multiply(strip, {gradient_, rows(strip)}, {weights, rows(strip)}, {tile.values, {0, strip.lanes}}, true);
  }

  /// For one channel: gradient[r] += sum over q of weights[r][q]
  void add_gradient(const Strip& strip, const Matrices<S>& weights) const {
    launch(strip.stream, strip.matrices(), strip.keys.size(), SumLanes<S>{gradient_, weights, strip.keys});
  }

  void dot_backward(const Strip& strip, const Matrices<S>& out_gradient, const Tile<S>& tile) const {
    mix(strip, tile, out_gradient);
    add_gradient(strip, out_gradient, tile);
    tile.store_gradient(strip);
  }

  Matrices<S> values;

 private:
  struct Part {
    Matrices<S> whole;
    Range rows;
    bool transposed = false;
    Factor<Cuda<S>> factor() const { return {whole.first(rows), transposed}; }
  };

  Range rows(const Strip& strip) const { return per_ == Per::key ? strip.keys : Range{0, values.rows}; }

  void multiply(const Strip& strip, const Part& out, const Part& left, const Part& right,
                bool accumulate) const {
    if (rows(strip).size() == 0) return;
    GemmCall<S> call =
        gemm_call(out.whole.first(out.rows), left.factor(), right.factor(), accumulate,
                  {strip.matrices(), out.whole.stride(), left.whole.stride(), right.whole.stride()});
    call.tf32 = strip.tf32;
    gemm(strip.stream, call);
  }

  Operand source_;
  Per per_;
  Matrices<S> gradient_;
};

}  // namespace attnpos::detail::gpu
