#pragma once

#include <cstdint>

#include "attnpos/kernel/rules/one_lane.hpp"

// A whole number of 64 bits, whose arithmetic wraps around as PyTorch's does. cpu/whole_vector.hpp has the
// same interface for SIMD lanes, and whole_range.hpp for bounds. A mask is -1 where it holds, and else 0.
ATTNPOS_BEGIN_INLINED
namespace attnpos::detail {

/// A real number is cut to this size when it becomes a whole one.
inline constexpr double greatest_rounded = 0x1p62;

template <class W>
struct Division {
  W quotient, remainder;
};

struct OneWhole {
  using Uniform = OneWhole;  // what is the same in all lanes
  static constexpr Index size = 1;

  Int64 value;

  OneWhole() = default;
  ATTNPOS_HOST_DEVICE OneWhole(Int64 given) : value(given) {}

  ATTNPOS_HOST_DEVICE static OneWhole load(const Int64* from) { return *from; }
  ATTNPOS_HOST_DEVICE static OneWhole lane_numbers() { return 0; }
  ATTNPOS_HOST_DEVICE void store(Int64* to) const { *to = value; }

  template <class V>
  ATTNPOS_HOST_DEVICE V as_real() const {
    return V(static_cast<typename V::Scalar>(value));
  }
  /// Of a mask: 1 where it holds, and else 0.
  template <class V>
  ATTNPOS_HOST_DEVICE V as_flags() const {
    return V(static_cast<typename V::Scalar>(value != 0 ? 1 : 0));
  }

  ATTNPOS_HOST_DEVICE friend OneWhole operator+(OneWhole a, OneWhole b) {
    return wrapped(a.bits() + b.bits());
  }
  ATTNPOS_HOST_DEVICE friend OneWhole operator-(OneWhole a, OneWhole b) {
    return wrapped(a.bits() - b.bits());
  }
  ATTNPOS_HOST_DEVICE friend OneWhole operator*(OneWhole a, OneWhole b) {
    return wrapped(a.bits() * b.bits());
  }
  ATTNPOS_HOST_DEVICE friend OneWhole operator&(OneWhole a, OneWhole b) { return a.value & b.value; }
  ATTNPOS_HOST_DEVICE friend OneWhole operator|(OneWhole a, OneWhole b) { return a.value | b.value; }
  ATTNPOS_HOST_DEVICE friend OneWhole operator^(OneWhole a, OneWhole b) { return a.value ^ b.value; }
  /// A count outside 0 to 63 shifts all bits out.
  ATTNPOS_HOST_DEVICE friend OneWhole operator<<(OneWhole a, OneWhole b) {
    return wrapped(b.bits() < 64 ? a.bits() << b.value : 0);
  }
  ATTNPOS_HOST_DEVICE friend OneWhole operator>>(OneWhole a, OneWhole b) {
    return a.value >> (b.bits() < 64 ? b.value : 63);
  }

  ATTNPOS_HOST_DEVICE friend OneWhole negative_mask(OneWhole a) { return a.value >> 63; }
  ATTNPOS_HOST_DEVICE friend OneWhole less_mask(OneWhole a, OneWhole b) { return a.value < b.value ? -1 : 0; }
  ATTNPOS_HOST_DEVICE friend OneWhole equal_mask(OneWhole a, OneWhole b) {
    return a.value == b.value ? -1 : 0;
  }
  ATTNPOS_HOST_DEVICE friend OneWhole chosen(OneWhole mask, OneWhole yes, OneWhole no) {
    return mask.value != 0 ? yes.value : no.value;
  }
  ATTNPOS_HOST_DEVICE friend bool any_nonzero(OneWhole a) { return a.value != 0; }

  ATTNPOS_HOST_DEVICE friend OneWhole minimum(OneWhole a, OneWhole b) { return smaller(a.value, b.value); }
  ATTNPOS_HOST_DEVICE friend OneWhole maximum(OneWhole a, OneWhole b) { return larger(a.value, b.value); }
  ATTNPOS_HOST_DEVICE friend OneWhole magnitude(OneWhole a) { return a.value < 0 ? 0 - a : a; }

  /// Python's divmod. A divisor of 0 gives zeros, as in NumPy.
  ATTNPOS_HOST_DEVICE friend Division<OneWhole> floor_division(OneWhole a, OneWhole b) {
    const bool traps = b.value == 0 || b.value == -1;
    const Int64 divisor = traps ? 1 : b.value, quotient = a.value / divisor, rest = a.value % divisor;
    const bool rounded_up = rest != 0 && (rest ^ divisor) < 0;
    return {traps ? a * b : OneWhole(quotient - (rounded_up ? 1 : 0)), rest + (rounded_up ? divisor : 0)};
  }

  /// With a negative exponent, it is rounded toward 0.
  ATTNPOS_HOST_DEVICE friend OneWhole power(OneWhole base, OneWhole exponent) {
    if (exponent.value < 0 && base.value != 1 && base.value != -1) return 0;
    OneWhole product = 1;
    for (std::uint64_t left = exponent.bits(); left > 0; left /= 2, base = base * base) {
      if (left % 2 == 1) product = product * base;
    }
    return product;
  }

 private:
  ATTNPOS_HOST_DEVICE std::uint64_t bits() const { return static_cast<std::uint64_t>(value); }
  ATTNPOS_HOST_DEVICE static OneWhole wrapped(std::uint64_t bits) { return static_cast<Int64>(bits); }
};

/// What `wholes_from` rounds toward 0. NaN gives 0.
template <class V, class S = typename V::Scalar>
ATTNPOS_HOST_DEVICE V within_wholes(const V& x) {
  const V limit(static_cast<S>(greatest_rounded));
  return if_less(x, limit, maximum(x, -limit), if_at_most(limit, x, limit, V(0)));
}

template <class S, Precision P>
ATTNPOS_HOST_DEVICE OneWhole wholes_from(OneLane<S, P> x) {
  return static_cast<Int64>(within_wholes(x).value);
}

/// Of lanes that are 1 or 0.
template <class S, Precision P>
ATTNPOS_HOST_DEVICE OneWhole mask_from(OneLane<S, P> flags) {
  return flags.value > 0 ? -1 : 0;
}

/// The whole numbers that go with the lanes V.
template <class V>
using WholesOf = decltype(mask_from(V()));

}  // namespace attnpos::detail
ATTNPOS_END_INLINED
