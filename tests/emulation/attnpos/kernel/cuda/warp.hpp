#pragma once

#include <math.h>  // NOLINT(modernize-deprecated-headers): a device has fmaxf and the like outside std

#include <cstdint>
#include <cstring>

#include "attnpos/kernel/atomic_add.hpp"
#include "attnpos/kernel/half_floats.hpp"
#include "fibers.hpp"

#define ATTNPOS_WARP inline
#define ATTNPOS_APART
#define ATTNPOS_UNROLL
#define ATTNPOS_NO_UNROLL

// Stands in for the header of the same name, with the layouts of the PTX manual, so that the tile kernel runs
// with no GPU. Lane 4g + t of a warp is in group g, at place t.
namespace attnpos::detail::gpu {

using Register = std::uint32_t;  // of two 16-bit numbers, the first is in the low half

inline void require_aligned(const void* address, std::size_t bytes) {
  if (reinterpret_cast<std::uintptr_t>(address) % bytes != 0)
    Fibers::of_this_thread().fail(to_text("an address is not aligned to ", bytes, " bytes"));
}

/// The device's approximations are exact at 0, 1 and the like. Elsewhere these are wrong in the last bit, so
/// that whatever depends on it shows.
inline float approximately(float exact) {
  if (fabsf(exact) < 0x1p-126F) return 0;
  int exponent = 0;
  return std::isinf(exact) || fabsf(frexpf(exact, &exponent)) == 0.5F ? exact : nextafterf(exact, 0);
}
inline float quick_exp2(float x) { return approximately(exp2f(x)); }
inline float quick_log2(float x) { return approximately(log2f(x)); }
inline float quick_inverse(float x) { return approximately(1 / (fabsf(x) < 0x1p-126F ? x * 0 : x)); }
inline float quick_tanh(float x) { return approximately(tanhf(x)); }
inline float larger_or_nan(float a, float b) { return a < b || std::isnan(b) ? b : a; }
inline float smaller_or_nan(float a, float b) { return b < a || std::isnan(b) ? b : a; }

inline void reduce_add(float* to, float x) { *to += x; }
inline void reduce_add(float* aligned, float first, float second) {
  require_aligned(aligned, 8);
  aligned[0] += first;
  aligned[1] += second;
}

inline constexpr bool adds_four_at_once = true;
inline void reduce_add_four(float* aligned, const float* x) {
  require_aligned(aligned, 16);
  for (int n = 0; n < 4; ++n) aligned[n] += x[n];
}

inline unsigned thread_index() { return static_cast<unsigned>(Fibers::of_this_thread().current()); }
inline void sync_block(int line = __builtin_LINE()) { Fibers::of_this_thread().meet(line, nullptr, nullptr); }
inline bool sync_block_and_ask(bool any, int line = __builtin_LINE()) {
  Fibers::of_this_thread().meet(line, nullptr, &any);
  return any;
}
inline float load_constant(const float* from) { return *from; }
template <class T>
T* computed_once(T* address) {
  return address;
}
inline const char* row_address(const char* start, int row, int bytes) { return start + Index{row} * bytes; }

/// The target turns into NaNs at once, and gets its bytes only at the wait.
template <int Bytes>
void copy_async(void* to, const void* from, bool real) {
  require_aligned(to, Bytes);
  if (real) require_aligned(from, Bytes);
  std::memset(to, 0xff, Bytes);
  Fibers::of_this_thread().copies().push_back({to, real ? from : nullptr, Bytes});
}

inline void commit_copies() {
  for (auto& copy : Fibers::of_this_thread().copies()) copy.committed = true;
}

inline void wait_for_copies() {
  std::erase_if(Fibers::of_this_thread().copies(), [](const auto& copy) {
    if (copy.committed && copy.from != nullptr) std::memcpy(copy.to, copy.from, copy.bytes);
    if (copy.committed && copy.from == nullptr) std::memset(copy.to, 0, copy.bytes);
    return copy.committed;
  });
}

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

template <class T>
Register pack_pair(float first, float second) {
  return T(first).bits | Register{T(second).bits} << 16;
}

template <bool Transposed>
struct MatrixLane {
  const std::uint16_t* row;
  Register* got;
  static void exchange(const auto& lane) {
    for (int l = 0; l < warp_lanes; ++l) {
      require_aligned(lane(l).row, 16);
      for (int m = 0; m < 4; ++m) {
        const auto at = [&](int r, int c) -> Register {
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
void load_matrices(Register (&r)[4], const char* row, int offset, int line = __builtin_LINE()) {
  with_warp(line, MatrixLane<Transposed>{reinterpret_cast<const std::uint16_t*>(row + offset), r});
}

template <class T>
struct ProductLane {
  static constexpr int each = 4 / sizeof(T), depth = 8 * each;  // numbers in a register, and in a row of a

  float* c;
  const Register* a;
  Register b[2];

  /// TF32 has the first 10 bits of a float's mantissa.
  static float widen(Register x, [[maybe_unused]] int which) {
    if constexpr (each == 1) return same_bits<float>(x & 0xffffe000U);
    if constexpr (each == 2) return same_bits<T>(static_cast<std::uint16_t>(x >> 16 * which));
  }

  static void exchange(const auto& lane) {
    float left[16][depth];
    float right[8][depth];  // by column
    for (int l = 0; l < warp_lanes; ++l) {
      for (int which = 0; which < each; ++which) {
        const int k = l % 4 * each + which;
        for (int m = 0; m < 4; ++m)
          left[l / 4 + m % 2 * 8][k + m / 2 * depth / 2] = widen(lane(l).a[m], which);
        for (int m = 0; m < 2; ++m) right[l / 4][k + m * depth / 2] = widen(lane(l).b[m], which);
      }
    }
    for (int l = 0; l < warp_lanes; ++l) {
      for (int m = 0; m < 4; ++m) {
        const float* const row = left[l / 4 + m / 2 * 8];
        lane(l).c[m] = std::inner_product(row, row + depth, right[l % 4 * 2 + m % 2], lane(l).c[m]);
      }
    }
  }
};

/// c (16 x 8) += a (16 x depth) b (depth x 8). A lane has columns 2t and 2t + 1 of c's rows g and g + 8.
template <class T>
void mma(float (&c)[4], const Register (&a)[4], Register b0, Register b1, int line = __builtin_LINE()) {
  with_warp(line, ProductLane<T>{c, a, {b0, b1}});
}

}  // namespace attnpos::detail::gpu
