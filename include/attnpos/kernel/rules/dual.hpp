#pragma once

#include <type_traits>
#include <utility>

#include "attnpos/kernel/rules/lane_functions.hpp"
#include "attnpos/kernel/rules/one_whole.hpp"

// The numbers that a score rule computes with, and their arithmetic. They are found by argument-dependent
// lookup.
ATTNPOS_BEGIN_INLINED
namespace attnpos::detail::rules {

ATTNPOS_HOST_DEVICE constexpr int bits_in(unsigned set) {
  return set == 0 ? 0 : int(set & 1) + bits_in(set >> 1);
}

/// A function's body is compiled late, but its `noexcept` where it is called. So this error comes before
/// those that follow from the mistake.
template <class V>
struct NoPlainNumber {
  static_assert(
      std::is_void_v<V>,
      "attnpos: a rule's value is many numbers at once, and no double; call a rule's own functions, such as "
      "log(x) without std::");
  static constexpr bool reported = true;
};

/// A value on lanes `V`, with its derivatives by the variables in the bit set `By`. The set is part of the
/// type, so a derivative that is zero costs nothing; forward, it is empty.
template <class V, unsigned By>
struct Dual {
  using Lanes = V;
  static constexpr unsigned by = By;
  static constexpr int count = bits_in(By);

  V value;
  V slopes[count > 0 ? count : 1];

  // Member by member: GCC keeps a struct in memory, not in registers, once it is cleared or copied as a
  // whole.
  ATTNPOS_HOST_DEVICE explicit Dual(V number = V(0))
      : Dual(number, std::make_integer_sequence<int, count>{}) {}
  ATTNPOS_HOST_DEVICE Dual(const Dual& other) : value(other.value) {
    copy_slopes(other, std::make_integer_sequence<int, count>{});
  }
  Dual& operator=(const Dual&) = default;

  ATTNPOS_HOST_DEVICE operator double() const noexcept(NoPlainNumber<V>::reported) { return 0; }

  template <unsigned Variable>
  ATTNPOS_HOST_DEVICE V slope() const {
    if constexpr ((By & Variable) != 0) {
      return slopes[std::integral_constant<int, bits_in(By & (Variable - 1))>::value];
    } else {
      return V(0);
    }
  }

  template <class Other>
  requires(!std::is_same_v<Other, Dual>) ATTNPOS_HOST_DEVICE Dual& operator=(const Other&) {
    static_assert(std::is_same_v<Other, Dual>,
                  "attnpos: in a rule each expression has a type of its own, so give it a new name: `auto t "
                  "= s * rate;`");
    return *this;
  }
  template <class Other>
  ATTNPOS_HOST_DEVICE Dual& operator+=(const Other& x) {
    return *this = *this + x;
  }
  template <class Other>
  ATTNPOS_HOST_DEVICE Dual& operator-=(const Other& x) {
    return *this = *this - x;
  }
  template <class Other>
  ATTNPOS_HOST_DEVICE Dual& operator*=(const Other& x) {
    return *this = *this * x;
  }
  template <class Other>
  ATTNPOS_HOST_DEVICE Dual& operator/=(const Other& x) {
    return *this = *this / x;
  }

 private:
  /// A variable: its slope by itself is 1.
  template <int... Ns>
  ATTNPOS_HOST_DEVICE Dual(V number, std::integer_sequence<int, Ns...>) : value(number) {
    ((slopes[Ns] = V(1)), ...);
  }
  template <int... Ns>
  ATTNPOS_HOST_DEVICE void copy_slopes([[maybe_unused]] const Dual& other,
                                       std::integer_sequence<int, Ns...>) {
    ((slopes[Ns] = other.slopes[Ns]), ...);
  }
};

template <class T>
concept IsDual = std::is_base_of_v<Dual<typename T::Lanes, T::by>, T>;

/// A whole number beside the lanes `V`: see wholes.hpp. `W` is WholesOf<V>, or its Uniform.
template <class V, class W>
struct Whole {
  using Lanes = V;
  using Wholes = W;

