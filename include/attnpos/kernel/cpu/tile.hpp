#pragma once

#include <array>
#include <type_traits>

#include "attnpos/kernel/cpu/lookahead.hpp"

// The one product kernel. It runs on the calling thread.
namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// A matrix read one number at a time, so any strides will do.
template <class S>
struct Strided {
  const S* data;
  Index row_stride;
  Index col_stride;
  S scale = 1;  // of the product, if its kind `scales`
};

/// The arithmetic of a product. The other kind is in pairs.hpp.
template <class S>
struct NumberProducts {
  static constexpr bool scales = false;
  static Vector<S> broadcast(const S* number) { return *number; }
  static Vector<S> add_product(const Vector<S>& a, const Vector<S>& b, const Vector<S>& sum) {
    return multiply_add(a, b, sum);
  }
};

template <class S>
Strided<S> as_stored(ConstRows<S> m) {
  return {m.data, m.stride, 1};
}
template <class S>
Strided<S> as_transposed(ConstRows<S> m) {
  return {m.data, 1, m.stride};
}

/// A matrix read a tile's width at a time: row k of the tile at column c starts at k * stride + c * col_step.
template <class S>
struct Panels {
  Panels(ConstRows<S> m) : data(m.data), rows(m.rows), stride(m.stride), col_step(1) {}
  Panels(Rows<S> m) : Panels(ConstRows<S>(m)) {}
  Panels(const S* first, Index depth, Index row_stride, Index step)
      : data(first), rows(depth), stride(row_stride), col_step(step) {}

  const S* data;
  Index rows, stride, col_step;
};

/// 6 rows of 2 vectors are 12 accumulators; with two loads and a broadcast they fill AVX2's 16 registers.
/// AVX-512 has twice as many, and a wider tile needs fewer other instructions for each multiply-add.
inline constexpr Index tile_rows = 6;
inline constexpr Index tile_vectors = Vector<float>::size == 16 ? 4 : 2;
template <class S>
inline constexpr Index tile_cols = tile_vectors* Vector<S>::size;

template <class S, class Products, Index Height, Index Vectors>
[[gnu::always_inline]] inline void multiply_tile(S* out, Index out_stride, const S* initial,
                                                 Index initial_stride, Strided<S> left, const S* right,
                                                 Index right_stride, Index depth) {
  using V = Vector<S>;
  V sums[Height * Vectors];
  unrolled<Height * Vectors>([&](Index n) { sums[n] = V(0); });
  const S* column = left.data;
#ifndef __CUDACC__
#pragma GCC unroll 2  // the loop's own instructions count where a core is shared with another thread
#endif
  for (Index k = 0; k < depth; ++k) {
    V lanes[Vectors];
    unrolled<Vectors>([&](Index v) { lanes[v] = V::load(right + k * right_stride + v * V::size); });
    // Clang's `flatten` reaches only one level of calls.
    unrolled<Height>([&](Index r) __attribute__((always_inline)) {
      const V factor = Products::broadcast(column + k * left.col_stride + r * left.row_stride);
      unrolled<Vectors>([&](Index v) {
        sums[r * Vectors + v] = Products::add_product(factor, lanes[v], sums[r * Vectors + v]);
      });
    });
  }
  if (Products::scales && left.scale != 1)
    unrolled<Height * Vectors>([&](Index n) { sums[n] = sums[n] * left.scale; });
  if (initial != nullptr) {
    unrolled<Height * Vectors>(
        [&](Index n) { sums[n] += V::load(initial + n / Vectors * initial_stride + n % Vectors * V::size); });
  }
  unrolled<Height * Vectors>(
      [&](Index n) { sums[n].store(out + n / Vectors * out_stride + n % Vectors * V::size); });
}

/// The rows `rows` of a product, in bands of `Height`.
template <class S, class Products, Index Height>
[[gnu::noinline, gnu::flatten]] void multiply_bands(Range rows, const Rows<S>& whole_out,
                                                    const Strided<S>& whole_left,
                                                    const Panels<S>& whole_right,
                                                    const ConstRows<S>& whole_initial, Lookahead* ahead) {
  // Local copies, which the compiler knows that no store can change.
  const Rows<S> out = whole_out;
  const Strided<S> left = whole_left;
  const Panels<S> right = whole_right;
  const ConstRows<S> initial = whole_initial;
  for (Index r = rows.begin; r < rows.end; r += Height) {
    const auto tile = [&]<Index Vectors>(Index c) {
      if (ahead != nullptr) ahead->step();
      multiply_tile<S, Products, Height, Vectors>(
          &out(r, c), out.stride, initial ? &initial(r, c) : nullptr, initial.stride,
          {left.data + r * left.row_stride, left.row_stride, left.col_stride, left.scale},
          right.data + c * right.col_step, right.stride, right.rows);
    };
    Index c = 0;
    for (; c + tile_cols<S> <= out.cols; c += tile_cols<S>) tile.template operator()<tile_vectors>(c);
    static_assert(tile_vectors == 2 || tile_vectors == 4, "each narrower tile needs a line below");
    const Index rest = (out.cols - c) / Vector<S>::size;
    if (rest == 1) tile.template operator()<1>(c);
    if constexpr (tile_vectors == 4) {
      if (rest == 2) tile.template operator()<2>(c);
      if (rest == 3) tile.template operator()<3>(c);
    }
  }
}

/// out = initial + left right. out.cols is a multiple of the vector size.
template <class S, class Products = NumberProducts<S>>
void multiply(const Rows<S>& out, const Strided<S>& left, const std::type_identity_t<Panels<S>>& right,
              const ConstRows<S>& initial = {}, Lookahead* ahead = nullptr) {
  static constexpr std::array short_bands{multiply_bands<S, Products, 1>, multiply_bands<S, Products, 2>,
                                          multiply_bands<S, Products, 3>, multiply_bands<S, Products, 4>,
                                          multiply_bands<S, Products, 5>};
  // Two middling bands beat a full one and a sliver, whose few accumulators wait on each other.
  Index rest = out.rows % tile_rows;
  const bool halve = rest > 0 && rest < 3 && out.rows > tile_rows;
  if (halve) rest += tile_rows;
  const Index full = out.rows - rest;
  const Index middle = full + (halve ? rest / 2 : 0);
  if (full > 0) multiply_bands<S, Products, tile_rows>({0, full}, out, left, right, initial, ahead);
  if (middle > full) short_bands[middle - full - 1]({full, middle}, out, left, right, initial, ahead);
  if (out.rows > middle)
    short_bands[out.rows - middle - 1]({middle, out.rows}, out, left, right, initial, ahead);
}

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
