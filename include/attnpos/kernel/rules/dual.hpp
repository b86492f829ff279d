#pragma once

#include <type_traits>
#include <utility>

#include "attnpos/kernel/rules/one_lane.hpp"

// The numbers that a score rule computes with, and their operators. They are found by argument-dependent
// lookup.
ATTNPOS_BEGIN_INLINED
namespace attnpos::detail::rules {

ATTNPOS_HOST_DEVICE constexpr int bits_in(unsigned set) {
  return set == 0 ? 0 : int(set & 1) + bits_in(set >> 1);
}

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
  // clang-format off
  template <class Other> ATTNPOS_HOST_DEVICE Dual& operator+=(const Other& x) { return *this = *this + x; }
  template <class Other> ATTNPOS_HOST_DEVICE Dual& operator-=(const Other& x) { return *this = *this - x; }
  template <class Other> ATTNPOS_HOST_DEVICE Dual& operator*=(const Other& x) { return *this = *this * x; }
  template <class Other> ATTNPOS_HOST_DEVICE Dual& operator/=(const Other& x) { return *this = *this / x; }
  // clang-format on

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

/// 1 in the lanes where it holds, and 0 in the others.
template <class V>
struct Condition {
  V holds;

  ATTNPOS_HOST_DEVICE V choose(V yes, V no) const { return if_less(V(0), holds, yes, no); }
  ATTNPOS_HOST_DEVICE friend Condition operator&&(Condition a, Condition b) { return {a.holds * b.holds}; }
  ATTNPOS_HOST_DEVICE friend Condition operator||(Condition a, Condition b) {
    return {maximum(a.holds, b.holds)};
  }
  ATTNPOS_HOST_DEVICE friend Condition operator!(Condition a) { return {V(1) - a.holds}; }

