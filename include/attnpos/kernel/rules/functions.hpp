#pragma once

#include "attnpos/kernel/rules/comparisons.hpp"

// The functions that a score rule may call, each with its slope.
ATTNPOS_BEGIN_INLINED
namespace attnpos::detail::rules {

/// exp(x) for any x.
template <class V, class S = typename V::Scalar>
ATTNPOS_HOST_DEVICE V rising_exp(const V& x) {
  return exponential(minimum(x, V(S{overflow_exponent<S>})));
}

/// exp(-|x|), which cannot overflow.
template <class V>
ATTNPOS_HOST_DEVICE V falling_exp(const V& x) {
  return exponential(-magnitude(x));
}

template <class V, unsigned A>
ATTNPOS_HOST_DEVICE Dual<V, A> exp(const Dual<V, A>& x) {
  const V value = rising_exp(x.value);
  return chain(value, x, value);
}

template <class V, unsigned A>
ATTNPOS_HOST_DEVICE Dual<V, A> exp2(const Dual<V, A>& x) {
  const V value = power_of_two(x.value);
  return chain(value, x, value * lift<V>(0.693147180559945309).value);
}

template <class V, unsigned A>
ATTNPOS_HOST_DEVICE Dual<V, A> expm1(const Dual<V, A>& x) {
  return chain(exponential_less_one(x.value), x, rising_exp(x.value));
}

template <class V, unsigned A>
ATTNPOS_HOST_DEVICE Dual<V, A> log(const Dual<V, A>& x) {
  return chain(logarithm(x.value), x, inverse(x.value));
}

template <class V, unsigned A>
ATTNPOS_HOST_DEVICE Dual<V, A> log2(const Dual<V, A>& x) {
  return chain(binary_logarithm(x.value), x, inverse(x.value) * lift<V>(1.44269504088896341).value);
}

template <class V, unsigned A>
ATTNPOS_HOST_DEVICE Dual<V, A> log10(const Dual<V, A>& x) {
  return chain(decimal_logarithm(x.value), x, inverse(x.value) * lift<V>(0.434294481903251828).value);
}

template <class V, unsigned A>
ATTNPOS_HOST_DEVICE Dual<V, A> log1p(const Dual<V, A>& x) {
  return chain(log_of_one_plus(x.value), x, inverse(V(1) + x.value));
}

template <class V, unsigned A>
ATTNPOS_HOST_DEVICE Dual<V, A> sqrt(const Dual<V, A>& x) {
  const V value = square_root(x.value);
  return chain(value, x, inverse(value + value));
}

/// As std::pow: a negative base needs a whole exponent, and x^0 is 1.
template <class A, class B>
requires Operands<A, B> ATTNPOS_HOST_DEVICE auto pow(const A& left, const B& right) {
  using V = LanesOf<A, B>;
  const auto a = lift<V>(left);
  const auto b = lift<V>(right);
  const V value = power(a.value, b.value);
  const V by_base = if_equal(b.value, V(0), V(0), b.value * power(a.value, b.value - V(1)));
  const V by_exponent = value * logarithm(a.value);
  return chain(value, a, by_base, b,
               if_equal(a.value, V(0), if_less(b.value, V(0), by_exponent, V(0)), by_exponent));
}

/// Remembers its argument, so that its logarithm is finite and exact at any x.
template <class V, unsigned A>
struct Sigmoid : Dual<V, A> {
  Dual<V, A> logit;
};

template <class V, unsigned A>
ATTNPOS_HOST_DEVICE Sigmoid<V, A> sigmoid(const Dual<V, A>& x) {
  using S = typename V::Scalar;
  const V odds = exponential(minimum(-x.value, V(overflow_exponent<S> - 1)));  // against it, and finite
  const V value = chance_against(odds);
  return {finite_chain(value, x, odds * value * value), x};
}

template <class V, unsigned A>
ATTNPOS_HOST_DEVICE Dual<V, A> softplus(const Dual<V, A>& x) {
  const V tail = falling_exp(x.value);
  return finite_chain(maximum(x.value, V(0)) + log_of_one_plus_fraction(tail), x,
                      if_less(x.value, V(0), tail, V(1)) * inverse(V(1) + tail));
}

template <class V, unsigned A>
ATTNPOS_HOST_DEVICE Dual<V, A> log_sigmoid(const Dual<V, A>& x) {
  return -softplus(-x);
}

template <class V, unsigned A>
ATTNPOS_HOST_DEVICE Dual<V, A> log(const Sigmoid<V, A>& x) {
  return log_sigmoid(x.logit);
}

/// c - sigmoid(x), which remembers both.
template <class V, unsigned A>
struct LessSigmoid : Dual<V, A> {
  V from;
  Dual<V, A> logit;
};

template <Number C, class V, unsigned A>
ATTNPOS_HOST_DEVICE LessSigmoid<V, A> operator-(const C& c, const Sigmoid<V, A>& x) {
  return {(c - 1.0) + sigmoid(-x.logit), lift<V>(c).value, x.logit};
}

template <class V, unsigned A>
ATTNPOS_HOST_DEVICE Dual<V, A> log(const LessSigmoid<V, A>& x) {
  return where(Dual<V, 0>(x.from) == 1, -softplus(x.logit), log(lift<V>(x)));
}

/// log(exp(a) + exp(b))
template <class A, class B>
requires Operands<A, B> ATTNPOS_HOST_DEVICE auto logaddexp(const A& left, const B& right) {
  using V = LanesOf<A, B>;
  const auto a = lift<V>(left);
  const auto b = lift<V>(right);
  const V tail = falling_exp(if_equal(a.value, b.value, V(0), a.value - b.value));  // infinities too
  const V of_greater = inverse(V(1) + tail);
  const V of_less = tail * of_greater;
  return chain(maximum(a.value, b.value) + log_of_one_plus_fraction(tail), a,
               if_less(a.value, b.value, of_less, of_greater), b,
               if_less(a.value, b.value, of_greater, of_less));
}

template <class V, unsigned A>
ATTNPOS_HOST_DEVICE Dual<V, A> tanh(const Dual<V, A>& x) {
  const V value = hyperbolic_tangent(x.value);
  return finite_chain(value, x, V(1) - value * value);
}

/// From half the argument, so that neither loses digits near 0, or overflows before its value does.
template <class V>
struct Hyperbolic {
  V sine, cosine;

