#pragma once

#include "attnpos/kernel/rules/functions.hpp"
#include "attnpos/kernel/rules/interval.hpp"

// The bounds of a rule's functions. Those that are not here take their argument once, or nearly, so their
// formula on intervals is tight.
namespace attnpos::detail {

/// It covers the coarsest form of any function, which is a GPU's beside 16-bit inputs.
template <class S>
inline constexpr S function_error = sizeof(S) == 4 ? 0x1p-9 : 0x1p-30;

/// For a function that rises, and is NaN below `least`.
template <class S, class Function>
ATTNPOS_HOST_DEVICE Interval<S> rising(const Interval<S>& x, S error, const Function& f,
                                       const S* least = nullptr) {
  if (x.may_be_nan || (least != nullptr && x.low < *least)) return x.or_nan();
  return x.with(f(OneLane<S>(x.low)).value, f(OneLane<S>(x.high)).value).widened(error);
}

/// Near the least normal number, some forms of a function give 0.
template <class S>
ATTNPOS_HOST_DEVICE Interval<S> flushed(const Interval<S>& x) {
  constexpr S tiny = sizeof(S) == 4 ? 0x1p-120 : 0x1p-1016;
  return x.with(x.low < tiny ? 0 : x.low, larger(x.high, tiny));
}

template <class S>
ATTNPOS_HOST_DEVICE Interval<S> within(const Interval<S>& x, S least, S greatest) {
  return x.with(clamped(x.low, least, greatest), clamped(x.high, least, greatest));
}

#define ATTNPOS_RISING(name, error)                                   \
  template <class S>                                                  \
  ATTNPOS_HOST_DEVICE Interval<S> name(const Interval<S>& x) {        \
    return rising<S>(x, error, [](OneLane<S> y) { return name(y); }); \
  }
ATTNPOS_RISING(round_down, 0)
ATTNPOS_RISING(round_to_zero, 0)
ATTNPOS_RISING(round_to_nearest, 0)
ATTNPOS_RISING(exponential_less_one, function_error<S>)
ATTNPOS_RISING(hyperbolic_tangent, function_error<S>)
ATTNPOS_RISING(arc_tangent, function_error<S>)
ATTNPOS_RISING(error_function, function_error<S>)
ATTNPOS_RISING(log_of_one_plus_fraction, function_error<S>)
#undef ATTNPOS_RISING

#define ATTNPOS_RISING_FROM(name, first)                                     \
  template <class S>                                                         \
  ATTNPOS_HOST_DEVICE Interval<S> name(const Interval<S>& x) {               \
    const S least = first;                                                   \
    return rising(                                                           \
        x, function_error<S>, [](OneLane<S> y) { return name(y); }, &least); \
  }
ATTNPOS_RISING_FROM(square_root, 0)
ATTNPOS_RISING_FROM(logarithm, 0)
ATTNPOS_RISING_FROM(binary_logarithm, 0)
ATTNPOS_RISING_FROM(decimal_logarithm, 0)
ATTNPOS_RISING_FROM(log_of_one_plus, -1)
#undef ATTNPOS_RISING_FROM

template <class S>
ATTNPOS_HOST_DEVICE Interval<S> exponential(const Interval<S>& x) {
  return flushed(rising(x, function_error<S>, [](OneLane<S> y) { return moderate_exp(y); }));
}

template <class S>
ATTNPOS_HOST_DEVICE Interval<S> power_of_two(const Interval<S>& x) {
  return flushed(rising(x, function_error<S>, [](OneLane<S> y) { return power_of_two(y); }));
}

template <class S>
ATTNPOS_HOST_DEVICE Interval<S> chance_against(const Interval<S>& odds) {
  return within<S>(flushed((Interval<S>(1) / (Interval<S>(1) + odds)).widened(function_error<S>)), 0, 1);
}

/// For the sine and the cosine, whose slope is at most 1.
template <class S, class Function>
ATTNPOS_HOST_DEVICE Interval<S> waving(const Interval<S>& x, const Function& f) {
  if (x.may_be_nan || x.may_be_infinite()) return x.or_nan();
  const S width = x.high / 2 - x.low / 2 + function_error<S>, at_ends = f(x.low) / 2 + f(x.high) / 2;
  return within(x.with(at_ends - width, at_ends + width), -1 - function_error<S>, 1 + function_error<S>);
}
template <class S>
ATTNPOS_HOST_DEVICE Interval<S> sine(const Interval<S>& x) {
  return waving(x, [](S y) { return std::sin(y); });
}
template <class S>
ATTNPOS_HOST_DEVICE Interval<S> cosine(const Interval<S>& x) {
  return waving(x, [](S y) { return std::cos(y); });
}

template <class S>
ATTNPOS_HOST_DEVICE Interval<S> power(const Interval<S>& base, const Interval<S>& exponent) {
  const auto of_magnitude = [&](const Interval<S>& x) {
    return flushed(
        x.corners(exponent, [](S a, S b) { return std::pow(std::fabs(a), b); }).widened(function_error<S>));
  };
  if (base.may_be_nan || exponent.may_be_nan) return base.or_nan(exponent);
  if (base.low > 0 || (base.low == 0 && exponent.low >= 0)) return of_magnitude(base);
  if (!exponent.is_point() || exponent.may_be_infinite() || std::floor(exponent.low) != exponent.low)
    return base.or_nan(exponent);
  const Interval<S> size = of_magnitude(magnitude(base));
  return std::fmod(exponent.low, S{2}) == 0 ? size : base.high < 0 ? -size : hull(size, -size);
}

/// The remainder of a division that `f` does on numbers. It rises with the dividend until it starts again.
template <class S, class Function>
ATTNPOS_HOST_DEVICE Interval<S> remainder_within(const Interval<S>& dividend, const Interval<S>& divisor,
                                                 const Interval<S>& any, const Function& f) {
  if (dividend.may_be_nan || dividend.may_be_infinite() || divisor.has_zero())
    return dividend.or_nan(divisor);
  if (divisor.is_point() && dividend.high - dividend.low < std::fabs(divisor.low) * (1 - function_error<S>)) {
    const S first = f(dividend.low, divisor.low), last = f(dividend.high, divisor.low);
    if (first < last || dividend.is_point()) return dividend.with(first, last, divisor);
  }
  return dividend.with(any.low, any.high, divisor);
}

template <class S>
ATTNPOS_HOST_DEVICE Interval<S> truncated_modulus(const Interval<S>& dividend, const Interval<S>& divisor) {
  const S most = magnitude(divisor).high;
  const Interval<S> any(dividend.low < 0 ? -most : 0, dividend.high > 0 ? most : 0);
  return remainder_within(dividend, divisor, any, [](S a, S b) { return std::fmod(a, b); });
}

template <class S>
struct FloorDivision<Interval<S>> {
  Interval<S> quotient, remainder;

