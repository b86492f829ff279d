#pragma once

#include "attnpos/backend/cuda/attention/strip.hpp"

// The two sides of every product in a strip, copied to equal shapes so that one batched product serves
// all its heads and sequences. A Tile has a vector per query, a Panel one per key or table row.
namespace attnpos::detail::gpu {

enum class Move { load, store, add_to_source };

template <class S>
struct MoveTile {
  Move move;
  Strip<S> strip;
  Matrices<S> tile;
  ConstRows<S> from;
  Rows<S> to;
  S scale;

  ATTNPOS_HOST_DEVICE void operator()(Index n, Index c) const {
    const Query q = strip.query(n / tile.rows, n % tile.rows);
    S& own = tile(q.matrix, q.lane, c);
    const Index col = q.head * tile.cols + c;
    if (move == Move::load) {
      own = q.row < 0 ? S{0} : scale * from(q.row, col);
    } else if (q.row >= 0) {
      to(q.row, col) = scale * own + (move == Move::store ? S{0} : to(q.row, col));
    }
  }
};

/// [query][channel], times `scale`. What flows back to the queries' side is collected in `sums`.
template <class S>
class Tile {
 public:
  Tile(Resources<S>& resources, const Operand<Cuda<S>>& source, S scale)
      : values(resources.take(source ? resources.lanes : 0,
                              larger(source.value.cols, source.gradient.cols) / resources.problem.heads)),
        sums(resources.take(source.gradient ? resources.lanes : 0, values.cols)),
        source_(source),
        scale_(scale) {}

  void load(const Strip<S>& strip) const {
    run(strip, {Move::load, strip, values, source_.value, {}, scale_});
    zero(strip, sums);
  }
  void store(const Strip<S>& strip) const {
    run(strip, {source_ ? Move::add_to_source : Move::store, strip, sums, {}, source_.gradient, scale_});
  }

  Matrices<S> values;
  Matrices<S> sums;

 private:
  static void run(const Strip<S>& strip, const MoveTile<S>& move) {
    launch(strip.matrices() * move.tile.rows, move.tile.cols, move);
  }

  Operand<Cuda<S>> source_;
  S scale_;
};

/// `key_vectors` are keys that only `dot` and `mix` read. Forward, those of one sequence are read in place,
/// so that a decoded token does not copy the cache.
enum class PanelKind { keys, key_vectors, table };

template <class S>
struct LoadPanel {
  PanelKind kind;
  Strip<S> strip;
  Matrices<S> panel;
  ConstRows<S> source;

  ATTNPOS_HOST_DEVICE void operator()(Index n, Index c) const {
    const Index matrix = n / panel.rows;
    const Index r = n % panel.rows;
    const Range rows =
        kind != PanelKind::table ? strip.key_rows(strip.sequence(matrix)) : Range{0, source.rows};
    const Index group = group_of(matrix % strip.heads, strip.heads, source.cols / panel.cols);
    panel(matrix, r, c) = r < rows.size() ? source(rows.begin + r, group * panel.cols + c) : S{0};
  }
};

/// Each element of the target sums its own copies, so no two threads meet.
template <class S>
struct StorePanel {
  PanelKind kind;
  Strip<S> strip;
  Matrices<S> gradient;
  Rows<S> target;

  ATTNPOS_HOST_DEVICE void operator()(Index n, Index col) const {
    const Index own = n / gradient.rows;
    const Index r = n % gradient.rows;
    const Range sequences = kind != PanelKind::table ? Range{own, own + 1} : Range{0, strip.sequences.size()};
    const Range rows =
        kind != PanelKind::table ? strip.key_rows(strip.sequences.begin + own) : Range{0, target.rows};
    if (r >= rows.size()) return;
    const Index sharing = strip.heads / (target.cols / gradient.cols);
    S sum = 0;
    for (Index s = sequences.begin; s < sequences.end; ++s) {
      for (Index h = 0; h < sharing; ++h)
        sum += gradient(s * strip.heads + col / gradient.cols * sharing + h, r, col % gradient.cols);
    }
    target(rows.begin + r, col) += sum;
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
  Strip<S> strip;
  Matrices<S> sums, weights;
  ConstRows<S> source;

  ATTNPOS_HOST_DEVICE void operator()(Index n, Index c) const {
    const Query q = strip.query(n / sums.rows, n % sums.rows);
    S& sum = sums(q.matrix, q.lane, c);
    if (sum * 0 == 0) return;
    sum = 0;
    const Index col = group_of(q.head, strip.heads, source.cols / sums.cols) * sums.cols + c;
    for (Index key = q.keys.begin; key < q.keys.end; ++key)
      sum += q.at(weights, key) * source(strip.first_key_row(q) + key, col);
  }
};

/// [row][channel]: keys, values or table rows of `size` channels, and their gradient.
template <class S>
class Panel {
 public:
  Panel(Resources<S>& resources, const Operand<Cuda<S>>& source, PanelKind kind, Index size)
      : values(resources.take(!source || in_place(resources, kind) ? 0
                              : kind != PanelKind::table           ? resources.most_keys
                                                                   : source.value.rows,
                              size)),
        source_(source),
        kind_(kind),
        in_place_(in_place(resources, kind)),
        gradient_(resources.take(source.gradient ? values.rows : 0, size)) {}

