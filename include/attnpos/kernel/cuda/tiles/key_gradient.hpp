#pragma once

#include "attnpos/kernel/cuda/tiles/tiling.hpp"

// NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result): a tile is small
namespace attnpos::detail::gpu {

/// Adds weights^T rows to the gradient of a tile of keys. Piece n of it has 16 keys and up to 64 channels.
template <class Tiling>
struct KeyGradient {
  using T = typename Tiling::T;
  static constexpr int width = Tiling::size < 64 ? Tiling::size : 64, key_groups = Tiling::keys / 16;
  static constexpr int pieces = key_groups * (Tiling::size / width);

  ATTNPOS_WARP static void add(int piece, SharedTile<T, Tiling::keys> weights, typename Tiling::Tile rows,
                               const Strided& to, float* start, int first, int end) {
    if (to.data == nullptr) return;
    Fragment<1, width> sums;
    rows.data += piece / key_groups * width * sizeof(T);  // the swizzle stays within 128 bytes
    sums.template add_transposed_product<Tiling::queries>(weights, piece % key_groups * 16, rows);
    const int channel = piece / key_groups * width;
    const auto row = [&](int n) {  // those beyond the end add zeros
      return start + channel + Index{smaller(first + piece % key_groups * 16 + n, end - 1)} * to.token;
    };
    if constexpr (adds_four_at_once) {
      if (to.size - channel >= width) return add_whole_lines(row, sums);
    }
    ATTNPOS_UNROLL
    for (int r = 0; r < 2; ++r) add_row(row(own_row(r)), to.size - channel, sums, r);
  }
};

}  // namespace attnpos::detail::gpu
// NOLINTEND(bugprone-implicit-widening-of-multiplication-result)
