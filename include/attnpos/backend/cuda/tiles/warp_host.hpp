#pragma once

#include <cstdint>
#include <cstring>

#include "attnpos/backend/cuda/bfloat16.hpp"
#include "attnpos/backend/cuda/tiles/fibers.hpp"

#define ATTNPOS_WARP inline
#define ATTNPOS_UNROLL
#define ATTNPOS_NO_UNROLL

// Stands in for warp_cuda.hpp, with the layouts of the PTX manual, so that the tile kernel runs with no GPU.
// Lane 4g + t of a warp is in group g, at place t.
namespace attnpos::detail::gpu {

using BFloat16 = std::uint16_t;
using TwoBFloat16 = std::uint32_t;  // the first in the low half

inline int thread_index() { return Fibers::of_this_thread().current(); }
inline void sync_block(int line = __builtin_LINE()) { Fibers::of_this_thread().meet(line, nullptr, nullptr); }

/// Gathers each lane's `own`, and calls `Lane::exchange(lanes)` once.
template <class Lane>
Lane with_warp(int line, Lane own) {
  Fibers::of_this_thread().meet(
      line,
      [](void* const* all) {
        Lane::exchange([all](int lane) -> Lane& { return *static_cast<Lane*>(all[lane]); });
      },
      &own);
  return own;
}

struct ShuffleLane {
  float given;
  int mask;
  float got = 0;
  static void exchange(const auto& lane) {
    for (int l = 0; l < warp_lanes; ++l) lane(l).got = lane(l ^ lane(l).mask).given;
  }
};

inline float shuffle_xor(float x, int mask, int line = __builtin_LINE()) {
  return with_warp(line, ShuffleLane{x, mask}).got;
}

struct VoteLane {
  bool vote;
  static void exchange(const auto& lane) {
    bool any = false;
    for (int l = 0; l < warp_lanes; ++l) any = any || lane(l).vote;
    for (int l = 0; l < warp_lanes; ++l) lane(l).vote = any;
  }
};

inline bool any_lane(bool x, int line = __builtin_LINE()) { return with_warp(line, VoteLane{x}).vote; }

inline TwoBFloat16 narrow(float first, float second) {
  return std::bit_cast<TwoBFloat16>(to_bfloat16(first)) >> 16 |
         std::bit_cast<TwoBFloat16>(to_bfloat16(second));
}

inline float widen(TwoBFloat16 both, int which) {
  return std::bit_cast<float>(which == 0 ? both << 16 : both & 0xffff0000U);
}

inline void require_aligned(const void* address, std::size_t bytes) {
  if (reinterpret_cast<std::uintptr_t>(address) % bytes != 0)
    Fibers::of_this_thread().fail(to_text("an address is not aligned to ", bytes, " bytes"));
}

inline void load_four(float* to, const float* aligned) {
  require_aligned(aligned, 16);
  std::memcpy(to, aligned, 16);
}

inline void store_two(BFloat16* to, TwoBFloat16 both) {
  require_aligned(to, 4);
  std::memcpy(to, &both, 4);
}

inline void store_eight(BFloat16* aligned, const TwoBFloat16 (&pairs)[4]) {
  require_aligned(aligned, 16);
  std::memcpy(aligned, pairs, 16);
}

template <bool Transposed>
struct MatrixLane {
  const BFloat16* row;
  TwoBFloat16* got;
  static void exchange(const auto& lane) {
    for (int l = 0; l < warp_lanes; ++l) {
      require_aligned(lane(l).row, 16);
      for (int m = 0; m < 4; ++m) {
        const auto at = [&](int r, int c) -> TwoBFloat16 {
          return Transposed ? lane(8 * m + c).row[r] : lane(8 * m + r).row[c];
        };
        lane(l).got[m] = at(l / 4, l % 4 * 2) | at(l / 4, l % 4 * 2 + 1) << 16;
      }
    }
  }
};

/// Lanes 8m to 8m + 7 point to the rows of the 8 x 8 matrix m. Each lane gets (g, 2t) and (g, 2t + 1) of each
/// matrix, or of its transpose.
template <bool Transposed>
void load_matrices(TwoBFloat16 (&r)[4], const BFloat16* row, int line = __builtin_LINE()) {
  with_warp(line, MatrixLane<Transposed>{row, r});
}

struct ProductLane {
  float* c;
  const TwoBFloat16* a;
  TwoBFloat16 b[2];
  static void exchange(const auto& lane) {
    float left[16][16];
    float right[8][16];  // by column
    for (int l = 0; l < warp_lanes; ++l) {
      for (int half = 0; half < 2; ++half) {
        const int k = l % 4 * 2 + half;
        for (int m = 0; m < 4; ++m) left[l / 4 + m % 2 * 8][k + m / 2 * 8] = widen(lane(l).a[m], half);
        for (int m = 0; m < 2; ++m) right[l / 4][k + m * 8] = widen(lane(l).b[m], half);
      }
    }
    for (int l = 0; l < warp_lanes; ++l) {
      for (int m = 0; m < 4; ++m) {
        const float* const row = left[l / 4 + m / 2 * 8];
        lane(l).c[m] = std::inner_product(row, row + 16, right[l % 4 * 2 + m % 2], lane(l).c[m]);
      }
    }
  }
};

/// c (16 x 8) += a (16 x 16) b (16 x 8). A lane has columns 2t and 2t + 1 of c's rows g and g + 8.
inline void multiply_add(float (&c)[4], const TwoBFloat16 (&a)[4], TwoBFloat16 b0, TwoBFloat16 b1,
                         int line = __builtin_LINE()) {
  with_warp(line, ProductLane{c, a, {b0, b1}});
}

template <class Kernel>
const char* obstacle_to() {
  return nullptr;
}

/// Shared memory starts as NaNs.
template <class Kernel>
void launch_blocks(Index blocks, const Kernel& kernel) {
  note_launch(blocks * block_threads);
  for (Index block = 0; block < blocks; ++block) {
    std::vector<BFloat16> shared(Kernel::shared_bytes / sizeof(BFloat16), 0xffff);
    Fibers::of_this_thread().run([&] { kernel(block, shared.data()); });
  }
}

}  // namespace attnpos::detail::gpu
