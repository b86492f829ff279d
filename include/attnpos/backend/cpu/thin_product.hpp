#pragma once

#include <cstdint>

#include "attnpos/backend/arguments.hpp"
#include "attnpos/backend/cpu/threads.hpp"
#include "attnpos/backend/cpu/tile.hpp"

// One row times a matrix, as in decoding. Each weight serves once, so reading it is all the cost, and
// nothing is copied.
namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

inline constexpr Index streams = 8;  // rows of the matrix read side by side, to keep the memory busy

template <class S>
bool is_thin(const Product<Cpu<S>>& p) {
  return p.out.rows == 1 && !p.left.transposed && !p.right_sum;
}

/// Calls `body<Count>(first)` on `streams` rows at a time, then on single ones.
template <class Body>
void for_each_stream_of_rows(Range rows, const Body& body) {
  Index r = rows.begin;
  for (; r + streams <= rows.end; r += streams) body.template operator()<streams>(r);
  for (; r < rows.end; ++r) body.template operator()<1>(r);
}

/// Loads at (r, c), and asks for a later row's. Rows are too short, or too far apart, for the processor to
/// foresee. That row goes only into L2, which can wait for more lines at once than L1. It need not exist.
template <class V, class S>
V load_from_stream(ConstRows<S> matrix, Index r, Index c) {
#ifdef __GNUC__
  const std::uintptr_t later =
      reinterpret_cast<std::uintptr_t>(&matrix(r, c)) + 2 * streams * matrix.stride * sizeof(S);
  __builtin_prefetch(reinterpret_cast<const void*>(later), 0, 2);  // NOLINT(performance-no-int-to-ptr)
#endif
  return V::load(&matrix(r, c));
}

/// out += x[0..Count) times those rows of `weights`
template <Index Count, class S>
[[gnu::flatten]] void add_weighted_rows(S* out, const S* x, ConstRows<S> weights) {
  sweep<S>(weights.cols, [=]<class V>(V sum, Index c) {
    unrolled<Count>([&](Index k) { sum = multiply_add(V(x[k]), load_from_stream<V>(weights, k, c), sum); });
    sum.add_to(out + c);
  });
}

/// out[n] += x . weights[n] for n in 0..Count
template <Index Count, class S>
[[gnu::flatten]] void add_dot_products(S* out, const S* x, ConstRows<S> weights) {
  using V = Vector<S>;
  V sums[Count];
  unrolled<Count>([&](Index n) { sums[n] = V(0); });
  Index c = 0;
  for (; c + V::size <= weights.cols; c += V::size)
    unrolled<Count>([&](Index n) {
      sums[n] = multiply_add(V::load(x + c), load_from_stream<V>(weights, n, c), sums[n]);
    });
  unrolled<Count>([&](Index n) { out[n] += sums[n].sum(); });
  for (; c < weights.cols; ++c) unrolled<Count>([&](Index n) { out[n] += x[c] * weights(n, c); });
}

template <class S>
void thin_product(const Product<Cpu<S>>& p) {
  const Index panels = divide_up(p.out.cols, tile_cols<S>);
  const Index workers = workers_for(panels, p.out.cols * p.left.cols() / 2);
  on_workers(workers, [&](Index worker) {
    const Range mine = share(panels, workers, worker);
    const Range cols{mine.begin * tile_cols<S>, smaller(mine.end * tile_cols<S>, p.out.cols)};
    const Rows<S> out = p.out.col_range(cols);
    p.initial ? copy_rows(out, p.initial.col_range(cols)) : zero_rows(out);
    const S* const x = p.left.matrix.data;
    const ConstRows<S> weights =
        p.right.transposed ? p.right.matrix.row_range(cols) : p.right.matrix.col_range(cols);
    for_each_stream_of_rows({0, weights.rows}, [&]<Index Count>(Index r) {
      const ConstRows<S> rows = weights.row_range({r, r + Count});
      p.right.transposed ? add_dot_products<Count>(out.data + r, x, rows)
                         : add_weighted_rows<Count>(out.data, x + r, rows);
    });
  });
}

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
