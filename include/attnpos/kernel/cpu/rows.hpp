#pragma once

#include <algorithm>
#include <utility>

#include "attnpos/core/view.hpp"
#include "attnpos/kernel/cpu/vector.hpp"

// Loops along the rows of a matrix, on the calling thread.
namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

template <class S>
using Rows = BasicView<S, Cpu<S>>;
template <class S>
using ConstRows = BasicView<const S, Cpu<S>>;

/// exp(x) up to overflow_exponent, and exactly 0 below -exponent_limit.
template <class V>
[[gnu::always_inline]] inline V flushed_exp(const V& x) {
  return if_less(x, V(-exponent_limit<typename V::Scalar>), V(0), moderate_exp(x));
}

/// For Weights::exp.
template <class V>
[[gnu::always_inline]] inline V unnormalised_weight(const V& score) {
  return flushed_exp(minimum(score, V(overflow_exponent<typename V::Scalar>)));
}

template <class Body, Index... Is>
[[gnu::always_inline]] inline void for_each_of(const Body& body, std::integer_sequence<Index, Is...>) {
  (body(Is), ...);
}

template <Index Count, class Body>
[[gnu::always_inline]] inline void unrolled(const Body& body) {
  for_each_of(body, std::make_integer_sequence<Index, Count>{});
}

/// Calls `body(V{}, c)` over columns 0..count: V is a full vector while one fits, then a single number.
/// Vectors of 16 would leave up to 15 of those, so half a vector comes between.
template <class S, class Body>
[[gnu::always_inline]] inline void sweep(Index count, const Body& body) {
  Index c = 0;
  for (; c + Vector<S>::size <= count; c += Vector<S>::size) body(Vector<S>(0), c);
  if constexpr (Vector<S>::size == 16) {
    if (c + 8 <= count) body(Vector<S, 32>(0), std::exchange(c, c + 8));
  }
  for (; c < count; ++c) body(OneLane<S>(0), c);
}

/// Calls `body` on consecutive parts of `all`, each of at most `most`.
template <class Body>
void for_each_run(Range all, Index most, const Body& body) {
  for (Index first = all.begin; first < all.end; first += most)
    body(Range{first, smaller(first + most, all.end)});
}

/// The sum of `body(V{}, c)` over a sweep.
template <class S, class Body>
[[gnu::always_inline]] inline S sweep_sum(Index count, const Body& body) {
  Vector<S> wide(0);
  Index c = 0;
  for (; c + Vector<S>::size <= count; c += Vector<S>::size) wide += body(Vector<S>(0), c);
  S total = wide.sum();
  for (; c < count; ++c) total += body(OneLane<S>(0), c).sum();
  return total;
}

template <Index Block, class V>
void swap_blocks(V (&square)[V::size]) {
  unrolled<V::size / 2>([&](Index n) {
    const Index r = n / Block * 2 * Block + n % Block;
    V::template swap_blocks<Block>(square[r], square[r + Block]);
  });
  if constexpr (Block > 1) swap_blocks<Block / 2>(square);
}

/// to[c][r] = from[r][c] over a square of a vector's size.
template <class S>
[[gnu::flatten]] void transpose_square(S* to, Index to_stride, const S* from, Index from_stride) {
  using V = Vector<S>;
  V square[V::size];
  unrolled<V::size>([&](Index r) { square[r] = V::load(from + r * from_stride); });
  swap_blocks<V::size / 2>(square);
  unrolled<V::size>([&](Index r) { square[r].store(to + r * to_stride); });
}

/// Copies `from` into the top left of `to`, and fills the rest of those rows with zeros.
template <class S>
void copy_rows(Rows<S> to, ConstRows<S> from) {
  for (Index r = 0; r < from.rows; ++r) {
    S* target = to.row(r);
    const S* source = from.row(r);
    sweep<S>(from.cols, [=]<class V>(V, Index c) { V::load(source + c).store(target + c); });
    for (Index c = from.cols; c < to.cols; ++c) target[c] = 0;
  }
}

/// to(c, r) = from(r, c), and the rest of those rows of `to` is zero.
template <class S>
void copy_transposed(Rows<S> to, ConstRows<S> from) {
  constexpr Index side = Vector<S>::size;
  // A last square overlaps the one before it, unless little is left for it.
  const auto in_squares = [](Index n) { return n >= side && n % side > side / 4 ? n : n / side * side; };
  const Index whole_rows = in_squares(from.rows);
  const Index whole_cols = in_squares(from.cols);
  for (Index first_row = 0; first_row < whole_rows; first_row += side) {
    for (Index first_col = 0; first_col < whole_cols; first_col += side) {
      const Index r = smaller(first_row, whole_rows - side);
      const Index c = smaller(first_col, whole_cols - side);
      transpose_square(&to(c, r), to.stride, &from(r, c), from.stride);
    }
  }
  for (Index c = whole_rows == to.cols ? whole_cols : 0; c < from.cols; ++c) {
    for (Index r = c < whole_cols ? whole_rows : 0; r < to.cols; ++r)
      to(c, r) = r < from.rows ? from(r, c) : S{0};
  }
}

/// to += scale * the top left of `from`.
template <class S>
void add_rows(Rows<S> to, ConstRows<S> from, S scale = 1) {
  for (Index r = 0; r < to.rows; ++r) {
    S* target = to.row(r);
    const S* source = from.row(r);
    sweep<S>(to.cols, [=]<class V>(V, Index c) { (V::load(source + c) * scale).add_to(target + c); });
  }
}

template <class S>
void scale_rows(Rows<S> to, S scale) {
  for (Index r = 0; r < to.rows; ++r)
    sweep<S>(to.cols,
             [row = to.row(r), scale]<class V>(V, Index c) { (V::load(row + c) * scale).store(row + c); });
}

template <class S>
void zero_rows(Rows<S> to) {
  if (to.stride == to.cols) {
    std::fill_n(to.data, to.rows * to.cols, S{0});
    return;
  }
  for (Index r = 0; r < to.rows; ++r) {
    S* target = to.row(r);
    sweep<S>(to.cols, [=](auto zero, Index c) { zero.store(target + c); });
  }
}

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
