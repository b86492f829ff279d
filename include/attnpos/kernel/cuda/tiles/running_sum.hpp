#pragma once

#include "attnpos/kernel/cuda/tiles/fragments.hpp"

namespace attnpos::detail::gpu {

struct RowSums {
  float before;  // of the other lanes' keys that come first
  float total;
};

/// Replaces each of a thread's numbers by its sum with those of the thread's lower keys, or of its higher.
template <bool Exclusive, int Run>
ATTNPOS_WARP RowSums scan_row(float (&x)[Run], bool from_lower) {
  float own = -0.0F;
  const auto take = [&](float& number) {
    const float earlier = own;
    own += number;
    number = Exclusive ? earlier : own;
  };
  if (from_lower) {
    ATTNPOS_UNROLL
    for (int n = 0; n < Run; ++n) take(x[n]);
  } else {
    ATTNPOS_UNROLL
    for (int n = Run - 1; n >= 0; --n) take(x[n]);
  }
  const float neighbour = shuffle_xor(own, 1);
  const float other_half = shuffle_xor(own + neighbour, 2);
  const int preceded = from_lower ? lane_in_quad() : 3 - lane_in_quad();
  return {(preceded % 2 == 1 ? neighbour : 0) + (preceded >= 2 ? other_half : 0),
          (own + neighbour) + other_half};
}

/// A query's sum from tile to tile. Forward adds each tile's total, and backward takes it away again.
struct RunningSum : SavedSum {
  static constexpr float range = 0x1p30F;

  /// Each gives the sum before the tile at that depth.
  ATTNPOS_WARP float pass(float total, int depth, float saturation) {
    const float before = after;
    if (stop != never) return before;
    after = before + total;
    if (after < fminf(saturation, range) && after > -range) {
      add(total);
      after = high + low;
    } else {
      stop = depth;
    }
    return before;
  }

  ATTNPOS_WARP float pass_back(float total, int depth) {
    if (depth < stop) add(-total);
    return depth > stop ? after : high + low;
  }

 private:
  /// Knuth's sum, which also gives what the rounding lost.
  ATTNPOS_WARP void add(float x) {
    const float sum = high + x;
    const float taken = sum - high;
    low += (high - (sum - taken)) + (x - taken);
    high = sum;
  }
};

}  // namespace attnpos::detail::gpu
