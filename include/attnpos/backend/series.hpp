#pragma once

#include "attnpos/backend/rules/inlining.hpp"

// Polynomials that are exact to a float's precision, on any vector with `multiply_add`.
ATTNPOS_BEGIN_INLINED
namespace attnpos::detail {

/// 2^r for |r| <= 1/2, by the polynomial of least relative error (1e-7).
template <class V>
V small_power_of_two(const V& r) {
  const V square = r * r;  // Estrin's scheme: the time goes into waiting, not into arithmetic
  const V high = multiply_add(multiply_add(r, 0.00132647272F, 0.00967151281F), square,
                              multiply_add(r, 0.0555073374F, 0.240222421F));
  return multiply_add(high, square, multiply_add(r, 0.693146978F, 1));
}

/// ln(1 + x) = 2 atanh(z) with z = x / (2 + x), by its series, for |z| <= 1/3.
template <class V>
V small_log_of_one_plus(const V& x) {
  const V z = x / (x + 2.0F);
  const V s = z * z;
  const V fourth = s * s;
  const V high = multiply_add(multiply_add(s, 2.0F / 13, 2.0F / 11), s, 2.0F / 9);
  const V low = multiply_add(multiply_add(s, 2.0F / 7, 2.0F / 5), fourth, multiply_add(s, 2.0F / 3, 2));
  return z * multiply_add(high, fourth * fourth, low);
}

}  // namespace attnpos::detail
ATTNPOS_END_INLINED
