#pragma once

#include <limits>
#include <numbers>

#include "attnpos/kernel/cpu/vector.hpp"
#include "attnpos/kernel/rules/lane_functions.hpp"

// The functions of rules/lane_functions.hpp on a vector of floats, with all lanes at once. Where the true
// result is a small whole number, they give just that.
ATTNPOS_BEGIN_INLINED
namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

template <int Bytes>
using Floats = Vector<float, Bytes>;

/// The sum of coefficients[n] x^n, by Horner's scheme.
template <class V, class... Higher>
V polynomial(const V& x, double constant, Higher... higher) {
  const V own(static_cast<typename V::Scalar>(constant));
  if constexpr (sizeof...(Higher) == 0) {
    return own;
  } else {
    return multiply_add(polynomial(x, higher...), x, own);
  }
}

/// Calls `function` on each half of the lanes, as doubles.
template <class Function, int Bytes, class... Others>
Floats<Bytes> in_double(const Function& function, const Floats<Bytes>& x, const Others&... others) {
  return Floats<Bytes>::narrowed(function(x.widened(0), others.widened(0)...),
                                 function(x.widened(1), others.widened(1)...));
}

template <int Bytes>
Floats<Bytes> round_down(const Floats<Bytes>& x) {
  const Floats<Bytes> whole = whole_part(x);
  return if_less(magnitude(x), 0x1p23F, if_less(x, whole, whole - 1, whole), x);
}

template <int Bytes>
Floats<Bytes> power_of_two(const Floats<Bytes>& x) {
  return if_less(x, -125.5F, 0, moderate_exp2(minimum(x, 128), 1));
}

template <int Bytes>
Floats<Bytes> exponential_less_one(const Floats<Bytes>& x) {
  const Floats<Bytes> series =
      x * polynomial(x, 1, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, 1.0 / 720, 1.0 / 5040, 1.0 / 40320);
  return if_less(magnitude(x), 0.5F, series, exponential(minimum(x, overflow_exponent<float>)) - 1);
}

using detail::log_of_one_plus_fraction;  // for the tape's softplus on other lanes

/// 2 atanh(z) with z = x / (2 + x), by its series. 2 z is x - x z, so the largest term is exact.
template <int Bytes>
Floats<Bytes> log_of_one_plus_fraction(const Floats<Bytes>& x) {
  const Floats<Bytes> z = x / (x + 2);
  const Floats<Bytes> square = z * z;
  const Floats<Bytes> fourth = square * square;
  const Floats<Bytes> higher = multiply_add(polynomial(fourth, 2.0 / 5, 2.0 / 9, 2.0 / 13), square,
                                            polynomial(fourth, 2.0 / 3, 2.0 / 7, 2.0 / 11));
  return multiply_add(multiply_add(higher, square, -x), z, x);
}

/// x = 2^exponent (1 + fraction), with the fraction from -1/4 to 1/2.
template <int Bytes>
struct Binade {
  Floats<Bytes> exponent;  // log(x) where that is not finite
  Floats<Bytes> fraction;

  explicit Binade(const Floats<Bytes>& x) {
    using Limits = std::numeric_limits<float>;
    const Floats<Bytes> normal = if_less(x, (Limits::min)(), x * 0x1p24F, x);
    const Floats<Bytes> finite = normal.binary_exponent() - if_less(x, (Limits::min)(), 24, 0);
    const Floats<Bytes> at_most_zero = if_less(x, 0, Limits::quiet_NaN(), x - Limits::infinity());
    exponent = if_less(0, x, if_less((Limits::max)(), x, x, finite), at_most_zero);
    fraction = normal.mantissa() - 1;
  }

  /// In the base b, given log_b(e). The exponent's factor has two parts, of which the first product is exact.
  Floats<Bytes> logarithm(double log_of_e) const {
    const double log_of_two = std::numbers::ln2 * log_of_e;
    const double coarse = static_cast<int>(log_of_two * 0x1p12) * 0x1p-12;
    const Floats<Bytes> of_fraction = log_of_one_plus_fraction(fraction) * static_cast<float>(log_of_e);
    return multiply_add(exponent, static_cast<float>(coarse),
                        multiply_add(exponent, static_cast<float>(log_of_two - coarse), of_fraction));
  }
};

template <int Bytes>
Floats<Bytes> logarithm(const Floats<Bytes>& x) {
  return Binade(x).logarithm(1);
}

template <int Bytes>
Floats<Bytes> decimal_logarithm(const Floats<Bytes>& x) {
  return Binade(x).logarithm(std::numbers::log10e);
}

