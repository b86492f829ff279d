#pragma once

#include "attnpos/kernel/cuda/tiles/call.hpp"
#include "attnpos/kernel/cuda/warp.hpp"

// Tiles in shared memory, and their products in registers. A row tile has 16 rows, of which a thread has
// two. The four lanes of a quad share them, and each has a quarter of the columns:
//
//              columns 0 1   2 3   4 5   6 7 | 8 9  ...
//   rows 0 and 8   lane 0     1     2     3  |  0
//   rows 1 and 9        4     5     6     7  |  4
//   ...
// NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result): a tile is small
namespace attnpos::detail::gpu {

ATTNPOS_WARP int lane() { return static_cast<int>(thread_index() % 32); }
ATTNPOS_WARP int warp() { return static_cast<int>(thread_index() / 32); }
ATTNPOS_WARP int lane_in_quad() { return static_cast<int>(thread_index() % 4); }
/// Lanes 0 to 15 give 0 to 7 twice, and the others 8 to 15.
ATTNPOS_WARP int lane_by_halves() {
  return static_cast<int>((thread_index() >> 1 & 8) | (thread_index() & 7));
}
/// Of the thread's row r among its warp's, and of its number n in that row.
ATTNPOS_WARP int own_row(int r) { return lane() / 4 + 8 * r; }
ATTNPOS_WARP int own_column(int n) { return n / 2 * 8 + lane_in_quad() * 2 + n % 2; }

/// Keys are stored out of order, so that a thread's columns are neighbouring keys. A running sum then takes
/// one addition for each, and two shuffles.
template <int Keys>
ATTNPOS_WARP int key_at(unsigned column) {
  return static_cast<int>(column % 8 / 2 * (Keys / 4) + column / 8 * 2 + column % 2);
}

struct alignas(16) Chunk {
  Register each[4];
};

/// Each row's chunks are swizzled, so that those of a column lie in different banks.
template <class T, int Columns>
struct SharedTile {
  static constexpr int row_bytes = Columns * sizeof(T), chunks = row_bytes / 16, per_chunk = 16 / sizeof(T);
  static constexpr int depth = 2 * per_chunk;  // of one matrix instruction

  char* data;

  /// `first_row` is a multiple of 8, and `first_chunk` shares no bit with `chunk`. Where they are constants,
  /// the rest is computed once for a thread.
  ATTNPOS_WARP char* at(int first_row, unsigned row, unsigned first_chunk, unsigned chunk) const {
    const unsigned own = row * row_bytes + ((chunk ^ (row_bytes >= 128 ? row % 8 : row / 2 % 4)) << 4);
    return data + (own ^ (first_chunk % 8 << 4)) + (first_row * row_bytes + first_chunk / 8 * 128);
  }
  ATTNPOS_WARP T* number(int first_row, int row, int first_column, unsigned column) const {
    return reinterpret_cast<T*>(at(first_row, row, first_column / per_chunk, column / per_chunk)) +
           column % per_chunk;
  }

  template <bool Transposed>
  ATTNPOS_WARP void load(Register (&r)[4], int first_row, unsigned row, int first_chunk,
                         unsigned chunk) const {
    load_matrices<Transposed>(r, at(0, row, first_chunk % 8, chunk),
                              first_row * row_bytes + first_chunk / 8 * 128);
  }

  /// Step k along 16 rows: as the left factor, or as two right ones.
  ATTNPOS_WARP void load_left(Register (&r)[4], int first_row, int row_tile, int k) const {
    load<false>(r, 16 * row_tile, first_row + lane() % 16, 2 * k, lane() / 16);
  }
  ATTNPOS_WARP void load_right(Register (&r)[4], int first_row, int k) const {
    load<false>(r, first_row, lane_by_halves(), 2 * k, lane() / 8 % 2);
  }

