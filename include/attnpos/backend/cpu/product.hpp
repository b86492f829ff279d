#pragma once

#include <atomic>
#include <list>
#include <span>

#include "attnpos/backend/cpu/product_plan.hpp"
#include "attnpos/backend/cpu/thin_product.hpp"

// The general matrix product: blocks for the caches and the threads around the register tile.
namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

inline constexpr Index block_rows = 48;    // whole bands, and whole cache lines of a transposed left factor
inline constexpr Index short_stride = 64;  // rows with a longer one crowd a few cache sets
inline constexpr Index left_stride = block_side + 16;  // and so would a power of two
/// In a weight's gradient a copy serves few bands. AVX-512's tile works long enough on each row to wait
/// for L2 instead, so there longer strides stay in place.
inline constexpr Index gradient_stride = Vector<float>::size == 16 ? 512 : short_stride;

/// Rows `r` and columns `c` of the factor, as they are stored.
template <class S>
ConstRows<S> stored_block(const Factor<Cpu<S>>& factor, Range r, Range c) {
  return factor.transposed ? factor.matrix.block(c, r) : factor.matrix.block(r, c);
}

/// At most block_rows x block_side, in place where the stride allows.
template <class S>
Strided<S> left_block(const Factor<Cpu<S>>& left, Range rows, Range depth, S* scratch) {
  const ConstRows<S> stored = stored_block(left, rows, depth);
  if (!left.transposed) return as_stored(stored);
  if (stored.stride <= gradient_stride) return as_transposed(stored);
  const Rows<S> copy{scratch, stored.cols, stored.rows, left_stride};
  copy_transposed(copy, stored);
  return as_stored<S>(copy);
}