template <int Bytes>
Floats<Bytes> binary_logarithm(const Floats<Bytes>& x) {
  const Binade parts(x);
  return multiply_add(log_of_one_plus_fraction(parts.fraction), std::numbers::log2e_v<float>, parts.exponent);
}

template <int Bytes>
Floats<Bytes> log_of_one_plus(const Floats<Bytes>& x) {
  Binade parts(x + 1);
  parts.fraction = if_equal(parts.exponent, 0, x, parts.fraction);
  return parts.logarithm(1);
}

/// exp(exponent log|base|) in double, so that 10^3 is 1000. The sign and the limits are std::pow's.
template <int Bytes>
Floats<Bytes> power(const Floats<Bytes>& base, const Floats<Bytes>& exponent) {
  using Limits = std::numeric_limits<float>;
  using Doubles = Vector<double, Bytes>;
  const auto raise = [](const Doubles& twos, const Doubles& fraction, const Doubles& times) {
    const Doubles z = fraction / (fraction + 2);
    const Doubles series =
        polynomial(z * z, 2, 2.0 / 3, 2.0 / 5, 2.0 / 7, 2.0 / 9, 2.0 / 11, 2.0 / 13, 2.0 / 15);
    return moderate_exp(
        minimum(maximum(times * multiply_add(twos, std::numbers::ln2, z * series), -110), 90));
  };
  const Binade parts(magnitude(base));
  const Floats<Bytes> size =
      if_equal(magnitude(base), 1, 1, in_double(raise, parts.exponent, parts.fraction, exponent));
  const Floats<Bytes> if_not_whole =
      if_less(base, 0, if_less(base, Limits::lowest(), size, Limits::quiet_NaN()), size);
  const Floats<Bytes> if_negative =
      if_equal(round_down(exponent), exponent, if_equal(parity(exponent), 1, -size, size), if_not_whole);
  return if_equal(exponent, 0, 1, if_less(minimum(base, inverse(base)), 0, if_negative, size));  // -0 too
}

/// In double, a quotient below 2^28 has the right whole part, and its product with the divisor is exact.
template <int Bytes>
Floats<Bytes> truncated_modulus(const Floats<Bytes>& dividend, const Floats<Bytes>& divisor) {
  const Floats<Bytes> close =
      in_double([](const auto& a, const auto& b) { return a - whole_part(a / b) * b; }, dividend, divisor);
  const Floats<Bytes> beyond = if_less(magnitude(dividend) * 0x1p-28F, magnitude(divisor), 0, 1);
  const Floats<Bytes> with_sign = if_equal(close, 0, dividend * 0, close);  // a zero has the dividend's too
  return any_nonzero(beyond) ? standard_modulus(dividend, divisor)
                             : if_less(magnitude(dividend), magnitude(divisor), dividend, with_sign);
}

/// sin(x + phase pi) = (-1)^k sin(r) with r = x - (k - phase) pi. The parts of pi keep that exact up to
/// `reach`.
template <int Bytes, class Exact>
Floats<Bytes> wave(const Floats<Bytes>& x, float phase, const Exact& exact) {
  constexpr float reach = 1 << 14;
  const Floats<Bytes> k = round_down(multiply_add(x, std::numbers::inv_pi_v<float>, phase + 0.5F));
  Floats<Bytes> r = x;
  for (const float part : {3.140625F, 9.67502593994e-4F, 1.50995799098e-7F})
    r = multiply_add(k - phase, -part, r);
  const Floats<Bytes> series =
      polynomial(r * r, 1, -1.0 / 6, 1.0 / 120, -1.0 / 5040, 1.0 / 362880, -1.0 / 39916800, 1.0 / 6227020800);
  // Beside a peak, the sum of the series may pass 1 or fall short of it.
  const Floats<Bytes> from_peak = magnitude(r) - std::numbers::pi_v<float> / 2;
  const Floats<Bytes> peak = polynomial(from_peak * from_peak, 1, -1.0 / 2, 1.0 / 24);
  const Floats<Bytes> close = if_less(-0.0625F, from_peak, if_less(r, 0, -peak, peak), series * r) *
                              (Floats<Bytes>(1) - parity(k) * 2);
  const Floats<Bytes> beyond = if_less(magnitude(x), reach, 0, 1);
  return any_nonzero(beyond) ? if_less(0, beyond, x.lane_by_lane(exact), close) : close;
}

template <int Bytes>
Floats<Bytes> sine(const Floats<Bytes>& x) {
  return wave(x, 0, [](float lane) { return std::sin(lane); });
}

template <int Bytes>
Floats<Bytes> cosine(const Floats<Bytes>& x) {
  return wave(x, 0.5F, [](float lane) { return std::cos(lane); });
}

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
ATTNPOS_END_INLINED
