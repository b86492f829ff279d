#pragma once

#include "attnpos/backend/cuda/launch.hpp"
#include "attnpos/backend/cuda/tiles/call.hpp"

#if THRUST_DEVICE_SYSTEM == THRUST_DEVICE_SYSTEM_CUDA
#include "attnpos/backend/cuda/tiles/warp_cuda.hpp"
#else
#include "attnpos/backend/cuda/tiles/warp_host.hpp"
#endif

// Tiles in shared memory, their products in registers, and sums along a row. A warp has 16 rows; a thread has
// a quarter of two of them.
// NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result): a tile is small
namespace attnpos::detail::gpu {

ATTNPOS_WARP int lane() { return thread_index() % 32; }
ATTNPOS_WARP int quarter() { return thread_index() % 4; }
ATTNPOS_WARP int first_row_of_warp() { return thread_index() / 32 * 16; }
ATTNPOS_WARP int own_row(int r) { return first_row_of_warp() + lane() / 4 + 8 * r; }
/// Of the thread's number n in a row.
ATTNPOS_WARP int own_column(int n) { return n / 2 * 8 + quarter() * 2 + n % 2; }

/// Keys are stored out of order, so that a thread's 16 columns are the neighbouring keys from 16 * quarter()
/// on. A running sum then takes 16 additions and two shuffles.
ATTNPOS_WARP int key_at(int column) { return column % 8 / 2 * 16 + column / 8 * 2 + column % 2; }

/// 64 rows. The 8 spare columns spread each column over the banks.
template <int Columns>
struct SharedTile {
  static constexpr int size = tile_rows * (Columns + 8);
  BFloat16* data;
  ATTNPOS_WARP BFloat16* at(int row, int column) const { return data + row * (Columns + 8) + column; }
};

/// The warp's rows of a product.
template <int Columns>
struct Sums {
  static constexpr int per_row = Columns / 4;
  float blocks[Columns / 8][4] = {};
  ATTNPOS_WARP float& operator()(int r, int n) { return blocks[n / 2][2 * r + n % 2]; }

  /// += left (16 x 16) times rows 16k to 16k + 15 of `right`.
  ATTNPOS_WARP void add_product(const TwoBFloat16 (&left)[4], SharedTile<Columns> right, int k) {
    ATTNPOS_UNROLL
    for (int n = 0; n < Columns / 16; ++n) {
      TwoBFloat16 b[4];
      load_matrices<true>(b, right.at(16 * k + lane() % 16, 16 * n + lane() / 16 * 8));
      multiply_add(blocks[2 * n], left, b[0], b[1]);
      multiply_add(blocks[2 * n + 1], left, b[2], b[3]);
    }
  }
};

using Scores = Sums<tile_rows>;

/// The warp's rows of `left`, each with every row of `right`.
template <int Columns>
ATTNPOS_WARP Scores dots(SharedTile<Columns> left, SharedTile<Columns> right) {
  Scores sums;
  ATTNPOS_UNROLL
  for (int k = 0; k < Columns / 16; ++k) {
    TwoBFloat16 a[4];
    load_matrices<false>(a, left.at(first_row_of_warp() + lane() % 16, 16 * k + lane() / 16 * 8));
    ATTNPOS_UNROLL
    for (int n = 0; n < tile_rows / 16; ++n) {
      TwoBFloat16 b[4];
      load_matrices<false>(b, right.at(16 * n + lane() / 16 * 8 + lane() % 8, 16 * k + (lane() & 8)));
      multiply_add(sums.blocks[2 * n], a, b[0], b[1]);
      multiply_add(sums.blocks[2 * n + 1], a, b[2], b[3]);
    }
  }
  return sums;
}

/// sums += weights rows
template <int Columns>
ATTNPOS_WARP void mix(Sums<Columns>& sums, Scores& weights, SharedTile<Columns> rows) {
  ATTNPOS_UNROLL
  for (int k = 0; k < tile_rows / 16; ++k) {
    TwoBFloat16 a[4];
    ATTNPOS_UNROLL
    for (int m = 0; m < 4; ++m)
      a[m] = narrow(weights(m % 2, 4 * k + m / 2 * 2), weights(m % 2, 4 * k + m / 2 * 2 + 1));
    sums.add_product(a, rows, k);
  }
}

/// Leaves what rounding to bfloat16 takes away.
ATTNPOS_WARP void keep_remainders(Scores& weights) {
  ATTNPOS_UNROLL
  for (auto& block : weights.blocks) {
    ATTNPOS_UNROLL
    for (float& weight : block) weight -= widen(narrow(weight, 0), 0);
  }
}

/// The warp's rows of weights^T rows.
template <int Columns>
ATTNPOS_WARP Sums<Columns> mix_transposed(SharedTile<tile_rows> weights, SharedTile<Columns> rows) {
  Sums<Columns> sums;
  ATTNPOS_UNROLL
  for (int k = 0; k < tile_rows / 16; ++k) {
    TwoBFloat16 a[4];
    load_matrices<true>(
        a, weights.at(16 * k + lane() / 16 * 8 + lane() % 8, first_row_of_warp() + (lane() & 8)));
    sums.add_product(a, rows, k);
  }
  return sums;
}

ATTNPOS_WARP void store(SharedTile<tile_rows> tile, Scores& scores) {
  ATTNPOS_UNROLL
  for (int r = 0; r < 2; ++r) {
    ATTNPOS_UNROLL
    for (int n = 0; n < Scores::per_row; n += 2)
      store_two(tile.at(own_row(r), own_column(n)), narrow(scores(r, n), scores(r, n + 1)));
  }
}

/// Eight neighbouring channels of a head, with zeros beyond its size and for a row that does not exist.
struct EightChannels {
  float x[8] = {};

