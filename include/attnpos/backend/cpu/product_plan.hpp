#pragma once

#include <algorithm>
#include <bit>

#include "attnpos/backend/arguments.hpp"
#include "attnpos/backend/cpu/partial_sums.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

inline constexpr Index block_area = Index{256} * 256;  // of the right factor: half of a 512 KiB L2 in floats
inline constexpr Index block_side = 512;  // at most: a band of the left factor, 6 x 512, stays in L1

/// Part of a product's sum, for one block of the right factor.
struct ProductPass {
  Range rows, cols, depth;
};

/// Cuts a product into tasks, and each task into passes. How the depth is cut depends on the shapes alone;
/// the other cuts change no rounding and may follow the threads.
struct ProductPlan {
  Index rows, cols, depth, panel;
  Index splits = 1;  // of the depth among tasks
  Index passes;      // in each task
  Index workers, row_groups, row_parts, col_blocks;

  template <class S>
  explicit ProductPlan(const Product<Cpu<S>>& p)
      : rows(p.out.rows), cols(p.out.cols), depth(p.left.cols()), panel(tile_cols<S>) {
    // A weight's gradient has few outputs and a long sum, so the sum is what gets split.
    if (p.left.transposed) {
      const auto fitting = std::bit_floor(static_cast<std::size_t>(2 * block_area / (rows * cols)));
      splits = std::clamp<Index>(static_cast<Index>(fitting), 1, smaller<Index>(slots_for(depth), 8));
    }
    // Its blocks are smaller, since they share L2 with the outputs and with the block being fetched.
    const Index area = splits > 1 ? block_area / 2 : block_area;
    const Index deepest = area / (splits == 1 && cols <= area / block_side ? area / block_side : 256);
    passes = larger<Index>(1, divide_up(divide_up(depth, splits), deepest));
    const Index widest = smaller(area / larger<Index>(divide_up(depth, splits * passes), 1), block_side);

    // Each cut of the rows copies the right factor again, and each cut of the columns the left.
    const Index panels = divide_up(cols, panel);
    constexpr Index per_cycle = 2 * Vector<S>::size;  // multiply-adds
    workers = workers_for(rows * panels, rows * cols * depth / per_cycle + rows * cols / 4);
    const Index wanted = divide_up(workers, splits);
    row_groups = rows >= cols ? smaller(wanted, divide_up(rows, tile_rows)) : 1;
    col_blocks = smaller(round_up(divide_up(panels, widest / panel), wanted / row_groups), panels);
    // Parts let an idle worker help. With one pass they cost nothing: the right block stays as it is.
    const Index least_rows = passes == 1 ? 96 : 384;
    row_parts = workers == 1 ? 1 : std::clamp<Index>(rows / row_groups / least_rows, 1, 16);
  }

  Index tasks() const { return splits * row_groups * col_blocks * row_parts; }
  Index split(Index task) const { return task / (row_groups * col_blocks * row_parts); }

  ProductPass at(Index task, Index pass) const {
    const auto cut = [](Index n, Index unit, Index pieces, Index piece) {
      const Range units = share(divide_up(n, unit), pieces, piece);
      return Range{units.begin * unit, smaller(units.end * unit, n)};
    };
    const Index group = task / (col_blocks * row_parts) % row_groups;
    return {cut(rows, tile_rows, row_groups * row_parts, group * row_parts + task % row_parts),
            cut(cols, panel, col_blocks, task / row_parts % col_blocks),
            share(depth, splits * passes, split(task) * passes + pass)};
  }

  /// The pass that the same worker most likely does next.
  ProductPass after(Index task, Index pass) const {
    return pass + 1 < passes ? at(task, pass + 1) : task + 1 < tasks() ? at(task + 1, 0) : ProductPass{};
  }
};

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