  W value;
};

template <class T>
concept IsWhole = std::is_same_v<T, Whole<typename T::Lanes, typename T::Wholes>>;
template <class T>
concept Integral = IsWhole<T> || std::is_integral_v<T>;
template <class T>
concept HasLanes = IsDual<T> || IsWhole<T>;

/// Two whole numbers give a whole number. Beside a real one, a whole number becomes real.
template <class A, class B>
concept WholeOperands = Integral<A> && Integral<B> &&(IsWhole<A> || IsWhole<B>);
template <class A, class B>
concept Operands = ((HasLanes<A> && (HasLanes<B> || Number<B>)) || (Number<A> && HasLanes<B>)) &&
                   !WholeOperands<A, B>;
template <class A, class B>
using LanesOf = typename std::conditional_t<Number<A>, B, A>::Lanes;

template <class V, class T>
ATTNPOS_HOST_DEVICE auto lift(const T& x) {
  if constexpr (Number<T>) {
    return Dual<V, 0>(V(static_cast<typename V::Scalar>(x)));
  } else if constexpr (IsWhole<T>) {
    return Dual<V, 0>(x.value.template as_real<V>());
  } else {
    return Dual<V, T::by>(x);
  }
}

/// `slope_by(variable)` is called for each variable of the set, as a constant.
template <class V, unsigned By, unsigned Left = By, class SlopeBy>
ATTNPOS_HOST_DEVICE Dual<V, By> with_slopes(V value, [[maybe_unused]] const SlopeBy& slope_by) {
  if constexpr (Left == 0) {
    return Dual<V, By>(value);
  } else {
    constexpr unsigned variable = Left & (~Left + 1);
    constexpr int place = bits_in(By & (variable - 1));
    Dual<V, By> result = with_slopes<V, By, (Left & ~variable)>(value, slope_by);
    result.slopes[place] = slope_by(std::integral_constant<unsigned, variable>{});
    return result;
  }
}

/// The chain rule. Where the argument stands still, as in the flat half of maximum(x, 0), so does the
/// result, even if the outer slope is infinite.
template <class V>
ATTNPOS_HOST_DEVICE V through(const V& outer, const V& inner) {
  return if_equal(inner, V(0), V(0), outer * inner);
}

/// f(x), from its value and its derivative.
template <class V, unsigned A>
ATTNPOS_HOST_DEVICE Dual<V, A> chain(V value, const Dual<V, A>& x, V slope) {
  return with_slopes<V, A>(value,
                           [&](auto n) { return through(slope, x.template slope<decltype(n)::value>()); });
}

/// Likewise for a derivative that is finite, which takes no test.
template <class V, unsigned A>
ATTNPOS_HOST_DEVICE Dual<V, A> finite_chain(V value, const Dual<V, A>& x, V slope) {
  return with_slopes<V, A>(value, [&](auto n) { return slope * x.template slope<decltype(n)::value>(); });
}

/// `value` with the sum of a's and b's slopes.
template <class V, unsigned A, unsigned B>
ATTNPOS_HOST_DEVICE Dual<V, A | B> joined(V value, const Dual<V, A>& a, const Dual<V, B>& b) {
  return with_slopes<V, A | B>(value, [&](auto n) {
    constexpr unsigned variable = decltype(n)::value;
    const V of_a = a.template slope<variable>();
    const V of_b = b.template slope<variable>();
    return (B & variable) == 0 ? of_a : (A & variable) == 0 ? of_b : of_a + of_b;
  });
}

/// f(a, b), from its value and its two derivatives.
template <class V, unsigned A, unsigned B>
ATTNPOS_HOST_DEVICE Dual<V, A | B> chain(V value, const Dual<V, A>& a, V by_a, const Dual<V, B>& b, V by_b) {
  return joined(value, chain(value, a, by_a), chain(value, b, by_b));
}

template <class V, unsigned A>
ATTNPOS_HOST_DEVICE Dual<V, A> operator-(const Dual<V, A>& x) {
  return finite_chain(-x.value, x, V(-1));
}

template <class A, class B>
requires Operands<A, B> ATTNPOS_HOST_DEVICE auto operator+(const A& left, const B& right) {
  using V = LanesOf<A, B>;
  const auto a = lift<V>(left);
  const auto b = lift<V>(right);
  return joined(a.value + b.value, a, b);
}

template <class A, class B>
requires Operands<A, B> ATTNPOS_HOST_DEVICE auto operator-(const A& left, const B& right) {
  using V = LanesOf<A, B>;
  const auto a = lift<V>(left);
  const auto b = lift<V>(right);
  return joined(a.value - b.value, a, -b);
}

template <class A, class B>
requires Operands<A, B> ATTNPOS_HOST_DEVICE auto operator*(const A& left, const B& right) {
  using V = LanesOf<A, B>;
  const auto a = lift<V>(left);
  const auto b = lift<V>(right);
  const V value = a.value * b.value;
  // An infinite constant factor would spoil the value too.
  if constexpr (decltype(a)::by == 0 || decltype(b)::by == 0)
    return joined(value, finite_chain(value, a, b.value), finite_chain(value, b, a.value));
  return chain(value, a, b.value, b, a.value);
}

/// A true division: times its inverse, 41 / 41 would fall short of 1.
template <class A, class B>
requires Operands<A, B> ATTNPOS_HOST_DEVICE auto operator/(const A& left, const B& right) {
  using V = LanesOf<A, B>;
  const auto a = lift<V>(left);
  const auto b = lift<V>(right);
  const V value = a.value / b.value;
  const V by_dividend = inverse(b.value);
  return chain(value, a, by_dividend, b, -value * by_dividend);
}

}  // namespace attnpos::detail::rules
ATTNPOS_END_INLINED
