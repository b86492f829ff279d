#pragma once

#include <thrust/sort.h>

#include "attnpos/backend/cuda/elementwise.hpp"

// Sums go in two stages of fixed order rather than through atomics, so that they repeat bit for bit.
namespace attnpos::detail::gpu {

enum class Fold { sum, maximum };

template <class S>
struct Read {
  ConstRows<S> x;
  ATTNPOS_HOST_DEVICE S operator()(Index r, Index c) const { return x(r, c); }
};

/// out(r, lane) folds term(r, c) over c = lane, lane + out.cols, ...
template <class S, class Term>
struct FoldColumns {
  Fold fold;
  Rows<S> out;
  Term term;
  Index cols;

  ATTNPOS_HOST_DEVICE void operator()(Index r, Index lane) const {
    S value = term(r, lane);
    for (Index c = lane + out.cols; c < cols; c += out.cols)
      value = fold == Fold::sum ? value + term(r, c) : larger(value, term(r, c));
    out(r, lane) = value;
  }
};

/// A column with one result for each row. A warp reads each row, along coalesced memory.
template <class S, class Term>
Buffer<S, Cuda<S>> fold_columns(const Workspace<Cuda<S>>& workspace, Fold fold, Index rows, Index cols,
                                const Term& term) {
  const auto partial = workspace.allocate(rows, smaller<Index>(cols, 32));
  auto result = workspace.allocate(rows, 1);
  launch(rows, partial.cols, FoldColumns<S, Term>{fold, partial.view(), term, cols});
  launch(rows, smaller<Index>(cols, 1),
         FoldColumns<S, Read<S>>{fold, result.view(), {partial.view()}, partial.cols});
  return result;
}

/// out(slot, c) takes the sum of term(r, c) over r = slot, slot + out.rows, ...
template <class S, class Term>
struct SumRows {
  Rows<S> out;
  Term term;
  Index rows;
  bool accumulate;

  ATTNPOS_HOST_DEVICE void operator()(Index slot, Index c) const {
    S sum = accumulate ? out(slot, c) : S{0};
    for (Index r = slot; r < rows; r += out.rows) sum += term(r, c);
    out(slot, c) = sum;
  }
};

/// total += the sum of term(r, c) over the rows.
template <class S, class Term>
void sum_rows(const Workspace<Cuda<S>>& workspace, Rows<S> total, Index rows, const Term& term) {
  const auto partial = workspace.allocate(smaller<Index>(rows, 256), total.cols);
  launch(partial.rows, total.cols, SumRows<S, Term>{partial.view(), term, rows, false});
  launch(1, total.cols, SumRows<S, Read<S>>{total, {partial.view()}, partial.rows, true});
}

/// Serves thrust's temporary storage from a pool: cudaMalloc and cudaFree would stall the queue.
template <class S>
struct PoolAllocator {
  using value_type = char;

  Workspace<Cuda<S>> workspace;
  std::vector<Buffer<char, Cuda<S>>> taken = {};

  char* allocate(std::ptrdiff_t bytes) {
    return taken.emplace_back(workspace.template allocate<char>(1, bytes)).data();
  }
  void deallocate(char*, std::size_t) {}
};

/// Adds rows to a table after they have been sorted by their target. A common token has thousands of
/// rows, so a first stage sums pieces of its run, and a second the pieces.
template <class S>
struct ScatterSorted {
  static constexpr Index piece = 64;
  enum class Stage { number, sum_pieces, sum_runs };

  Stage stage;
  DeviceIndices<S> rows;
  BasicView<Index, Cuda<S>> targets, sources;
  ConstRows<S> x;
  Rows<S> pieces, table;

  ATTNPOS_HOST_DEVICE void operator()(Index n, Index c) const {
    if (stage == Stage::number) {
      targets[n] = rows[n];
      sources[n] = n;
      return;
    }
    const bool starts_run = n == 0 || targets[n - 1] != targets[n];
    S sum = 0;
    if (stage == Stage::sum_pieces && (starts_run || n % piece == 0)) {
      for (Index m = n; m < smaller(x.rows, round_up(n + 1, piece)) && targets[m] == targets[n]; ++m)
        sum += x(sources[m], c);
      pieces(n, c) = sum;
    } else if (stage == Stage::sum_runs && starts_run) {
      for (Index m = n; m < x.rows && targets[m] == targets[n]; m = round_up(m + 1, piece))
        sum += pieces(m, c);
      table(targets[n], c) += sum;
    }
  }
};

template <class S>
void scatter_rows(const Workspace<Cuda<S>>& workspace, Rows<S> table, DeviceIndices<S> rows, ConstRows<S> x) {
  using Stage = typename ScatterSorted<S>::Stage;
  const auto targets = workspace.template allocate<Index>(1, x.rows);
  const auto sources = workspace.template allocate<Index>(1, x.rows);
  const auto pieces = workspace.allocate(x.rows, x.cols);
  const auto run = [&](Stage stage, Index cols) {
    launch(x.rows, cols,
           ScatterSorted<S>{stage, rows, targets.view(), sources.view(), x, pieces.view(), table});
  };
  run(Stage::number, 1);
  PoolAllocator<S> allocator{workspace};
  checked([&] {
    thrust::stable_sort_by_key(device_policy(stream(), x.rows, allocator), targets.data(),
                               targets.data() + x.rows, sources.data());
  });
  run(Stage::sum_pieces, x.cols);
  run(Stage::sum_runs, x.cols);
}

template <class S>
struct Odds {
  ConstRows<S> logits, peaks;
  ATTNPOS_HOST_DEVICE S operator()(Index r, Index c) const { return flushed_exp(logits(r, c) - peaks(r, 0)); }
};

template <class S>
struct CrossEntropy {
  Odds<S> odds;
  ConstRows<S> totals;
  DeviceIndices<S> targets;
  Rows<S> losses, slopes;

  ATTNPOS_HOST_DEVICE void operator()(Index r, Index c) const {
    if (c == 0) losses(r, 0) = std::log(totals(r, 0)) + (odds.peaks(r, 0) - odds.logits(r, targets[r]));
    if (slopes) slopes(r, c) = odds(r, c) / totals(r, 0) - (c == targets[r] ? 1 : 0);
  }
};

template <class S>
void cross_entropy(const Workspace<Cuda<S>>& workspace, Rows<S> losses, Rows<S> slopes, ConstRows<S> logits,
                   DeviceIndices<S> targets) {
  const auto peaks = fold_columns(workspace, Fold::maximum, logits.rows, logits.cols, Read<S>{logits});
  const Odds<S> odds{logits, peaks.view()};
  const auto totals = fold_columns(workspace, Fold::sum, logits.rows, logits.cols, odds);
  launch(logits.rows, slopes ? logits.cols : 1,
         CrossEntropy<S>{odds, totals.view(), targets, losses, slopes});
}

}  // namespace attnpos::detail::gpu
