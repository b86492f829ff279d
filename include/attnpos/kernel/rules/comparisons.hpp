#pragma once

#include "attnpos/kernel/rules/dual.hpp"

// How a rule compares its numbers, and chooses among them. As for plain numbers, only != holds for NaN.
ATTNPOS_BEGIN_INLINED
namespace attnpos::detail::rules {

template <class V>
ATTNPOS_HOST_DEVICE V both_hold(const V& a, const V& b) {
  return a * b;
}

/// See NoPlainNumber.
template <class V>
struct NoBranch {
  static_assert(
      std::is_void_v<V>,
      "attnpos: a rule runs on many pairs at once, so it cannot branch; use where(condition, a, b)");
  static constexpr bool reported = true;
};

/// 1 in the lanes where it holds, and 0 in the others.
template <class V>
struct Condition {
  V holds;

  ATTNPOS_HOST_DEVICE V choose(V yes, V no) const { return if_less(V(0), holds, yes, no); }
  ATTNPOS_HOST_DEVICE friend Condition operator&&(Condition a, Condition b) {
    return {both_hold(a.holds, b.holds)};
  }
  ATTNPOS_HOST_DEVICE friend Condition operator||(Condition a, Condition b) {
    return {maximum(a.holds, b.holds)};
  }
  ATTNPOS_HOST_DEVICE friend Condition operator!(Condition a) { return {V(1) - a.holds}; }

  ATTNPOS_HOST_DEVICE explicit operator bool() const noexcept(NoBranch<V>::reported) { return false; }
};

/// What `hide` gives. It can only be returned, or hidden further.
template <class D>
struct Hidden {
  Condition<typename D::Lanes> hidden;
  D score;
};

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
requires Operands<A, B> ATTNPOS_HOST_DEVICE auto operator<(const A& a, const B& b) {
  using V = LanesOf<A, B>;
  return Condition<V>{if_less(lift<V>(a).value, lift<V>(b).value, V(1), V(0))};
}

template <class A, class B>
requires Operands<A, B> ATTNPOS_HOST_DEVICE auto operator<=(const A& a, const B& b) {
  using V = LanesOf<A, B>;
  return Condition<V>{if_at_most(lift<V>(a).value, lift<V>(b).value, V(1), V(0))};
}

template <class A, class B>
requires Operands<A, B> ATTNPOS_HOST_DEVICE auto operator==(const A& a, const B& b) {
  using V = LanesOf<A, B>;
  return Condition<V>{if_equal(lift<V>(a).value, lift<V>(b).value, V(1), V(0))};
}

template <class A, class B>
requires Operands<A, B> ATTNPOS_HOST_DEVICE auto operator>(const A& a, const B& b) { return b < a; }

template <class A, class B>
requires Operands<A, B> ATTNPOS_HOST_DEVICE auto operator>=(const A& a, const B& b) { return b <= a; }

template <class A, class B>
requires Operands<A, B> ATTNPOS_HOST_DEVICE auto operator!=(const A& a, const B& b) { return !(a == b); }

/// `value` is a's or b's, and is NaN if a's is; the result is NaN if b's is too. The slopes are b's where
/// `takes_b` holds.
template <class V, class A, class B>
ATTNPOS_HOST_DEVICE auto either(Condition<V> takes_b, const A& a, const B& b, const V& value) {
  auto result = where(takes_b, b, a);
  result.value = if_at_most(lift<V>(b).value, lift<V>(b).value, value, lift<V>(b).value);
  return result;
}

template <class A, class B>
requires Operands<A, B> ATTNPOS_HOST_DEVICE auto maximum(const A& a, const B& b) {
  using V = LanesOf<A, B>;
  return either(a < b, a, b, maximum(lift<V>(a).value, lift<V>(b).value));
}

template <class A, class B>
requires Operands<A, B> ATTNPOS_HOST_DEVICE auto minimum(const A& a, const B& b) {
  using V = LanesOf<A, B>;
  return either(b < a, a, b, minimum(lift<V>(a).value, lift<V>(b).value));
}

template <class V, unsigned A>
ATTNPOS_HOST_DEVICE Dual<V, A> abs(const Dual<V, A>& x) {
  return finite_chain(magnitude(x.value), x, if_less(x.value, V(0), V(-1), V(1)));
}

}  // namespace attnpos::detail::rules
ATTNPOS_END_INLINED