  /// Step k down 16 columns: as the left factor, transposed, or as two right ones.
  template <bool Left>
  ATTNPOS_WARP void load_columns(Register (&r)[4], int k, int first_column) const {
    if constexpr (sizeof(T) == 2) {
      load<true>(r, depth * k, Left ? lane_by_halves() : lane() % 16, Left ? 0 : first_column / 8,
                 Left ? first_column / 8 + lane() / 8 % 2 : lane() / 16);
    } else {
      ATTNPOS_UNROLL
      for (int m = 0; m < 4; ++m)
        r[m] = same_bits<Register>(*number(depth * k, 2 * lane_in_quad() + (Left ? m / 2 : m % 2),
                                           first_column + (Left ? m % 2 : m / 2) * 8, lane() / 4));
    }
  }
};

/// c += a b. A float is the sum of two TF32 numbers, and the product of the two small ones is left out. The
/// tensor cores round toward zero, so they sum no more than these three.
template <class T>
ATTNPOS_WARP void multiply_add(float (&c)[4], const Register (&a)[4], Register b0, Register b1) {
  if constexpr (sizeof(T) == 2) {
    mma<T>(c, a, b0, b1);
  } else {
    const auto high = [](Register x) { return (x + 0x1000U) & 0xffffe000U; };
    const auto low = [&](Register x) {
      return same_bits<Register>(same_bits<float>(x) - same_bits<float>(high(x)));
    };
    float sum[4] = {};
    mma<T>(sum, {low(a[0]), low(a[1]), low(a[2]), low(a[3])}, high(b0), high(b1));
    mma<T>(sum, {high(a[0]), high(a[1]), high(a[2]), high(a[3])}, low(b0), low(b1));
    mma<T>(sum, {high(a[0]), high(a[1]), high(a[2]), high(a[3])}, high(b0), high(b1));
    ATTNPOS_UNROLL
    for (int m = 0; m < 4; ++m) c[m] += sum[m];
  }
}

/// A warp's rows of a product.
template <int RowTiles, int Columns>
struct Fragment {
  static constexpr int rows = 2 * RowTiles, per_row = Columns / 4;  // of a thread
  float blocks[RowTiles][Columns / 8][4] = {};

  ATTNPOS_WARP float& operator()(int r, int n) { return blocks[r / 2][n / 2][r % 2 * 2 + n % 2]; }
  ATTNPOS_WARP float operator()(int r, int n) const { return blocks[r / 2][n / 2][r % 2 * 2 + n % 2]; }

  /// += the warp's rows of `left`, each with every row of `right`.
  template <class T, int Size>
  ATTNPOS_WARP void add_dots(SharedTile<T, Size> left, SharedTile<T, Size> right) {
    ATTNPOS_UNROLL
    for (int k = 0; k < Size / left.depth; ++k) {
      Register a[RowTiles][4], b[4];
      ATTNPOS_UNROLL
      for (int row_tile = 0; row_tile < RowTiles; ++row_tile)
        left.load_left(a[row_tile], 16 * warp() * RowTiles, row_tile, k);
      ATTNPOS_UNROLL
      for (int n = 0; n < Columns / 16; ++n) {
        right.load_right(b, 16 * n, k);
        add_step<T>(a, b, n);
      }
    }
  }

  /// += weights right
  template <int Keys, class T>
  ATTNPOS_WARP void add_product(const Fragment<RowTiles, Keys>& weights, SharedTile<T, Columns> right) {
    ATTNPOS_UNROLL
    for (int k = 0; k < Keys / right.depth; ++k) {
      Register a[RowTiles][4];
      weights.template as_left<T>(a, k);
      add_steps(a, right, k);
    }
  }

  /// Step k along its rows, as the left factor of a product.
  template <class T>
  ATTNPOS_WARP void as_left(Register (&a)[RowTiles][4], int k) const {
    ATTNPOS_UNROLL
    for (int m = 0; m < 4 * RowTiles; ++m) {
      const int r = m / 4 * 2 + m % 2, half = m / 2 % 2;
      if constexpr (sizeof(T) == 2) {
        a[m / 4][m % 4] = pack_pair<T>((*this)(r, 4 * k + 2 * half), (*this)(r, 4 * k + 2 * half + 1));
      } else {
        a[m / 4][m % 4] = same_bits<Register>((*this)(r, 2 * k + half));
      }
    }
  }

