#pragma once

#include "attnpos/backend/arguments.hpp"
#include "attnpos/backend/cpu/partial_sums.hpp"
#include "attnpos/backend/cpu/thin_product.hpp"

// The general matrix product: blocks for the caches and the threads around the register tile.
namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

inline constexpr Index block_depth = 256;  // a band of the left factor, 6 x 256 floats, stays in L1
inline constexpr Index block_cols = 256;   // a block of the right factor, 256 x 256 floats, stays in L2
inline constexpr Index block_rows = 48;    // whole bands, and whole cache lines of a transposed left factor
inline constexpr Index short_stride = 64;  // columns with a longer one crowd a few cache sets

/// Scratch for one worker: the right block, the left block, and a panel of output for a ragged edge.
template <class S>
inline constexpr Index product_scratch = (block_cols + block_rows) * block_depth + block_rows* tile_cols<S>;

/// Rows `r` and columns `c` of the factor, as they are stored.
template <class S>
ConstRows<S> stored_block(const Factor<Cpu<S>>& factor, Range r, Range c) {
  return factor.transposed ? factor.matrix.block(c, r) : factor.matrix.block(r, c);
}

/// At most block_rows x block_depth, in place where the stride allows.
template <class S>
Strided<S> left_block(const Factor<Cpu<S>>& left, Range rows, Range depth, S* scratch) {
  const ConstRows<S> stored = stored_block(left, rows, depth);
  if (!left.transposed) return as_stored(stored);
  if (stored.stride <= short_stride) return as_transposed(stored);
  const Rows<S> copy{scratch, stored.rows, stored.cols, stored.cols};
  copy_rows(copy, stored);
  return as_transposed<S>(copy);
}

/// At most block_depth x block_cols: in place, or as panels one after another, padded to whole vectors.
template <class S>
Panels<S> right_block(const Factor<Cpu<S>>& right, Range depth, Range cols, S* scratch) {
  constexpr Index width = tile_cols<S>;
  const ConstRows<S> stored = stored_block(right, depth, cols);
  if (!right.transposed && stored.stride <= short_stride && cols.size() % Vector<S>::size == 0) return stored;
  // Memory is read in its own order, a few rows at a time, so that the processor sees what comes next.
  const Index at_once = right.transposed ? depth.size() : 8;
  for (Index k = 0; k < depth.size(); k += at_once) {
    const Range part{k, smaller(k + at_once, depth.size())};
    for (Index c = 0; c < cols.size(); c += width) {
      const Range strip{c, smaller(c + width, cols.size())};
      const Rows<S> panel{scratch + c * depth.size() + k * width, part.size(),
                          round_up(strip.size(), Vector<S>::size), width};
      right.transposed ? copy_transposed(panel, stored.block(strip, part))
                       : copy_rows(panel, stored.block(part, strip));
    }
  }
  return {scratch, depth.size(), width, depth.size()};
}

/// `multiply` for any number of columns: a last panel that ends within a vector goes through `scratch`.
template <class S>
void multiply_ragged(Rows<S> out, const Strided<S>& left, Panels<S> right, ConstRows<S> initial, S* scratch) {
  if (out.cols % Vector<S>::size == 0) return multiply<S>(out, left, right, initial);
  const Range rest{out.cols / tile_cols<S> * tile_cols<S>, out.cols};
  multiply<S>(out.col_range({0, rest.begin}), left, right, initial);
  right.data += rest.begin * right.col_step;
  const Rows<S> edge{scratch, out.rows, round_up(rest.size(), Vector<S>::size), tile_cols<S>};
  if (initial) copy_rows(edge, initial.col_range(rest));
  multiply<S>(edge, left, right, initial ? ConstRows<S>(edge) : ConstRows<S>{});
  copy_rows<S>(out.col_range(rest), edge.col_range({0, rest.size()}));
}

template <class S>
void multiply_block(const Product<Cpu<S>>& p, Range all_rows, Range cols, Range depths, S* scratch) {
  S* const left_scratch = scratch + block_depth * block_cols;
  const Index passes = larger<Index>(1, divide_up(depths.size(), block_depth));
  for (Index pass = 0; pass < passes; ++pass) {
    const Range part = share(depths.size(), passes, pass);
    const Range depth{depths.begin + part.begin, depths.begin + part.end};
    const Panels<S> right = right_block(p.right, depth, cols, scratch);
    for (Index r = all_rows.begin; r < all_rows.end; r += block_rows) {
      const Range rows{r, smaller(r + block_rows, all_rows.end)};
      const Rows<S> out = p.out.block(rows, cols);
      multiply_ragged<S>(out, left_block(p.left, rows, depth, left_scratch), right,
                         pass == 0 ? p.initial.block(rows, cols) : ConstRows<S>(out),
                         left_scratch + block_rows * block_depth);
    }
  }
}

template <class S>
void product(const Workspace<Cpu<S>>& workspace, const Product<Cpu<S>>& p) {
  const Index rows = p.out.rows;
  const Index cols = p.out.cols;
  const Index depth = p.left.cols();
  if (rows == 0 || cols == 0) return;
  if (is_thin(p)) return thin_product(p);
  const Index cycles = rows * cols * depth / tile_cols<S> + rows * cols / 4;

  // A weight's gradient has few outputs and a long sum, so the sum is what gets split. How depends on
  // the shapes alone; the other cuts change no rounding and may follow the threads.
  const Index splits = p.left.transposed && rows * cols <= block_depth * block_cols / 2
                           ? smaller<Index>(slots_for(depth), 8)
                           : 1;
  const Index wanted = divide_up(workers_for(rows * cols, cycles), splits);
  // Each cut of the rows copies the right factor again, and each cut of the columns the left.
  const Index panels = divide_up(cols, tile_cols<S>);
  const Index row_blocks = rows >= cols ? smaller(wanted, rows) : 1;
  const Index col_blocks = smaller(round_up(divide_up(cols, block_cols), wanted / row_blocks), panels);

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