  ATTNPOS_HOST_DEVICE FloorDivision(const Interval<S>& dividend, const Interval<S>& divisor)
      : remainder(remainder_within(dividend, divisor, hull(divisor, S{0}), [](S a, S b) {
          return FloorDivision<OneLane<S>>(a, b).remainder.value;
        })) {
    quotient = remainder.may_be_nan ? remainder : dividend.corners(divisor, [](S a, S b) {
      return FloorDivision<OneLane<S>>(a, b).quotient.value;
    });
    // Large quotients are rounded twice.
    if (magnitude(quotient).high > 0x1p22F) quotient = quotient.widened(function_error<S>);
  }
};

/// A product of two conditions would be widened.
template <class S>
ATTNPOS_HOST_DEVICE Interval<S> both_hold(const Interval<S>& a, const Interval<S>& b) {
  return minimum(a, b);
}

namespace rules {

template <class S, class A, class B>
ATTNPOS_HOST_DEVICE Dual<Interval<S>, 0> either(Condition<Interval<S>>, const A&, const B&,
                                                const Interval<S>& value) {
  return Dual<Interval<S>, 0>(value);
}

template <class S>
ATTNPOS_HOST_DEVICE Dual<Interval<S>, 0> softplus(const Dual<Interval<S>, 0>& x) {
  return Dual<Interval<S>, 0>(flushed(rising(
      x.value, function_error<S>, [](OneLane<S> y) { return softplus(Dual<OneLane<S>, 0>(y)).value; })));
}

template <class S>
struct Hyperbolic<Interval<S>> {
  Interval<S> sine, cosine;

  ATTNPOS_HOST_DEVICE explicit Hyperbolic(const Interval<S>& x)
      : sine(rising(x, function_error<S>, [](OneLane<S> y) { return Hyperbolic<OneLane<S>>(y).sine; })),
        cosine(rising(magnitude(x), function_error<S>,
                      [](OneLane<S> y) { return Hyperbolic<OneLane<S>>(y).cosine; })) {}
};

}  // namespace rules
}  // namespace attnpos::detail
