#pragma once

#include "attnpos/kernel/rules/comparisons.hpp"

// What a rule may do with whole numbers. Those that are the same in all lanes stay one number.
ATTNPOS_BEGIN_INLINED
namespace attnpos::detail::rules {

template <class V, Integral T>
ATTNPOS_HOST_DEVICE auto wholes_of(const T& x) {
  if constexpr (IsWhole<T>) {
    return x.value;
  } else {
    return typename WholesOf<V>::Uniform(static_cast<Int64>(x));
  }
}

/// The type that holds all these operands.
template <class V, class... Each>
using CommonWholes = std::conditional_t<(std::is_same_v<decltype(wholes_of<V>(Each())), WholesOf<V>> || ...),
                                        WholesOf<V>, typename WholesOf<V>::Uniform>;

template <class A, class B>
struct WholePair {
  using V = LanesOf<A, B>;
  using W = CommonWholes<V, A, B>;

  W a, b;

  ATTNPOS_HOST_DEVICE WholePair(const A& left, const B& right)
      : a(wholes_of<V>(left)), b(wholes_of<V>(right)) {}
  ATTNPOS_HOST_DEVICE static Whole<V, W> whole(const W& value) { return {value}; }
  ATTNPOS_HOST_DEVICE static Condition<V> holds(const W& mask) { return {mask.template as_flags<V>()}; }
};

#define ATTNPOS_ON_WHOLES(name, result)                                                       \
  template <class A, class B>                                                                 \
  requires WholeOperands<A, B> ATTNPOS_HOST_DEVICE auto name(const A& left, const B& right) { \
    const WholePair<A, B> x(left, right);                                                     \
    return result;                                                                            \
  }
ATTNPOS_ON_WHOLES(operator+, x.whole(x.a + x.b))
ATTNPOS_ON_WHOLES(operator-, x.whole(x.a - x.b))
ATTNPOS_ON_WHOLES(operator*, x.whole(x.a* x.b))
ATTNPOS_ON_WHOLES(operator/, x.whole(floor_division(x.a, x.b).quotient))
ATTNPOS_ON_WHOLES(operator%, x.whole(floor_division(x.a, x.b).remainder))
ATTNPOS_ON_WHOLES(floor_divide, x.whole(floor_division(x.a, x.b).quotient))
ATTNPOS_ON_WHOLES(modulo, x.whole(floor_division(x.a, x.b).remainder))
ATTNPOS_ON_WHOLES(pow, x.whole(power(x.a, x.b)))
ATTNPOS_ON_WHOLES(operator&, x.whole(x.a& x.b))
ATTNPOS_ON_WHOLES(operator|, x.whole(x.a | x.b))
ATTNPOS_ON_WHOLES(operator^, x.whole(x.a ^ x.b))
ATTNPOS_ON_WHOLES(operator<<, x.whole(x.a << x.b))
ATTNPOS_ON_WHOLES(operator>>, x.whole(x.a >> x.b))
ATTNPOS_ON_WHOLES(minimum, x.whole(minimum(x.a, x.b)))
ATTNPOS_ON_WHOLES(maximum, x.whole(maximum(x.a, x.b)))
ATTNPOS_ON_WHOLES(operator<, x.holds(less_mask(x.a, x.b)))
ATTNPOS_ON_WHOLES(operator>, x.holds(less_mask(x.b, x.a)))
ATTNPOS_ON_WHOLES(operator<=, !x.holds(less_mask(x.b, x.a)))
ATTNPOS_ON_WHOLES(operator>=, !x.holds(less_mask(x.a, x.b)))
ATTNPOS_ON_WHOLES(operator==, x.holds(equal_mask(x.a, x.b)))
ATTNPOS_ON_WHOLES(operator!=, !x.holds(equal_mask(x.a, x.b)))
#undef ATTNPOS_ON_WHOLES

template <class V, class W>
ATTNPOS_HOST_DEVICE Whole<V, W> operator-(const Whole<V, W>& x) {
  return 0 - x;
}
template <class V, class W>
ATTNPOS_HOST_DEVICE Whole<V, W> operator~(const Whole<V, W>& x) {
  return -1 - x;
}
template <class V, class W>
ATTNPOS_HOST_DEVICE Whole<V, W> abs(const Whole<V, W>& x) {
  return {magnitude(x.value)};
}

template <class V, class Yes, class No>
requires WholeOperands<Yes, No> ATTNPOS_HOST_DEVICE auto where(Condition<V> condition, const Yes& yes,
                                                               const No& no) {
  using W = WholesOf<V>;
  return Whole<V, W>{chosen(mask_from(condition.holds), W(wholes_of<V>(yes)), W(wholes_of<V>(no)))};
}

/// Rounded toward 0.
template <class V, unsigned A>
ATTNPOS_HOST_DEVICE Whole<V, WholesOf<V>> whole(const Dual<V, A>& x) {
  return {wholes_from(x.value)};
}

template <class V, class W>
ATTNPOS_HOST_DEVICE Dual<V, 0> real(const Whole<V, W>& x) {
  return lift<V>(x);
}

}  // namespace attnpos::detail::rules
ATTNPOS_END_INLINED
