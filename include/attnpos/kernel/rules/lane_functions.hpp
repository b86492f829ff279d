#pragma once

#include <cmath>

#include "attnpos/kernel/rules/one_lane.hpp"

// The values of a rule's functions, on any lanes. Most are the standard library's here. Faster overloads are
// in cpu/float_functions.hpp for a vector of floats, and in cuda/tiles/quick_lane.hpp for 16-bit inputs.
ATTNPOS_BEGIN_INLINED
namespace attnpos::detail {

#define ATTNPOS_BY_LANE(name, standard)                                                 \
  template <class V>                                                                    \
  ATTNPOS_HOST_DEVICE V name(const V& x) {                                              \
    return x.lane_by_lane([](typename V::Scalar lane) { return std::standard(lane); }); \
  }
ATTNPOS_BY_LANE(round_down, floor)
ATTNPOS_BY_LANE(square_root, sqrt)
ATTNPOS_BY_LANE(power_of_two, exp2)
ATTNPOS_BY_LANE(exponential_less_one, expm1)
ATTNPOS_BY_LANE(logarithm, log)
ATTNPOS_BY_LANE(binary_logarithm, log2)
ATTNPOS_BY_LANE(decimal_logarithm, log10)
ATTNPOS_BY_LANE(log_of_one_plus, log1p)
ATTNPOS_BY_LANE(log_of_one_plus_fraction, log1p)  // x lies from -1/2 to 1
ATTNPOS_BY_LANE(sine, sin)
ATTNPOS_BY_LANE(cosine, cos)
ATTNPOS_BY_LANE(arc_tangent, atan)
ATTNPOS_BY_LANE(error_function, erf)
#undef ATTNPOS_BY_LANE

template <class V, class S = typename V::Scalar>
ATTNPOS_HOST_DEVICE V standard_power(const V& base, const V& exponent) {
  return base.lane_by_lane([](S a, S b) { return std::pow(a, b); }, exponent);
}
template <class V>
ATTNPOS_HOST_DEVICE V power(const V& base, const V& exponent) {
  return standard_power(base, exponent);
}

template <class V, class S = typename V::Scalar>
ATTNPOS_HOST_DEVICE V standard_modulus(const V& dividend, const V& divisor) {
  return dividend.lane_by_lane([](S a, S b) { return std::fmod(a, b); }, divisor);
}
/// Exact, and with the dividend's sign.
template <class V>
ATTNPOS_HOST_DEVICE V truncated_modulus(const V& dividend, const V& divisor) {
  return standard_modulus(dividend, divisor);
}

/// 1 / x, where the last bit does not count.
template <class V>
ATTNPOS_HOST_DEVICE V inverse(const V& x) {
  return V(1) / x;
}

/// exp(x) for x up to overflow_exponent, and exactly 0 below the least normal number.
template <class V, class S = typename V::Scalar>
ATTNPOS_HOST_DEVICE V exponential(const V& x) {
  return if_less(x, V(S{least_exponent<S>}), V(0), moderate_exp(x));
}

/// 1 / (1 + odds), likewise 0 below the least normal number.
template <class V, class S = typename V::Scalar>
ATTNPOS_HOST_DEVICE V chance_against(const V& odds) {
  return if_less(V(sizeof(S) == 4 ? S(0x1p126) : S(0x1p1022)), odds, V(0), inverse(V(1) + odds));
}

template <class V, class S = typename V::Scalar>
ATTNPOS_HOST_DEVICE V hyperbolic_tangent(const V& x) {
  const V tail = exponential(minimum(x + x, V(0) - (x + x)));
  const V size = (V(1) - tail) / (V(1) + tail);
  // Near 0 that difference loses digits, which a large factor around it would show.
  const V square = x * x;
  const V series =
      x * (V(1) + square * (V(S(-1.0 / 3)) + square * (V(S(2.0 / 15)) + square * V(S(-17.0 / 315)))));
  return if_less(square, V(sizeof(S) == 4 ? S(0.04) : S(1e-4)), series, if_less(x, V(0), V(0) - size, size));
}

template <class V>
ATTNPOS_HOST_DEVICE V round_to_zero(const V& x) {
  return if_less(x, V(0), -round_down(-x), round_down(x));
}

/// 0 for an even number, 1 for an odd one, and anything between 0 and 2 for others.
template <class V>
ATTNPOS_HOST_DEVICE V parity(const V& x) {
  return x - round_down(x * V(0.5F)) * V(2);
}

/// A tie goes to the even number.
template <class V>
ATTNPOS_HOST_DEVICE V round_to_nearest(const V& x) {
  const V down = round_down(x);
  const V rest = x - down;
  return if_equal(rest, V(0.5F), down + parity(down), if_less(V(0.5F), rest, down + V(1), down));
}

/// Python's divmod.
template <class V>
struct FloorDivision {
  V quotient, remainder;

  ATTNPOS_HOST_DEVICE FloorDivision(const V& dividend, const V& divisor) {
    const V modulus = truncated_modulus(dividend, divisor);
    const V along_divisor = if_less(divisor, V(0), -modulus, modulus);
    const V truncated = round_to_nearest((dividend - modulus) / divisor);
    quotient = if_equal(divisor, V(0), dividend / divisor,
                        if_less(along_divisor, V(0), truncated - V(1), truncated));
    remainder = if_less(along_divisor, V(0), modulus + divisor, modulus);
  }
};

}  // namespace attnpos::detail
ATTNPOS_END_INLINED
