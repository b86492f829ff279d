#pragma once

#include <bit>
#include <cstdint>

namespace attnpos::detail::gpu {

/// The nearest float with 8 significant bits, ties to even: what a device's conversion gives.
inline float to_bfloat16(float x) {
  const auto bits = std::bit_cast<std::uint32_t>(x);
  const bool nan = (bits & 0x7fffffffU) > 0x7f800000U;
  return std::bit_cast<float>((nan ? 0x7fff0000U : bits + 0x7fffU + (bits >> 16 & 1)) & 0xffff0000U);
}

}  // namespace attnpos::detail::gpu
