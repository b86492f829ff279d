#pragma once

#include <cstddef>
#include <type_traits>

#ifdef __CUDACC__
#define ATTNPOS_HOST_DEVICE __host__ __device__
#else
#define ATTNPOS_HOST_DEVICE
#endif

// What the threads of a GPU need too, so it includes no container.
namespace attnpos {

using Index = std::ptrdiff_t;

/// n / step, rounded up, for n >= 0 and step > 0.
ATTNPOS_HOST_DEVICE constexpr Index divide_up(Index n, Index step) {
  return n / step + (n % step > 0 ? 1 : 0);
}

namespace detail {

ATTNPOS_HOST_DEVICE constexpr Index round_up(Index n, Index step) { return divide_up(n, step) * step; }

// Unlike std::min and std::max, these run on a device and survive a host's `min` and `max` macros.
template <class T>
ATTNPOS_HOST_DEVICE constexpr T smaller(T a, T b) {
  return b < a ? b : a;
}
template <class T>
ATTNPOS_HOST_DEVICE constexpr T larger(T a, T b) {
  return a < b ? b : a;
}

template <class T>
concept Number = std::is_arithmetic_v<T>;

template <class T>
ATTNPOS_HOST_DEVICE constexpr T clamped(T x, T least, T most) {
  return smaller(larger(x, least), most);
}

/// The half-open range [begin, end).
struct Range {
  Index begin = 0;
  Index end = 0;
  ATTNPOS_HOST_DEVICE constexpr Index size() const { return end - begin; }
  bool operator==(const Range&) const = default;
};

/// Piece `piece` of [0, n) cut into `pieces` nearly equal ranges.
constexpr Range share(Index n, Index pieces, Index piece) {
  return {n * piece / pieces, n * (piece + 1) / pieces};
}

}  // namespace detail
}  // namespace attnpos