  template <class Never = void>
  ATTNPOS_HOST_DEVICE explicit operator bool() const {
    static_assert(
        !std::is_void_v<Never>,
        "attnpos: a rule runs on many pairs at once, so it cannot branch; use where(condition, a, b)");
    return false;
  }
};

/// What `hide` gives. It can only be returned, or hidden further.
template <class D>
struct Hidden {
  Condition<typename D::Lanes> hidden;
  D score;
};

template <class T>
concept IsDual = std::is_base_of_v<Dual<typename T::Lanes, T::by>, T>;
template <class A, class B>
concept Operands = (IsDual<A> && (IsDual<B> || Number<B>)) || (Number<A> && IsDual<B>);
template <class A, class B>
using LanesOf = typename std::conditional_t<IsDual<A>, A, B>::Lanes;

template <class V, class T>
ATTNPOS_HOST_DEVICE auto lift(const T& x) {
  if constexpr (Number<T>) {
    return Dual<V, 0>(V(static_cast<typename V::Scalar>(x)));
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

/// f(x), from its value and its derivative.
template <class V, unsigned A>
ATTNPOS_HOST_DEVICE Dual<V, A> chain(V value, const Dual<V, A>& x, V slope) {
  return with_slopes<V, A>(value, [&](auto n) { return slope * x.template slope<decltype(n)::value>(); });
}

/// f(a, b), likewise.
template <class V, unsigned A, unsigned B>
ATTNPOS_HOST_DEVICE Dual<V, A | B> chain(V value, const Dual<V, A>& a, V by_a, const Dual<V, B>& b, V by_b) {
  return with_slopes<V, A | B>(value, [&](auto n) {
    constexpr unsigned variable = decltype(n)::value;
    const V through_a = by_a * a.template slope<variable>();
    const V through_b = by_b * b.template slope<variable>();
    return (B & variable) == 0 ? through_a : (A & variable) == 0 ? through_b : through_a + through_b;
  });
}

/// By selection and not by a product, so the side that is not chosen may be NaN.
template <class V, class Yes, class No>
ATTNPOS_HOST_DEVICE auto where(Condition<V> condition, const Yes& yes, const No& no) {
  const auto a = lift<V>(yes);
  const auto b = lift<V>(no);
  return with_slopes<V, decltype(a)::by | decltype(b)::by>(condition.choose(a.value, b.value), [&](auto n) {
    return condition.choose(a.template slope<decltype(n)::value>(), b.template slope<decltype(n)::value>());
  });
}

/// Where the condition holds, the pair gets no weight, and later rules do not see it.
template <class V, class Score>
ATTNPOS_HOST_DEVICE auto hide(Condition<V> condition, const Score& score) {
  return Hidden<decltype(lift<V>(score))>{condition, lift<V>(score)};
}
template <class V, class D>
ATTNPOS_HOST_DEVICE Hidden<D> hide(Condition<V> condition, const Hidden<D>& score) {
  return {condition || score.hidden, score.score};
}

/// Whatever a rule's `score` gave.
template <class V, class Score>
ATTNPOS_HOST_DEVICE auto as_hidden(const Score& score) {
  return hide(Condition<V>{V(0)}, score);
}
template <class V, class D>
ATTNPOS_HOST_DEVICE Hidden<D> as_hidden(const Hidden<D>& score) {
  return score;
}

template <class A, class B>
requires Operands<A, B> ATTNPOS_HOST_DEVICE auto operator+(const A& left, const B& right) {
  using V = LanesOf<A, B>;
  const auto a = lift<V>(left);
  const auto b = lift<V>(right);
  return chain(a.value + b.value, a, V(1), b, V(1));
}

template <class A, class B>
requires Operands<A, B> ATTNPOS_HOST_DEVICE auto operator-(const A& left, const B& right) {
  using V = LanesOf<A, B>;
  const auto a = lift<V>(left);
  const auto b = lift<V>(right);
  return chain(a.value - b.value, a, V(1), b, V(-1));
}

template <class A, class B>
requires Operands<A, B> ATTNPOS_HOST_DEVICE auto operator*(const A& left, const B& right) {
  using V = LanesOf<A, B>;
  const auto a = lift<V>(left);
  const auto b = lift<V>(right);
  return chain(a.value * b.value, a, b.value, b, a.value);
}

template <class A, class B>
requires Operands<A, B> ATTNPOS_HOST_DEVICE auto operator/(const A& left, const B& right) {
  using V = LanesOf<A, B>;
  const auto a = lift<V>(left);
  const auto b = lift<V>(right);
  const V inverse = V(1) / b.value;
  const V value = a.value * inverse;
  return chain(value, a, inverse, b, (V(0) - value) * inverse);
}

template <class A, class B>
requires Operands<A, B> ATTNPOS_HOST_DEVICE auto operator<(const A& left, const B& right) {
  using V = LanesOf<A, B>;
  const auto a = lift<V>(left);
  const auto b = lift<V>(right);
  return Condition<V>{if_less(a.value, b.value, V(1), V(0))};
}

template <class A, class B>
requires Operands<A, B> ATTNPOS_HOST_DEVICE auto operator<=(const A& left, const B& right) {
  using V = LanesOf<A, B>;
  return Condition<V>{if_at_most(lift<V>(left).value, lift<V>(right).value, V(1), V(0))};
}

/// `value` is a's or b's, and is NaN if a's is. The slopes are b's where `takes_b` holds.
template <class V, class A, class B>
ATTNPOS_HOST_DEVICE auto either(Condition<V> takes_b, const A& a, const B& b, const V& value) {
  auto result = where(takes_b, b, a);
  result.value = if_at_most(lift<V>(b).value, lift<V>(b).value, value, lift<V>(b).value);
  return result;
}

// As for plain numbers, only != holds for NaN. maximum and minimum pass a NaN on from either side.
// clang-format off
template <class A, class B> requires Operands<A, B> ATTNPOS_HOST_DEVICE auto operator>(const A& a, const B& b) { return b < a; }
template <class A, class B> requires Operands<A, B> ATTNPOS_HOST_DEVICE auto operator>=(const A& a, const B& b) { return b <= a; }
template <class A, class B> requires Operands<A, B> ATTNPOS_HOST_DEVICE auto operator!=(const A& a, const B& b) { return !(a <= b && b <= a); }
template <class A, class B> requires Operands<A, B> ATTNPOS_HOST_DEVICE auto operator==(const A& a, const B& b) { return a <= b && b <= a; }
template <class A, class B> requires Operands<A, B> ATTNPOS_HOST_DEVICE auto maximum(const A& a, const B& b) { return either(a < b, a, b, maximum(lift<LanesOf<A, B>>(a).value, lift<LanesOf<A, B>>(b).value)); }
template <class A, class B> requires Operands<A, B> ATTNPOS_HOST_DEVICE auto minimum(const A& a, const B& b) { return either(b < a, a, b, minimum(lift<LanesOf<A, B>>(a).value, lift<LanesOf<A, B>>(b).value)); }
template <class V, unsigned A> ATTNPOS_HOST_DEVICE Dual<V, A> operator-(const Dual<V, A>& x) { return chain(-x.value, x, V(-1)); }
template <class V, unsigned A> ATTNPOS_HOST_DEVICE Dual<V, A> abs(const Dual<V, A>& x) { return chain(magnitude(x.value), x, if_less(x.value, V(0), V(-1), V(1))); }
// clang-format on

}  // namespace attnpos::detail::rules
ATTNPOS_END_INLINED