  /// Adds each whole row of the first row tile to its sum. A product with ones takes the fewest instructions.
  template <class T>
  ATTNPOS_WARP void add_row_sums(float (&sums)[2]) const {
    auto ones = same_bits<Register>(1.0F);
    if constexpr (sizeof(T) == 2) ones = pack_pair<T>(1, 1);
    float block[4] = {};
    ATTNPOS_UNROLL
    for (int k = 0; k < Columns / SharedTile<T, Columns>::depth; ++k) {
      Register a[RowTiles][4];
      as_left<T>(a, k);
      multiply_add<T>(block, a[0], ones, ones);
    }
    sums[0] += block[0];
    sums[1] += block[2];
  }

  /// += 16 columns of `left`, transposed, times the first columns of `right`. Both have `Depth` rows.
  template <int Depth, class T, int Keys, int Size>
  ATTNPOS_WARP void add_transposed_product(SharedTile<T, Keys> left, int left_column,
                                           SharedTile<T, Size> right) {
    ATTNPOS_UNROLL
    for (int k = 0; k < Depth / left.depth; ++k) {
      Register a[1][4];
      left.template load_columns<true>(a[0], k, left_column);
      add_steps(a, right, k);
    }
  }

  /// In the order of the keys, where a thread's numbers fill whole chunks.
  template <class T>
  ATTNPOS_WARP void store(SharedTile<T, Columns> tile) const {
    constexpr int chunks = per_row / SharedTile<T, Columns>::per_chunk;
    ATTNPOS_UNROLL
    for (int m = 0; m < rows * chunks; ++m) {
      const int r = m / chunks, first = m % chunks * tile.per_chunk;
      Chunk chunk;
      ATTNPOS_UNROLL
      for (int n = 0; n < 4; ++n) {
        if constexpr (sizeof(T) == 2) {
          chunk.each[n] = pack_pair<T>((*this)(r, first + 2 * n), (*this)(r, first + 2 * n + 1));
        } else {
          chunk.each[n] = same_bits<Register>((*this)(r, first + n));
        }
      }
      *reinterpret_cast<Chunk*>(
          tile.at(8 * r, 16 * warp() * RowTiles + own_row(0), m % chunks, chunks * lane_in_quad())) = chunk;
    }
  }

  template <class T>
  ATTNPOS_WARP static void store_pair(T* aligned, float first, float second) {
    struct alignas(8) Pair {
      float first, second;
    };
    if constexpr (sizeof(T) == 2) {
      *reinterpret_cast<Register*>(aligned) = pack_pair<T>(first, second);
    } else {
      *reinterpret_cast<Pair*>(aligned) = {first, second};
    }
  }

 private:
  template <class T>
  ATTNPOS_WARP void add_step(const Register (&a)[RowTiles][4], const Register (&b)[4], int n) {
    ATTNPOS_UNROLL
    for (int row_tile = 0; row_tile < RowTiles; ++row_tile) {
      multiply_add<T>(blocks[row_tile][2 * n], a[row_tile], b[0], b[1]);
      multiply_add<T>(blocks[row_tile][2 * n + 1], a[row_tile], b[2], b[3]);
    }
  }

