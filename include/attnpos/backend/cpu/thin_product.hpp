#pragma once

#include "attnpos/backend/arguments.hpp"
#include "attnpos/backend/cpu/threads.hpp"
#include "attnpos/kernel/cpu/streams.hpp"
#include "attnpos/kernel/cpu/tile.hpp"

// One row times a matrix, as in decoding. Each weight serves once, so reading it is all the cost, and
// nothing is copied.
namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

template <class S>
bool is_thin(const Product<Cpu<S>>& p) {
  return p.out.rows == 1 && !p.left.transposed && !p.right_sum;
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
