#pragma once

#include "attnpos/backend/arguments.hpp"
#include "attnpos/backend/cpu/partial_sums.hpp"

// The general matrix product: blocks for the caches and the threads around the register tile.
namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

inline constexpr Index block_depth = 256;  // a panel of the right factor, 256 x 16 floats, is half of L1
inline constexpr Index block_rows = 192;   // a block of the left factor, 192 x 256 floats, stays in L2
inline constexpr Index block_cols = 512;   // copying that block is then a few percent of the work

/// Scratch for one worker: the left block, the right panel, and a panel of output for a ragged edge.
template <class S>
inline constexpr Index product_scratch = block_rows* block_depth + (block_depth + block_rows) * tile_cols<S>;

/// Rows `r` and columns `c` of the factor, as they are stored.
template <class S>
ConstRows<S> stored_block(const Factor<Cpu<S>>& factor, Range r, Range c) {
  return factor.transposed ? factor.matrix.block(c, r) : factor.matrix.block(r, c);
}

/// A block of at most block_rows x block_depth in place, or copied where a long stride would crowd a
/// few cache sets.
template <class S>
Strided<S> left_block(const Factor<Cpu<S>>& left, Range rows, Range depth, S* scratch) {
  const ConstRows<S> stored = stored_block(left, rows, depth);
  if (stored.stride <= (left.transposed ? 64 : block_depth))
    return left.transposed ? as_transposed(stored) : as_stored(stored);
  const Rows<S> copy{scratch, rows.size(), depth.size(), depth.size()};
  left.transposed ? copy_transposed(copy, stored) : copy_rows(copy, stored);
  return as_stored<S>(copy);
}

template <class S>
void multiply_block(const Product<Cpu<S>>& p, Range rows, Range cols, Range depths, S* scratch) {
  constexpr Index width = tile_cols<S>;
  S* const panel_memory = scratch + block_rows * block_depth;
  const Index passes = larger<Index>(1, divide_up(depths.size(), block_depth));
  for (Index pass = 0; pass < passes; ++pass) {
    const Range part = share(depths.size(), passes, pass);
    const Range depth{depths.begin + part.begin, depths.begin + part.end};
    const Strided<S> left = left_block(p.left, rows, depth, scratch);
    for (Index c = cols.begin; c < cols.end; c += width) {
      const Range strip{c, smaller(c + width, cols.end)};
      const Rows<S> panel{panel_memory, depth.size(), round_up(strip.size(), Vector<S>::size), width};
      const ConstRows<S> stored = stored_block(p.right, depth, strip);
      p.right.transposed ? copy_transposed(panel, stored) : copy_rows(panel, stored);

      const Rows<S> out = p.out.block(rows, strip);
      const ConstRows<S> initial = pass == 0 ? p.initial.block(rows, strip) : ConstRows<S>(out);
      if (panel.cols == strip.size()) {
        multiply<S>(out, left, panel, initial);
        continue;
      }
      const Rows<S> edge{panel_memory + block_depth * width, rows.size(), panel.cols, width};
      if (initial) copy_rows(edge, initial);
      multiply<S>(edge, left, panel, initial ? ConstRows<S>(edge) : ConstRows<S>{});
      copy_rows<S>(out, edge.col_range({0, strip.size()}));
    }
  }
}

template <class S>
void product(const Workspace<Cpu<S>>& workspace, const Product<Cpu<S>>& p) {
  const Index rows = p.out.rows;
  const Index cols = p.out.cols;
  const Index depth = p.left.cols();
  if (rows == 0 || cols == 0) return;
  const Index cycles = rows * cols * depth / tile_cols<S> + rows * cols / 4;

  // A weight's gradient has few outputs and a long sum, so the sum is what gets split. How depends on
  // the shapes alone; the other cuts change no rounding and may follow the threads.
  const Index splits = p.left.transposed && rows * cols <= block_rows * block_depth / 2
                           ? smaller<Index>(slots_for(depth), 8)
                           : 1;
  const Index wanted = divide_up(workers_for(rows * cols, cycles), splits);
  const Index panels = divide_up(cols, tile_cols<S>);
  Index row_blocks = divide_up(rows, block_rows);
  Index col_blocks = divide_up(cols, block_cols);
  if (row_blocks >= wanted) {
    row_blocks = smaller(round_up(row_blocks, wanted), rows);
  } else {
    col_blocks = smaller(round_up(col_blocks, wanted), panels);
  }

  const Index tasks = splits * row_blocks * col_blocks;
  const Index workers = workers_for(tasks, cycles);
  const auto scratch = workspace.allocate(workers, product_scratch<S>);
  const PartialSums<S> sums(workspace, p.out, splits);
  on_workers(workers, [&](Index worker) {
    const Range mine = share(tasks, workers, worker);
    for (Index task = mine.begin; task < mine.end; ++task) {
      const Index split = task / (row_blocks * col_blocks);
      const Range span = share(panels, col_blocks, task % col_blocks);
      multiply_block<S>({sums.slot(split), p.left, p.right, split == 0 ? p.initial : ConstRows<S>{}},
                        share(rows, row_blocks, task / col_blocks % row_blocks),
                        {span.begin * tile_cols<S>, smaller(span.end * tile_cols<S>, cols)},
                        share(depth, splits, split), scratch.view().row(worker));
    }
  });
  sums.finish();
}

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
