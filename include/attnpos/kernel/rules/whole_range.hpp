#pragma once

#include "attnpos/kernel/rules/interval.hpp"
#include "attnpos/kernel/rules/one_whole.hpp"

namespace attnpos::detail {

/// All that a OneWhole can be over many pairs. What may wrap around can be anything.
struct WholeRange {
  using Uniform = WholeRange;
  using Self = WholeRange;
  static constexpr Int64 greatest = 0x7fffffffffffffff, least = -greatest - 1;

  Int64 low = least, high = greatest;
  bool follows_sum = false;  // as an Interval's

  WholeRange() = default;
  ATTNPOS_HOST_DEVICE WholeRange(Int64 value) : low(value), high(value) {}
  ATTNPOS_HOST_DEVICE WholeRange(Int64 first, Int64 last, bool follows = false)
      : low(first), high(last), follows_sum(follows) {}
  ATTNPOS_HOST_DEVICE explicit WholeRange(Range all) : low(all.begin), high(all.end - 1) {}

  ATTNPOS_HOST_DEVICE bool is_point() const { return low == high; }

  /// Beyond 2^53, vectors round twice.
  template <class V, class S = typename V::Scalar>
  ATTNPOS_HOST_DEVICE V as_real() const {
    const V ends(static_cast<S>(low), static_cast<S>(high), false, follows_sum);
    return size() > 0x1p53 ? ends.widened(S(0x1p-22)) : ends;
  }
  template <class V, class S = typename V::Scalar>
  ATTNPOS_HOST_DEVICE V as_flags() const {
    return {S(high < 0 ? 1 : 0), S(low < 0 ? 1 : 0), false, follows_sum};
  }

  ATTNPOS_HOST_DEVICE friend Self hull(const Self& a, const Self& b) {
    return a.with(b, smaller(a.low, b.low), larger(a.high, b.high));
  }

  ATTNPOS_HOST_DEVICE friend Self operator+(const Self& a, const Self& b) {
    return a.corners(b, a.size() + b.size() < 0x1p62, [](OneWhole x, OneWhole y) { return x + y; });
  }
  ATTNPOS_HOST_DEVICE friend Self operator-(const Self& a, const Self& b) {
    return a.corners(b, a.size() + b.size() < 0x1p62, [](OneWhole x, OneWhole y) { return x - y; });
  }
  ATTNPOS_HOST_DEVICE friend Self operator*(const Self& a, const Self& b) {
    return a.corners(b, a.size() * b.size() < 0x1p62, [](OneWhole x, OneWhole y) { return x * y; });
  }
  ATTNPOS_HOST_DEVICE friend Self operator<<(const Self& a, const Self& b) {
    const bool fits =
        b.low >= 0 && b.high < 62 && a.size() * static_cast<double>(Int64{1} << b.high) < 0x1p62;
    return a.corners(b, fits, [](OneWhole x, OneWhole y) { return x << y; });
  }
  ATTNPOS_HOST_DEVICE friend Self operator>>(const Self& a, const Self& b) {
    return a.corners(b, b.low >= 0, [](OneWhole x, OneWhole y) { return x >> y; });
  }
  ATTNPOS_HOST_DEVICE friend Self power(const Self& a, const Self& b) {
    const bool fits = a.low > 0 && b.low >= 0 && std::log2(a.size()) * b.size() < 61;
    return a.corners(b, fits, [](OneWhole x, OneWhole y) { return power(x, y); });
  }

  ATTNPOS_HOST_DEVICE friend Self operator&(const Self& a, const Self& b) {
    return a.with_bits(b, a.surely_set() & b.surely_set(), a.maybe_set() & b.maybe_set());
  }
  ATTNPOS_HOST_DEVICE friend Self operator|(const Self& a, const Self& b) {
    return a.with_bits(b, a.surely_set() | b.surely_set(), a.maybe_set() | b.maybe_set());
  }
  ATTNPOS_HOST_DEVICE friend Self operator^(const Self& a, const Self& b) {
    const Int64 open = a.open_bits() | b.open_bits();
    return a.with_bits(b, (a.low ^ b.low) & ~open, (a.low ^ b.low) | open);
  }

