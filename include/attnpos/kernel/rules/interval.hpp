#pragma once

#include "attnpos/kernel/rules/lane_functions.hpp"

// Lanes that hold all that a value can be over many pairs. A rule runs on them unchanged, and so bounds
// itself. No end is ever NaN, and no constant infinite, since a host may compile with -ffast-math.
namespace attnpos::detail {

template <class S>
struct Interval {
  using Scalar = S;
  static constexpr Index size = 1;
  static constexpr S huge = -hidden_score<S>;  // beyond it, a number counts as infinite

  S low = 0, high = 0;
  bool may_be_nan = false;    // the ends then mean nothing
  bool follows_sum = false;   // it may change with the running sum
  bool shifts_score = false;  // it is the score, plus what does not follow; only sums keep this

  Interval() = default;
  ATTNPOS_HOST_DEVICE Interval(S number) : Interval(number, number) {}
  ATTNPOS_HOST_DEVICE Interval(S least, S greatest, bool nan = false, bool follows = false)
      : low(least), high(greatest), may_be_nan(nan || !(least <= greatest)), follows_sum(follows) {
    if (!may_be_nan) return;
    low = -huge;
    high = huge;
  }

  /// Any finite number.
  ATTNPOS_HOST_DEVICE static Interval any() { return {-huge, huge}; }

  /// With these ends, and all else of this one and of `other`.
  ATTNPOS_HOST_DEVICE Interval with(S least, S greatest, const Interval& other = {}, bool nan = false) const {
    return {least, greatest, nan || may_be_nan || other.may_be_nan, follows_sum || other.follows_sum};
  }
  ATTNPOS_HOST_DEVICE Interval or_nan(const Interval& other = {}) const { return with(0, 0, other, true); }

  /// Each end moves outward by this share of itself, so it keeps its sign.
  ATTNPOS_HOST_DEVICE Interval widened(S share) const {
    return with(low * (low < 0 ? 1 + share : 1 - share), high * (high > 0 ? 1 + share : 1 - share));
  }

  ATTNPOS_HOST_DEVICE bool is_point() const { return !may_be_nan && low == high; }
  ATTNPOS_HOST_DEVICE bool has_zero() const { return low <= 0 && high >= 0; }
  ATTNPOS_HOST_DEVICE bool may_be_infinite() const { return low < -huge || high > huge; }
  ATTNPOS_HOST_DEVICE bool is_below(S limit) const { return !may_be_nan && high < limit; }
  ATTNPOS_HOST_DEVICE bool is_above(S limit) const { return !may_be_nan && low > limit; }

  ATTNPOS_HOST_DEVICE friend Interval hull(const Interval& a, const Interval& b) {
    return a.with(smaller(a.low, b.low), larger(a.high, b.high), b);
  }

  // Rounding never reorders two sums, so their ends need no widening, and whole numbers stay whole.
  ATTNPOS_HOST_DEVICE friend Interval operator+(const Interval& a, const Interval& b) {
    const bool cancel = (a.high > huge && b.low < -huge) || (a.low < -huge && b.high > huge);
    Interval sum = cancel ? a.or_nan(b) : a.with(a.low + b.low, a.high + b.high, b);
    sum.shifts_score = (a.shifts_score && !b.follows_sum) || (b.shifts_score && !a.follows_sum);
    return sum;
  }
  ATTNPOS_HOST_DEVICE friend Interval operator-(const Interval& a) { return a.with(-a.high, -a.low); }
  ATTNPOS_HOST_DEVICE friend Interval operator-(const Interval& a, const Interval& b) { return a + -b; }

  // A compiler may leave a product unrounded within a sum.
  ATTNPOS_HOST_DEVICE friend Interval operator*(const Interval& a, const Interval& b) {
    if ((a.has_zero() && b.may_be_infinite()) || (b.has_zero() && a.may_be_infinite())) return a.or_nan(b);
    return a.corners(b, [](S x, S y) { return x * y; }).widened(last_bits);
  }
  ATTNPOS_HOST_DEVICE friend Interval operator/(const Interval& a, const Interval& b) {
    if (b.has_zero() || (a.may_be_infinite() && b.may_be_infinite())) return a.or_nan(b);
    const Interval quotient = a.corners(b, [](S x, S y) { return x / y; });
#ifdef __FAST_MATH__
    return quotient.widened(last_bits);
#else
    return quotient;
#endif
  }

  /// For a function that rises or falls along each of its arguments.
  template <class Function>
  ATTNPOS_HOST_DEVICE Interval corners(const Interval& other, const Function& f) const {
    const S a = f(low, other.low), b = f(low, other.high), c = f(high, other.low), d = f(high, other.high);
    return with(smaller(smaller(a, b), smaller(c, d)), larger(larger(a, b), larger(c, d)), other);
  }

  ATTNPOS_HOST_DEVICE friend Interval if_less(const Interval& a, const Interval& b, const Interval& yes,
                                              const Interval& no) {
    return a.choose(b, a.high < b.low, a.low >= b.high, yes, no);
  }
  ATTNPOS_HOST_DEVICE friend Interval if_at_most(const Interval& a, const Interval& b, const Interval& yes,
                                                 const Interval& no) {
    return a.choose(b, a.high <= b.low, a.low > b.high, yes, no);
  }
  ATTNPOS_HOST_DEVICE friend Interval if_equal(const Interval& a, const Interval& b, const Interval& yes,
                                               const Interval& no) {
    return a.choose(b, a.low == b.high && a.high == b.low, a.high < b.low || a.low > b.high, yes, no);
  }

  ATTNPOS_HOST_DEVICE friend Interval maximum(const Interval& a, const Interval& b) {
    return a.choose(b, a.high<b.low, a.low> b.high, b, a,
                    a.with(larger(a.low, b.low), larger(a.high, b.high), b));
  }
  ATTNPOS_HOST_DEVICE friend Interval minimum(const Interval& a, const Interval& b) {
    return -maximum(-a, -b);
  }
  ATTNPOS_HOST_DEVICE friend Interval magnitude(const Interval& a) {
    return a.with(larger(larger(a.low, -a.high), S{0}), larger(-a.low, a.high));
  }

 private:
  static constexpr S last_bits = sizeof(S) == 4 ? 0x1p-21 : 0x1p-50;

  /// A comparison with `other` that is the same for all pairs does not follow the sum.
  ATTNPOS_HOST_DEVICE Interval choose(const Interval& other, bool always, bool never, const Interval& yes,
                                      const Interval& no, const Interval& otherwise) const {
    return may_be_nan || other.may_be_nan || !(always || never) ? otherwise : always ? yes : no;
  }
  ATTNPOS_HOST_DEVICE Interval choose(const Interval& other, bool always, bool never, const Interval& yes,
                                      const Interval& no) const {
    Interval either = hull(yes, no);
    either.follows_sum = either.follows_sum || follows_sum || other.follows_sum;
    return choose(other, always, never, yes, no, either);
  }
};

}  // namespace attnpos::detail