  explicit operator bool() const { return static_cast<bool>(source_); }

  void begin(const Strip<S>& strip) const {
    launch(strip.matrices() * values.rows, values.cols, LoadPanel<S>{kind_, strip, values, source_.value});
    zero(strip, gradient_);
  }

  void end(const Strip<S>& strip) const {
    launch((kind_ != PanelKind::table ? strip.sequences.size() : 1) * gradient_.rows, source_.gradient.cols,
           StorePanel<S>{kind_, strip, gradient_, source_.gradient});
  }

  /// out[r][q] = panel[r] . tile[q]
  void dot(const Strip<S>& strip, const Matrices<S>& out, Range rows, const Tile<S>& tile) const {
    if (in_place_)
      return multiply_in_place(strip, rows, {out, rows}, {tile.values, {0, strip.lanes}, true}, true);
    multiply(strip, rows, {out, rows}, {values, rows}, {tile.values, {0, strip.lanes}, true}, false);
  }

  /// tile.sums[q] += sum over r of weights[r][q] panel[r]. Keys and values come first in their tile.
  void mix(const Strip<S>& strip, const Tile<S>& tile, Range rows, const Matrices<S>& weights) const {
    if (in_place_) {
      multiply_in_place(strip, rows, {tile.sums, {0, strip.lanes}}, {weights, rows, true}, false);
    } else {
      multiply(strip, rows, {tile.sums, {0, strip.lanes}}, {weights, rows, true}, {values, rows}, true);
    }
    if (kind_ != PanelKind::table)
      launch(strip.matrices() * strip.lanes, values.cols,
             MixVisible<S>{strip, tile.sums, weights, source_.value});
  }

  /// gradient[r] += sum over q of weights[r][q] tile[q]
  void add_gradient(const Strip<S>& strip, Range rows, const Matrices<S>& weights,
                    const Tile<S>& tile) const {
    multiply(strip, rows, {gradient_, rows}, {weights, rows}, {tile.values, {0, strip.lanes}}, true);
  }

  /// For one channel: gradient[r] += sum over q of weights[r][q]
  void add_gradient(const Strip<S>& strip, Range rows, const Matrices<S>& weights) const {
    launch(strip.matrices(), rows.size(), SumLanes<S>{gradient_, weights, rows});
  }

  void dot_backward(const Strip<S>& strip, Range rows, const Matrices<S>& out_gradient,
                    const Tile<S>& tile) const {
    mix(strip, tile, rows, out_gradient);
    add_gradient(strip, rows, out_gradient, tile);
  }

  Matrices<S> values;

 private:
  struct Part {
    Matrices<S> whole;
    Range rows;
    bool transposed = false;
    Factor<Cuda<S>> factor() const { return {whole.first(rows), transposed}; }
  };

  static void multiply(const Strip<S>& strip, Range rows, const Part& out, const Part& left,
                       const Part& right, bool accumulate) {
    if (rows.size() == 0) return;
    gemm(gemm_call<Cuda<S>>(
        out.whole.first(out.rows), left.factor(), right.factor(), accumulate,
        {strip.matrices(), out.whole.stride(), left.whole.stride(), right.whole.stride()}));
  }

  static bool in_place(const Resources<S>& resources, PanelKind kind) {
    return kind == PanelKind::key_vectors && !resources.backward() &&
           resources.problem.layout->sequences() == 1;
  }

  /// out = source other, or out += other source. A batch has one head of each group.
  void multiply_in_place(const Strip<S>& strip, Range rows, Part out, Part other, bool source_first) const {
    const Index groups = source_.value.cols / values.cols;
    const Index sharing = strip.heads / groups;
    const Factor<Cuda<S>> source{source_.value.block(rows, {0, values.cols})};
    const Index other_stride = sharing * other.whole.stride();
    for (Index head = 0; head < sharing && rows.size() > 0; ++head) {
      gemm(
          gemm_call<Cuda<S>>(out.whole.first(out.rows), source_first ? source : other.factor(),
                             source_first ? other.factor() : source, !source_first,
                             {groups, sharing * out.whole.stride(), source_first ? values.cols : other_stride,
                              source_first ? other_stride : values.cols}));
      out.whole.data += out.whole.stride();
      other.whole.data += other.whole.stride();
    }
  }

  Operand<Cuda<S>> source_;
  PanelKind kind_;
  bool in_place_;
  Matrices<S> gradient_;
};

}  // namespace attnpos::detail::gpu
