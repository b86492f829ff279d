#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>

#include "attnpos/backend/cpu/partial_sums.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// total += the sum of x's rows.
template <class S>
void sum_rows(const Workspace<Cpu<S>>& workspace, Rows<S> total, ConstRows<S> x) {
  const Index slots = slots_for(x.rows);
  const PartialSums<S> sums(workspace, total, slots);
  parallel_for(slots, x.rows * x.cols / (4 * slots), [&](Index slot) {
    const Range mine = share(x.rows, slots, slot);
    S* to = sums.slot(slot).data;
    constexpr Index rows_at_once = 16;  // summed in a register, while each row is still read in order
    for (Index first = mine.begin; first < mine.end; first += rows_at_once) {
      const Index last = smaller(first + rows_at_once, mine.end);
      sweep<S>(x.cols, [=]<class V>(V sum, Index c) {
        for (Index r = first; r < last; ++r) sum += V::load(&x(r, c));
        sum.add_to(to + c);
      });
    }
  });
  sums.finish();
}

template <class S>
double sum_squares(ConstRows<S> x) {
  const Index slots = slots_for(x.rows);
  std::vector<double> sums(static_cast<std::size_t>(slots));
  parallel_for(slots, x.rows * x.cols / (4 * slots), [&](Index slot) {
    const Range mine = share(x.rows, slots, slot);
    double sum = 0;
    for (Index r = mine.begin; r < mine.end; ++r) {
      sum += static_cast<double>(
          sweep_sum<S>(x.cols, [=]<class V>(V, Index c) { return V::load(&x(r, c)) * V::load(&x(r, c)); }));
    }
    sums[slot] = sum;
  });
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

/// table[rows[r]] += x[r]
template <class S>
void scatter_rows(Rows<S> table, IndexView<Cpu<S>> rows, ConstRows<S> x) {
  for (Index r = 0; r < x.rows; ++r)
    add_rows(table.row_range({rows[r], rows[r] + 1}), x.row_range({r, r + 1}));
}

template <class S>
S greatest_of(const S* values, Index count) {
  using V = Vector<S>;
  if (count < V::size) return *std::max_element(values, values + count);
  V peak = V::load(values + count - V::size);
  for (Index c = 0; c + V::size < count; c += V::size) peak = maximum(peak, V::load(values + c));
  return peak.greatest();
}

/// losses[r] = -log softmax(logits[r])[targets[r]], and `slopes`, if present, its gradient.
template <class S>
void cross_entropy(Rows<S> losses, Rows<S> slopes, ConstRows<S> logits, IndexView<Cpu<S>> targets) {
  parallel_for(logits.rows, logits.cols * 4 + 50, [&](Index r) {
    const S* row = logits.row(r);
    const S peak = greatest_of(row, logits.cols);
    const S total = sweep_sum<S>(logits.cols, [=]<class V>(V, Index c) {
      const V odds = flushed_exp(V::load(row + c) - peak);
      if (slopes) odds.store(&slopes(r, c));
      return odds;
    });
    losses(r, 0) = std::log(total) + (peak - row[targets[r]]);
    if (!slopes) return;
    sweep<S>(logits.cols,
             [=]<class V>(V, Index c) { (V::load(&slopes(r, c)) * (1 / total)).store(&slopes(r, c)); });
    slopes(r, targets[r]) -= 1;
  });
}

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
