#pragma once

#include <cstdint>

#include "attnpos/core/index.hpp"

// The 16-bit types, as storage only. Rounding is to the nearest, with ties to even.
namespace attnpos {
namespace detail {

template <class To, class From>
ATTNPOS_HOST_DEVICE To same_bits(const From& from) {
  return __builtin_bit_cast(To, from);
}

}  // namespace detail

namespace kernel {

/// The upper half of a float.
struct BFloat16 {
  std::uint16_t bits;

  BFloat16() = default;
  ATTNPOS_HOST_DEVICE explicit BFloat16(float x) {
    const auto all = detail::same_bits<std::uint32_t>(x);
    const bool nan = (all & 0x7fffffffU) > 0x7f800000U;
    bits = static_cast<std::uint16_t>(nan ? 0x7fffU : (all + 0x7fffU + (all >> 16 & 1)) >> 16);
  }
  ATTNPOS_HOST_DEVICE operator float() const { return detail::same_bits<float>(std::uint32_t{bits} << 16); }
};

/// IEEE 754's binary16.
struct Float16 {
  std::uint16_t bits;

  Float16() = default;
  ATTNPOS_HOST_DEVICE explicit Float16(float x) {
    const auto all = detail::same_bits<std::uint32_t>(x);
    const std::uint32_t size = all & 0x7fffffffU;
    const std::uint32_t normal = (size - (112U << 23) + 0xfffU + (size >> 13 & 1)) >> 13;
    // Beside 1/2, a float's last place is that of a subnormal.
    const std::uint32_t subnormal =
        detail::same_bits<std::uint32_t>(detail::same_bits<float>(size) + 0.5F) & 0x7ffU;
    const std::uint32_t finite = size < (113U << 23) ? subnormal : detail::smaller(normal, 0x7c00U);
    bits = static_cast<std::uint16_t>((all >> 16 & 0x8000U) | (size > 0x7f800000U ? 0x7fffU : finite));
  }
  ATTNPOS_HOST_DEVICE operator float() const {
    const std::uint32_t size = bits & 0x7fffU;
    const float normal = detail::same_bits<float>((size << 13) + (size < 0x7c00U ? 112U << 23 : 224U << 23));
    const float magnitude = size < 0x400U ? static_cast<float>(size) * 0x1p-24F : normal;
    return bits == size ? magnitude : -magnitude;
  }
};

}  // namespace kernel
}  // namespace attnpos