  template <class T, int Size>
  ATTNPOS_WARP void add_steps(const Register (&a)[RowTiles][4], SharedTile<T, Size> right, int k) {
    ATTNPOS_UNROLL
    for (int n = 0; n < Columns / 16; ++n) {
      Register b[4];
      right.template load_columns<false>(b, k, 16 * n);
      add_step<T>(a, b, n);
    }
  }
};

/// Writes the thread's row r, times `factor`, to a row of `to`, or adds it.
template <bool Add, class Out, int RowTiles, int Columns>
ATTNPOS_WARP void write_row(const Strided& to, Out* row, const Fragment<RowTiles, Columns>& x, int r,
                            float factor = 1) {
  ATTNPOS_UNROLL
  for (int n = 0; n < x.per_row; n += 2) {
    Out* const out = row + own_column(n);
    const int left = to.size - own_column(n);
    const auto value = [&](int m) {
      return factor * x(r, n + m) + (Add ? static_cast<float>(out[m]) : -0.0F);
    };
    if (to.pairs && left > 0) x.store_pair(out, value(0), value(1));
    if (!to.pairs && left > 0) out[0] = Out(value(0));
    if (!to.pairs && left > 1) out[1] = Out(value(1));
  }
}

/// Sets it to a row of `from`, times `factor`.
template <class In, int RowTiles, int Columns>
ATTNPOS_WARP void read_row(const Strided& from, const In* row, Fragment<RowTiles, Columns>& x, int r,
                           float factor) {
  ATTNPOS_UNROLL
  for (int n = 0; n < x.per_row; ++n)
    x(r, n) = own_column(n) < from.size ? factor * static_cast<float>(row[own_column(n)]) : 0;
}

/// Adds it to `size` floats, where other blocks may add too. They come in aligned pairs.
template <int RowTiles, int Columns>
ATTNPOS_WARP void add_row(float* row, int size, const Fragment<RowTiles, Columns>& x, int r) {
  row = computed_once(row + 2 * lane_in_quad());
  if (size >= Columns) {
    ATTNPOS_UNROLL
    for (int n = 0; n < x.per_row; n += 2) reduce_add(row + 4 * n, x(r, n), x(r, n + 1));
    return;
  }
  ATTNPOS_UNROLL
  for (int n = 0; n < x.per_row; n += 2) {
    if (own_column(n) < size) reduce_add(row + 4 * n, x(r, n), x(r, n + 1));
  }
}

/// Adds all the warp's rows, each to the floats at `row(n)`. The lanes first trade numbers, so that eight of
/// them add to 128 neighbouring bytes: the cache takes those as one request.
template <int Columns>
ATTNPOS_WARP void add_whole_lines(const auto& row, const Fragment<1, Columns>& x) {
  const auto trade = [](float& first, float& second, int mask) {
    const bool upper = (lane() & mask) != 0;
    const float got = shuffle_xor(upper ? first : second, mask);
    first = upper ? got : first;
    second = upper ? second : got;
  };
  const int column = lane() / 4 % 2 * 16 + lane() % 2 * 8 + lane() / 2 % 2 * 4;
  ATTNPOS_UNROLL
  for (int r = 0; r < 2; ++r) {
    float* const even = computed_once(row(own_row(r) & ~1) + column);
    float* const odd = computed_once(row(own_row(r) | 1) + column);
    ATTNPOS_UNROLL
    for (int first = 0; first < Columns; first += 32) {
      float own[8];
      ATTNPOS_UNROLL
      for (int n = 0; n < 8; ++n) own[n] = x(r, first / 4 + n);
      ATTNPOS_UNROLL
      for (int n = 0; n < 4; ++n) trade(own[n / 2 * 4 + n % 2], own[n / 2 * 4 + n % 2 + 2], 1);
      ATTNPOS_UNROLL
      for (int n = 0; n < 4; ++n) trade(own[n], own[n + 4], 4);
      reduce_add_four(even + first, own);
      reduce_add_four(odd + first, own + 4);
    }
  }
}

ATTNPOS_WARP float quad_sum(float x) {
  x += shuffle_xor(x, 1);
  return x + shuffle_xor(x, 2);
}

ATTNPOS_WARP float quad_max(float x) {
  x = fmaxf(x, shuffle_xor(x, 1));
  return fmaxf(x, shuffle_xor(x, 2));
}

}  // namespace attnpos::detail::gpu
// NOLINTEND(bugprone-implicit-widening-of-multiplication-result)