  ATTNPOS_HOST_DEVICE friend Self less_mask(const Self& a, const Self& b) {
    return a.mask(b, a.high < b.low, a.low >= b.high);
  }
  ATTNPOS_HOST_DEVICE friend Self equal_mask(const Self& a, const Self& b) {
    return a.mask(b, a.low == b.high && a.high == b.low, a.high < b.low || a.low > b.high);
  }
  ATTNPOS_HOST_DEVICE friend Self chosen(const Self& mask, const Self& yes, const Self& no) {
    if (mask.is_point()) return mask.low != 0 ? yes : no;
    const Self either = hull(yes, no);
    return either.with(mask, either.low, either.high);
  }

  ATTNPOS_HOST_DEVICE friend Self minimum(const Self& a, const Self& b) {
    if (a.high <= b.low || b.high <= a.low) return a.high <= b.low ? a : b;
    return a.with(b, smaller(a.low, b.low), smaller(a.high, b.high));
  }
  ATTNPOS_HOST_DEVICE friend Self maximum(const Self& a, const Self& b) {
    if (a.high <= b.low || b.high <= a.low) return a.high <= b.low ? b : a;
    return a.with(b, larger(a.low, b.low), larger(a.high, b.high));
  }
  ATTNPOS_HOST_DEVICE friend Self magnitude(const Self& a) {
    if (a.low == least) return a.with(a, least, greatest);
    return a.with(a, larger(larger(a.low, -a.high), Int64{0}), larger(-a.low, a.high));
  }

  ATTNPOS_HOST_DEVICE friend Division<Self> floor_division(const Self& a, const Self& b) {
    const bool steady = b.low > 0 || (b.high < 0 && a.low > least);
    const Self quotient =
        a.corners(b, steady, [](OneWhole x, OneWhole y) { return floor_division(x, y).quotient; });
    if (steady && quotient.is_point() && b.is_point())
      return {quotient,
              a.corners(b, true, [](OneWhole x, OneWhole y) { return floor_division(x, y).remainder; })};
    return {quotient, a.with(b, b.low < 0 ? b.low + 1 : 0, b.high > 0 ? b.high - 1 : 0)};
  }

 private:
  /// The greatest magnitude.
  ATTNPOS_HOST_DEVICE double size() const {
    return larger(-static_cast<double>(low), static_cast<double>(high));
  }

  ATTNPOS_HOST_DEVICE Self with(const Self& other, Int64 first, Int64 last) const {
    return {first, last, follows_sum || other.follows_sum};
  }

  /// `steady`: here the function rises or falls along each of its arguments.
  template <class Function>
  ATTNPOS_HOST_DEVICE Self corners(const Self& other, bool steady, const Function& f) const {
    if (!steady && !(is_point() && other.is_point())) return with(other, least, greatest);
    const Int64 a = f(low, other.low).value, b = f(low, other.high).value, c = f(high, other.low).value,
                d = f(high, other.high).value;
    return with(other, smaller(smaller(a, b), smaller(c, d)), larger(larger(a, b), larger(c, d)));
  }

  /// All from the highest bit in which the two ends differ.
  ATTNPOS_HOST_DEVICE Int64 open_bits() const {
    Int64 bits = low ^ high;
    for (int by = 1; by < 64; by *= 2) bits |= bits >> by;
    return bits;
  }
  ATTNPOS_HOST_DEVICE Int64 surely_set() const { return low & ~open_bits(); }
  ATTNPOS_HOST_DEVICE Int64 maybe_set() const { return low | open_bits(); }
  ATTNPOS_HOST_DEVICE Self with_bits(const Self& other, Int64 surely, Int64 maybe) const {
    return (surely ^ maybe) < 0 ? with(other, least, greatest) : with(other, surely, maybe);
  }

  /// A comparison that is the same for all pairs does not follow the sum.
  ATTNPOS_HOST_DEVICE Self mask(const Self& other, bool always, bool never) const {
    return always || never ? Self(always ? -1 : 0) : with(other, -1, 0);
  }
};

template <class S>
ATTNPOS_HOST_DEVICE WholeRange wholes_from(const Interval<S>& x) {
  return {wholes_from(OneLane<S>(x.low)).value, wholes_from(OneLane<S>(x.high)).value, x.follows_sum};
}

template <class S>
ATTNPOS_HOST_DEVICE WholeRange mask_from(const Interval<S>& flags) {
  return {flags.high > 0 ? -1 : 0, flags.low > 0 ? -1 : 0, flags.follows_sum};
}

}  // namespace attnpos::detail