  ATTNPOS_HOST_DEVICE explicit Hyperbolic(const V& x) {
    const V less_one = exponential_less_one(magnitude(x) * V(0.5F));
    const V falling = V(1) / (less_one + V(1));
    const V half_sine = less_one * (V(1) + falling) * V(0.5F);  // sinh(|x| / 2)
    const V size = half_sine * (less_one + V(1) + falling);
    sine = if_less(x, V(0), -size, size);
    cosine = V(1) + half_sine * V(2) * half_sine;
  }
};

template <class V, unsigned A>
ATTNPOS_HOST_DEVICE Dual<V, A> sinh(const Dual<V, A>& x) {
  const Hyperbolic<V> both(x.value);
  return chain(both.sine, x, both.cosine);
}

template <class V, unsigned A>
ATTNPOS_HOST_DEVICE Dual<V, A> cosh(const Dual<V, A>& x) {
  const Hyperbolic<V> both(x.value);
  return chain(both.cosine, x, both.sine);
}

template <class V, unsigned A>
ATTNPOS_HOST_DEVICE Dual<V, A> sin(const Dual<V, A>& x) {
  return chain(sine(x.value), x, A == 0 ? V(0) : cosine(x.value));
}

template <class V, unsigned A>
ATTNPOS_HOST_DEVICE Dual<V, A> cos(const Dual<V, A>& x) {
  return chain(cosine(x.value), x, A == 0 ? V(0) : -sine(x.value));
}

template <class V, unsigned A>
ATTNPOS_HOST_DEVICE Dual<V, A> tan(const Dual<V, A>& x) {
  const V value = sine(x.value) / cosine(x.value);
  return chain(value, x, V(1) + value * value);
}

template <class V, unsigned A>
ATTNPOS_HOST_DEVICE Dual<V, A> atan(const Dual<V, A>& x) {
  return finite_chain(arc_tangent(x.value), x, inverse(V(1) + x.value * x.value));
}

template <class V, unsigned A>
ATTNPOS_HOST_DEVICE Dual<V, A> erf(const Dual<V, A>& x) {
  return finite_chain(error_function(x.value), x,
                      falling_exp(x.value * x.value) * lift<V>(1.12837916709551257).value);
}

/// The same value, through which no gradient goes.
template <class V, unsigned A>
ATTNPOS_HOST_DEVICE Dual<V, 0> detach(const Dual<V, A>& x) {
  return Dual<V, 0>(x.value);
}

template <class V, unsigned A>
ATTNPOS_HOST_DEVICE Dual<V, 0> floor(const Dual<V, A>& x) {
  return Dual<V, 0>(round_down(x.value));
}

template <class V, unsigned A>
ATTNPOS_HOST_DEVICE Dual<V, 0> ceil(const Dual<V, A>& x) {
  return Dual<V, 0>(-round_down(-x.value));
}

template <class V, unsigned A>
ATTNPOS_HOST_DEVICE Dual<V, 0> trunc(const Dual<V, A>& x) {
  return Dual<V, 0>(round_to_zero(x.value));
}

/// A tie goes to the even number.
template <class V, unsigned A>
ATTNPOS_HOST_DEVICE Dual<V, 0> rint(const Dual<V, A>& x) {
  return Dual<V, 0>(round_to_nearest(x.value));
}

/// Python's a // b.
template <class A, class B>
requires Operands<A, B> ATTNPOS_HOST_DEVICE auto floor_divide(const A& left, const B& right) {
  using V = LanesOf<A, B>;
  return Dual<V, 0>(FloorDivision<V>(lift<V>(left).value, lift<V>(right).value).quotient);
}

/// Python's a % b, which has the sign of b.
template <class A, class B>
requires Operands<A, B> ATTNPOS_HOST_DEVICE auto modulo(const A& left, const B& right) {
  using V = LanesOf<A, B>;
  const auto a = lift<V>(left);
  const auto b = lift<V>(right);
  const FloorDivision<V> division(a.value, b.value);
  return chain(division.remainder, a, V(1), b, -division.quotient);
}

/// As std::fmod, with the sign of a.
template <class A, class B>
requires Operands<A, B> ATTNPOS_HOST_DEVICE auto fmod(const A& left, const B& right) {
  using V = LanesOf<A, B>;
  const auto a = lift<V>(left);
  const auto b = lift<V>(right);
  const V value = truncated_modulus(a.value, b.value);
  return chain(value, a, V(1), b, round_to_nearest((value - a.value) / b.value));
}

}  // namespace attnpos::detail::rules
ATTNPOS_END_INLINED
