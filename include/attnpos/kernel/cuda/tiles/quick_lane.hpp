#pragma once

#include "attnpos/kernel/cuda/warp.hpp"
#include "attnpos/kernel/rules/lane_functions.hpp"

// Beside 16-bit inputs, a rule's exp, sigmoid, softplus and tanh are the device's approximations, and so are
// the slopes. Division, roots, powers and logarithms stay exact: floor would show their last bit.
namespace attnpos::detail {

using QuickLane = OneLane<float, Precision::quick>;

inline constexpr float log2_of_e = 1.44269504F, log_of_2 = 0.693147181F;

ATTNPOS_WARP QuickLane maximum(QuickLane a, QuickLane b) { return gpu::larger_or_nan(a.value, b.value); }
ATTNPOS_WARP QuickLane minimum(QuickLane a, QuickLane b) { return gpu::smaller_or_nan(a.value, b.value); }
ATTNPOS_WARP QuickLane inverse(QuickLane x) { return gpu::quick_inverse(x.value); }
ATTNPOS_WARP QuickLane chance_against(QuickLane odds) { return inverse(odds + 1); }
ATTNPOS_WARP QuickLane exponential(QuickLane x) { return gpu::quick_exp2(x.value * log2_of_e); }
ATTNPOS_WARP QuickLane hyperbolic_tangent(QuickLane x) { return gpu::quick_tanh(x.value); }

/// 1 + x would round a small x away, and a rule may take the logarithm of the result.
ATTNPOS_WARP QuickLane log_of_one_plus_fraction(QuickLane x) {
  return x.value < 0x1p-9F ? x.value : gpu::quick_log2(x.value + 1) * log_of_2;
}

}  // namespace attnpos::detail
