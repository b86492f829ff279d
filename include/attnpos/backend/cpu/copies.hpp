#pragma once

#include "attnpos/backend/cpu/elementwise.hpp"
#include "attnpos/kernel/cpu/tile.hpp"

// Whole matrices, moved by all threads.
namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

template <class S>
void zero(Rows<S> out) {
  const Index workers = workers_for(out.rows, out.rows * out.cols / 4);
  on_workers(workers, [&](Index w) { zero_rows(out.row_range(share(out.rows, workers, w))); });
}

template <class S>
void copy(Rows<S> out, ConstRows<S> x) {
  const auto same = [](auto value) { return value; };
  map(out, 2, same, x);
}

template <class S>
void add(Rows<S> out, ConstRows<S> a, ConstRows<S> b) {
  const auto sum = [](auto x, auto y) { return x + y; };
  map(out, 3, sum, a, b);
}

/// Each block is turned in a buffer, since long rows crowd a few cache sets. The tasks follow the longer
/// side, which is the tokens', as those of the operations before and after do.
template <class S>
void transpose(Rows<S> out, ConstRows<S> x) {
  constexpr Index along = 1024 / sizeof(S);
  constexpr Index across = 16;
  const bool tall = out.rows >= out.cols;
  const Index longer = larger(out.rows, out.cols);
  const Index shorter = smaller(out.rows, out.cols);
  parallel_for(divide_up(longer, along), along * shorter / 2, [&](Index n) {
    alignas(cache_line_bytes) S buffer[along * across];
    const Range part{n * along, smaller((n + 1) * along, longer)};
    for (Index first = 0; first < shorter; first += across) {
      const Range other{first, smaller(first + across, shorter)};
      const Rows<S> to = tall ? out.block(part, other) : out.block(other, part);
      const Rows<S> turned{buffer, to.rows, to.cols, to.cols};
      copy_transposed(turned, tall ? x.block(other, part) : x.block(part, other));
      copy_rows<S>(to, turned);
    }
  });
}

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