  ATTNPOS_WARP EightChannels(const HeadTable& from, Range rows, int row, int head, int channel) {
    if (row >= rows.size() || channel >= from.size) return;
    const float* const first = from.values + from.at(rows.begin + row, head) + channel;
    if (channel + 8 <= from.size && reinterpret_cast<std::uintptr_t>(first) % 16 == 0) {
      load_four(x, first);
      load_four(x + 4, first + 4);
      return;
    }
    ATTNPOS_UNROLL
    for (int n = 0; n < 8; ++n) x[n] = channel + n < from.size ? first[n] : 0;
  }

  ATTNPOS_WARP void store(BFloat16* to) const {
    store_eight(to, {narrow(x[0], x[1]), narrow(x[2], x[3]), narrow(x[4], x[5]), narrow(x[6], x[7])});
  }
};

/// Calls `visit(row, channel)` for this thread's share of a tile's groups of eight.
template <int Columns, class Visit>
ATTNPOS_WARP void for_each_eight(const Visit& visit) {
  ATTNPOS_NO_UNROLL
  for (int n = thread_index(); n < tile_rows * Columns / 8; n += block_threads)
    visit(n / (Columns / 8), n % (Columns / 8) * 8);
}

/// Adds scale times one of the thread's rows to a gradient, which other blocks add to as well.
template <int Columns>
ATTNPOS_WARP void add_row(const HeadTable& to, Index row, int head, Sums<Columns>& sums, int r, float scale) {
  float* const first = to.gradient + to.at(row, head);
  ATTNPOS_UNROLL
  for (int n = 0; n < Sums<Columns>::per_row; ++n) {
    if (own_column(n) < to.size) atomic_add(first + own_column(n), scale * sums(r, n));
  }
}

ATTNPOS_WARP float row_total(float x) {
  x += shuffle_xor(x, 1);
  return x + shuffle_xor(x, 2);
}

ATTNPOS_WARP float row_peak(float x) {
  x = fmaxf(x, shuffle_xor(x, 1));
  return fmaxf(x, shuffle_xor(x, 2));
}

/// Replaces each number of a row by its sum with those of the lower keys, or of the higher, and gives the
/// total.
ATTNPOS_WARP float scan_row(float (&x)[Scores::per_row], bool from_lower) {
  constexpr int last = Scores::per_row - 1;
  if (from_lower) {
    ATTNPOS_UNROLL
    for (int n = 1; n <= last; ++n) x[n] += x[n - 1];
  } else {
    ATTNPOS_UNROLL
    for (int n = last - 1; n >= 0; --n) x[n] += x[n + 1];
  }
  const float own = from_lower ? x[last] : x[0];
  const float neighbour = shuffle_xor(own, 1);
  const float other_half = shuffle_xor(own + neighbour, 2);
  const int preceded = from_lower ? quarter() : 3 - quarter();
  const float start = (preceded % 2 == 1 ? neighbour : 0) + (preceded >= 2 ? other_half : 0);
  ATTNPOS_UNROLL
  for (int n = 0; n <= last; ++n) x[n] += start;
  return (own + neighbour) + other_half;
}

}  // namespace attnpos::detail::gpu
// NOLINTEND(bugprone-implicit-widening-of-multiplication-result)
