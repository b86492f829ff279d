#pragma once

#include <cmath>
#include <functional>
#include <numbers>

#include "attnpos/core/config.hpp"
#include "attnpos/core/error.hpp"

namespace attnpos {

/// The learning rate at a step, counted from 0.
using Schedule = std::function<double(Index step)>;

inline Schedule constant_rate(double rate) {
  return [rate](Index) { return rate; };
}

namespace detail {

/// Rises in a line to `peak` over `warmup` steps, then follows peak decay(progress from 0 to 1).
inline Schedule warm_then_decay(double peak, Index steps, Index warmup, double (*decay)(double)) {
  require(0 <= warmup && warmup <= steps, "a schedule of ", steps, " steps cannot warm up for ", warmup);
  return [=](Index step) {
    if (step < warmup) return peak * static_cast<double>(step + 1) / static_cast<double>(warmup);
    return step < steps
               ? peak * decay(static_cast<double>(step - warmup) / static_cast<double>(steps - warmup))
               : 0;
  };
}

}  // namespace detail

inline Schedule cosine_rate(double peak, Index steps, Index warmup = 0) {
  return detail::warm_then_decay(peak, steps, warmup,
                                 [](double t) { return (1 + std::cos(std::numbers::pi * t)) / 2; });
}

inline Schedule linear_rate(double peak, Index steps, Index warmup = 0) {
  return detail::warm_then_decay(peak, steps, warmup, [](double t) { return 1 - t; });
}

}  // namespace attnpos