/// At most block_area: in place, or as panels one after another, padded to whole vectors.
template <class S>
Panels<S> right_block(const Product<Cpu<S>>& p, Range depth, Range cols, S* scratch) {
  constexpr Index width = tile_cols<S>;
  const Factor<Cpu<S>>& right = p.right;
  const ConstRows<S> stored = stored_block(right, depth, cols);
  const Index longest = p.left.transposed ? gradient_stride : short_stride;
  if (!right.transposed && stored.stride <= longest && cols.size() % Vector<S>::size == 0) return stored;
  // Memory is read in its own order, a few rows at a time, so that the processor sees what comes next.
  const Index at_once = right.transposed ? depth.size() : 16;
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
void multiply_ragged(Rows<S> out, const Strided<S>& left, Panels<S> right, ConstRows<S> initial, S* scratch,
                     Lookahead* ahead) {
  if (out.cols % Vector<S>::size == 0) return multiply<S>(out, left, right, initial, ahead);
  const Range rest{out.cols / tile_cols<S> * tile_cols<S>, out.cols};
  multiply<S>(out.col_range({0, rest.begin}), left, right, initial, ahead);
  right.data += rest.begin * right.col_step;
  const Rows<S> edge{scratch, out.rows, round_up(rest.size(), Vector<S>::size), tile_cols<S>};
  if (initial) copy_rows(edge, initial.col_range(rest));
  multiply<S>(edge, left, right, initial ? ConstRows<S>(edge) : ConstRows<S>{}, ahead);
  copy_rows<S>(out.col_range(rest), edge.col_range({0, rest.size()}));
}

/// One thread's scratch, and the block of the right factor that it holds.
template <class S>
class ProductWorker {
 public:
  /// The right block, the left block, and a panel of output for a ragged edge.
  static constexpr Index scratch_size = block_area + block_rows * (left_stride + tile_cols<S>);

  explicit ProductWorker(S* scratch) : scratch_(scratch) {}

  void run(const Product<Cpu<S>>& p, const ProductPass& pass, const ProductPass& next) {
    if (!holds(pass)) right_ = right_block(p, pass.depth, pass.cols, scratch_);
    held_ = pass;
    S* const left_scratch = scratch_ + block_area;
    S* const edge_scratch = left_scratch + block_rows * left_stride;
    if (p.right_sum && pass.rows.begin == 0 && pass.rows.end > 0) {
      const S one = 1;
      const Rows<S> sum = p.right_sum.col_range(pass.cols);
      multiply_ragged<S>(sum, {&one, 0, 0}, right_, sum, edge_scratch, nullptr);
    }
    const Index blocks = divide_up(pass.rows.size(), block_rows);
    for (Index n = 0; n < blocks; ++n) {
      Lookahead ahead;
      const ProductPass& coming = n + 1 < blocks ? pass : next;
      const Range coming_rows = row_block(coming, (n + 1) % blocks);
      ahead.add(stored_block(p.left, coming_rows, coming.depth));
      ahead.add<S>(p.out.block(coming_rows, coming.cols));
      if (!holds(next)) {
        const ConstRows<S> source = stored_block(p.right, next.depth, next.cols);
        const Index late = smaller<Index>(blocks, 8);  // fetched earlier, it would leave L2 again
        if (n >= blocks - late) ahead.add(source.row_range(share(source.rows, late, n - (blocks - late))));
      }
      const Range rows = row_block(pass, n);
      ahead.spread_over(divide_up(rows.size(), tile_rows) * divide_up(pass.cols.size(), tile_cols<S>));
      multiply_ragged<S>(p.out.block(rows, pass.cols), left_block(p.left, rows, pass.depth, left_scratch),
                         right_, p.initial.block(rows, pass.cols), edge_scratch, &ahead);
    }
  }

 private:
  static Range row_block(const ProductPass& pass, Index n) {
    return {pass.rows.begin + n * block_rows, smaller(pass.rows.begin + (n + 1) * block_rows, pass.rows.end)};
  }
  bool holds(const ProductPass& pass) const {
    return held_.cols.end == pass.cols.end && held_.depth.begin == pass.depth.begin;
  }

  S* scratch_;
  ProductPass held_;
  Panels<S> right_{ConstRows<S>{}};
};

/// A product that workers join one by one, and leave without waiting for each other.
template <class S>
class SharedProduct {
 public:
  SharedProduct(const Workspace<Cpu<S>>& workspace, const Product<Cpu<S>>& p)
      : product_(p),
        plan_(p),
        sums_(workspace, p.out, plan_.splits, false),
        right_sums_(workspace, p.right_sum, plan_.splits),
        queues_(plan_.tasks(), plan_.workers),
        unfinished_(plan_.tasks()) {}

  Index workers() const { return plan_.workers; }

  void join(Index worker, S* scratch) {
    ProductWorker<S> own(scratch);
    queues_.serve(worker, [&](Index, Index task) {
      const Index split = plan_.split(task);
      const Rows<S> out = sums_.slot(split);
      for (Index pass = 0; pass < plan_.passes; ++pass) {
        const ConstRows<S> initial = pass > 0 ? out : split == 0 ? product_.initial : ConstRows<S>{};
        own.run({out, product_.left, product_.right, initial, right_sums_.slot(split)}, plan_.at(task, pass),
                plan_.after(task, pass));
      }
      if (plan_.splits == 1 || --unfinished_ > 0) return;
      for (const PartialSums<S>* sums : {&sums_, &right_sums_}) sums->finish_alone();
    });
  }

 private:
  const Product<Cpu<S>>& product_;
  ProductPlan plan_;
  PartialSums<S> sums_, right_sums_;
  TaskQueues queues_;
  std::atomic<Index> unfinished_;  // tasks
};

/// One fork and join for them all: the small tasks of a later product even out the large ones of an earlier.
template <class S>
void products(const Workspace<Cpu<S>>& workspace, std::span<const Product<Cpu<S>>> all) {
  std::list<SharedProduct<S>> shared;
  Index workers = 0;
  for (const Product<Cpu<S>>& p : all) {
    if (p.out.rows == 0 || p.out.cols == 0) continue;
    if (is_thin(p)) {
      thin_product(p);
    } else {
      workers = larger(workers, shared.emplace_back(workspace, p).workers());
    }
  }
  if (shared.empty()) return;
  const auto scratch = workspace.allocate(workers, ProductWorker<S>::scratch_size);
  on_workers(workers, [&](Index worker) {
    for (SharedProduct<S>& product : shared) product.join(worker, scratch.view().row(worker));
  });
}

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
