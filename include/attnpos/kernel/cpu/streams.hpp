#pragma once

#include <cstdint>

#include "attnpos/kernel/cpu/rows.hpp"

// One row times a matrix that is read once, so that reading it is all the cost.
namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

inline constexpr Index streams = 8;  // rows of the matrix read side by side, to keep the memory busy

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
  const std::uintptr_t later =
      reinterpret_cast<std::uintptr_t>(&matrix(r, c)) + 2 * streams * matrix.stride * sizeof(S);
  __builtin_prefetch(reinterpret_cast<const void*>(later), 0, 2);  // NOLINT(performance-no-int-to-ptr)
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

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
