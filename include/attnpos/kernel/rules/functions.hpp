#pragma once

#include "attnpos/kernel/rules/dual.hpp"

// The functions that a score rule may call.
ATTNPOS_BEGIN_INLINED
namespace attnpos::detail::rules {

template <class V, unsigned A>
ATTNPOS_HOST_DEVICE Dual<V, A> exp(const Dual<V, A>& x) {
  using S = typename V::Scalar;
  constexpr S largest = largest_exponent<S>;
  const V value = exponential(if_less(V(largest), x.value, V(largest), x.value));
  return chain(value, x, value);
}

template <class V, unsigned A>
ATTNPOS_HOST_DEVICE Dual<V, A> log(const Dual<V, A>& x) {
  using S = typename V::Scalar;
  return chain(logarithm(x.value), x, V(S{1}) / x.value);
}

template <class V, unsigned A>
ATTNPOS_HOST_DEVICE Dual<V, A> sqrt(const Dual<V, A>& x) {
  using S = typename V::Scalar;
  const V value = square_root(x.value);
  return chain(value, x, V(S{0.5}) / value);
}

/// exp(-|x|), which cannot overflow.
template <class V>
ATTNPOS_HOST_DEVICE V falling_exp(V x) {
  return exponential(-magnitude(x));
}

/// Remembers its argument, so that its logarithm is finite and exact at any x.
template <class V, unsigned A>
struct Sigmoid : Dual<V, A> {
  Dual<V, A> logit;
};

template <class V, unsigned A>
ATTNPOS_HOST_DEVICE Sigmoid<V, A> sigmoid(const Dual<V, A>& x) {
  using S = typename V::Scalar;
  const V odds = exponential(minimum(-x.value, V(-least_exponent<S>)));  // against it
  const V value = V(S{1}) / (V(1) + odds);
  return {chain(value, x, odds * value * value), x};
}

template <class V, unsigned A>
ATTNPOS_HOST_DEVICE Dual<V, A> softplus(const Dual<V, A>& x) {
  using S = typename V::Scalar;
  const V tail = falling_exp(x.value);
  return chain(maximum(x.value, V(S{0})) + log_of_one_plus(tail), x,
               if_less(x.value, V(0), tail, V(1)) / (V(1) + tail));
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

template <class V, unsigned A>
ATTNPOS_HOST_DEVICE Dual<V, A> tanh(const Dual<V, A>& x) {
  const V value = hyperbolic_tangent(x.value);
  return chain(value, x, V(1) - value * value);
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
ATTNPOS_HOST_DEVICE Dual<V, 0> floor(const Dual<V, A>& x) {
  return Dual<V, 0>(round_down(x.value));
}

/// As std::pow: a negative base needs a whole exponent, and x^0 is 1.
template <class V>
ATTNPOS_HOST_DEVICE V power(const V& base, const V& exponent) {
  const V size = exp(Dual<V, 0>(exponent * logarithm(magnitude(base)))).value;
  const V parity = exponent - round_down(exponent * V(0.5F)) * V(2);  // 0 or 1, if it is whole
  const V sign = if_less(round_down(parity), parity, logarithm(base), V(1) - V(2) * parity);
  return if_at_most(magnitude(exponent), V(0), V(1), size * if_less(base, V(0), sign, V(1)));
}

template <class A, class B>
requires Operands<A, B> ATTNPOS_HOST_DEVICE auto pow(const A& left, const B& right) {
  using V = LanesOf<A, B>;
  const auto a = lift<V>(left);
  const auto b = lift<V>(right);
  const V value = power(a.value, b.value);
  const V by_base = if_at_most(magnitude(b.value), V(0), V(0), b.value * power(a.value, b.value - V(1)));
  return chain(value, a, by_base, b, if_at_most(magnitude(a.value), V(0), V(0), value * logarithm(a.value)));
}

}  // namespace attnpos::detail::rules
ATTNPOS_END_INLINED
