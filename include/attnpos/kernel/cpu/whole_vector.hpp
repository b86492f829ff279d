#pragma once

#include <cstring>

#include "attnpos/kernel/cpu/vector.hpp"
#include "attnpos/kernel/rules/one_whole.hpp"

ATTNPOS_BEGIN_INLINED
namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

template <class T, int Bytes>
struct PackedOf {
  using Type [[gnu::vector_size(Bytes)]] = T;
};
template <class T, int Bytes>
using Packed = typename PackedOf<T, Bytes>::Type;

/// One register of whole numbers. Nothing here branches, so a compiler moves what depends on the queries
/// alone out of the loop over the keys. Nor does it compare, which GCC would settle before it knows the
/// instruction set.
template <int Bytes>
struct WholeRegister {
  using Signed = Packed<Int64, Bytes>;
  using Bits = Packed<std::uint64_t, Bytes>;
  using Words = Packed<std::int32_t, Bytes / 2>;
  using Doubles = Packed<double, Bytes>;
  using Self = WholeRegister;

  Bits bits;

  WholeRegister() = default;
  WholeRegister(const Bits& given, int /*raw*/) : bits(given) {}
  WholeRegister(Int64 value) {
#ifdef ATTNPOS_GCC_ON_X86
    if constexpr (Bytes == 64) fill_by_avx512(value);
    if constexpr (Bytes == 32) fill_by_avx2(value);
    if constexpr (Bytes == 16)
#endif
      bits = static_cast<std::uint64_t>(value) + Bits{};
  }
  /// Not trivial, as Vector's.
  WholeRegister(const Self& other) : bits(other.bits) {}
  Self& operator=(const Self& other) {  // NOLINT(bugprone-unhandled-self-assignment)
    bits = other.bits;
    return *this;
  }

  friend Self operator+(const Self& a, const Self& b) { return {a.bits + b.bits, 0}; }
  friend Self operator-(const Self& a, const Self& b) { return {a.bits - b.bits, 0}; }
  friend Self operator*(const Self& a, const Self& b) { return {a.bits * b.bits, 0}; }
  friend Self operator&(const Self& a, const Self& b) { return {a.bits & b.bits, 0}; }
  friend Self operator|(const Self& a, const Self& b) { return {a.bits | b.bits, 0}; }
  friend Self operator^(const Self& a, const Self& b) { return {a.bits ^ b.bits, 0}; }
  friend Self operator~(const Self& a) { return {~a.bits, 0}; }
  friend Self operator<<(const Self& a, const Self& b) {
    return Self{a.bits << (b & 63).bits, 0} & ~(b & ~63).nonzero();
  }
  friend Self operator>>(const Self& a, const Self& b) {
    return {Bits(Signed(a.bits) >> Signed(((b | (b & ~63).nonzero()) & 63).bits)), 0};
  }

  Self negative() const { return {Bits(Signed(bits) >> 63), 0}; }
  Self nonzero() const { return (*this | (0 - *this)).negative(); }
  /// The sign of the difference, unless that overflows.
  Self less(const Self& other) const {
    const Self difference = *this - other;
    return (difference ^ ((*this ^ other) & (difference ^ *this))).negative();
  }

  /// Only AVX-512 converts 64 bits at once.
  void convert(Doubles& to) const {
    if constexpr (Bytes == 64) {
      to = __builtin_convertvector(Signed(bits), Doubles);
    } else {
      const Words high = __builtin_convertvector(bits >> 32, Words);
      const Words low = __builtin_convertvector((*this ^ 0x80000000).bits, Words);  // less 2^31
      to = __builtin_convertvector(high, Doubles) * 0x1p32 + (__builtin_convertvector(low, Doubles) + 0x1p31);
    }
  }

  /// A double holds only 53 bits, so the quotient is estimated twice: in units of 2^16, and then for what
  /// that leaves. It is then right, or one too large.
  friend Division<Self> floor_division(const Self& a, const Self& b) {
    const Self defined = b.nonzero(), divisor = b | (~defined & 1);
    Doubles inverse;
    divisor.convert(inverse);
    inverse = 1 / inverse;
    const Self coarse = {a.nearest_product(inverse * 0x1p-16).bits << 16, 0};
    const Self quotient = coarse + (a - coarse * divisor).nearest_product(inverse);
    const Self rest = a - quotient * divisor;
    const Self too_large = rest.nonzero() & (rest ^ divisor).negative();
    return {(quotient + too_large) & defined, rest + (divisor & too_large)};
  }

 private:
  /// Up to 2^51. Beside 1.5 x 2^52, a double's last bit is worth 1.
  Self nearest_product(const Doubles& factor) const {
    Doubles own;
    convert(own);
    return Self{Bits(own * factor + 0x1.8p52), 0} - 0x4338000000000000;
  }

#ifdef ATTNPOS_GCC_ON_X86
  [[gnu::target("avx512f")]] void fill_by_avx512(Int64 value) {
    bits = static_cast<std::uint64_t>(value) + Bits{};
  }
  [[gnu::target("avx2")]] void fill_by_avx2(Int64 value) {
    bits = static_cast<std::uint64_t>(value) + Bits{};
  }
#endif
};

/// A OneWhole for each lane of a Vector. Those of floats take two registers.
template <class S, int Bytes>
class WholeVector {
  using V = Vector<S, Bytes>;
  using Part = WholeRegister<Bytes>;
  using Self = WholeVector;
  static constexpr bool two = sizeof(S) == 4;
  using Narrow = Packed<std::int32_t, Bytes>;

 public:
  using Uniform = OneWhole;
  static constexpr Index size = V::size;

  WholeVector() = default;
  WholeVector(Int64 value) : first_(value), second_(value) {}
  WholeVector(OneWhole same) : WholeVector(same.value) {}

  static Self load(const Int64* from) { return {read<Part>(from), read<Part>(from + (two ? size / 2 : 0))}; }
  static Self lane_numbers() {
    static constexpr Int64 numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return load(numbers);
  }
  void store(Int64* to) const {
    std::memcpy(to, &first_.bits, Bytes);
    if constexpr (two) std::memcpy(to + size / 2, &second_.bits, Bytes);
  }
  Int64 first() const { return static_cast<Int64>(first_.bits[0]); }

  template <class>
  V as_real() const {
    const auto converted = [](const Part& part) {
      typename Part::Doubles doubles;
      part.convert(doubles);
      return as_vector<double>(doubles);
    };
    if constexpr (two) {
      return V::narrowed(converted(first_), converted(second_));
    } else {
      return converted(first_);
    }
  }

  template <class>
  V as_flags() const {
    if constexpr (two) {
      Narrow mask;
      narrow(mask, std::make_integer_sequence<int, size>{});
      return as_vector<S>(mask & 0x3f800000);
    } else {
      return as_vector<S>((first_ & 0x3ff0000000000000).bits);
    }
  }

  static Self rounded(const V& x) {
    const auto part = [](const Vector<double, Bytes>& doubles) {
      const auto raw = typename Part::Doubles(bits_of(doubles).bits);
      return Part{typename Part::Bits(__builtin_convertvector(raw, typename Part::Signed)), 0};
    };
    if constexpr (two) {
      return {part(x.widened(0)), part(x.widened(1))};
    } else {
      return {part(x), part(x)};
    }
  }

  /// The third bit of 1 is set, in either type.
  static Self of_flags(const V& flags) {
    if constexpr (two) {
      return widened(Narrow(bits_of(flags).bits << 2) >> 31, std::make_integer_sequence<int, size>{});
    } else {
      const Part mask = Part{bits_of(flags).bits << 2, 0}.negative();
      return {mask, mask};
    }
  }

  friend Self operator+(const Self& a, const Self& b) { return {a.first_ + b.first_, a.second_ + b.second_}; }
  friend Self operator-(const Self& a, const Self& b) { return {a.first_ - b.first_, a.second_ - b.second_}; }
  friend Self operator*(const Self& a, const Self& b) { return {a.first_ * b.first_, a.second_ * b.second_}; }
  friend Self operator&(const Self& a, const Self& b) { return {a.first_ & b.first_, a.second_ & b.second_}; }
  friend Self operator|(const Self& a, const Self& b) { return {a.first_ | b.first_, a.second_ | b.second_}; }
  friend Self operator^(const Self& a, const Self& b) { return {a.first_ ^ b.first_, a.second_ ^ b.second_}; }
  friend Self operator<<(const Self& a, const Self& b) {
    return {a.first_ << b.first_, a.second_ << b.second_};
  }
  friend Self operator>>(const Self& a, const Self& b) {
    return {a.first_ >> b.first_, a.second_ >> b.second_};
  }

  friend Self negative_mask(const Self& a) { return {a.first_.negative(), a.second_.negative()}; }
  friend Self less_mask(const Self& a, const Self& b) {
    return {a.first_.less(b.first_), a.second_.less(b.second_)};
  }
  friend Self equal_mask(const Self& a, const Self& b) {
    return {~(a.first_ ^ b.first_).nonzero(), ~(a.second_ ^ b.second_).nonzero()};
  }
  friend Self chosen(const Self& mask, const Self& yes, const Self& no) { return no ^ (mask & (yes ^ no)); }
  friend bool any_nonzero(const Self& a) {
    const Narrow all = Narrow((two ? a.first_ | a.second_ : a.first_).bits);
    return any_nonzero(as_vector<float>(__builtin_convertvector(all, Packed<float, Bytes>)));
  }

  friend Self minimum(const Self& a, const Self& b) { return chosen(less_mask(b, a), b, a); }
  friend Self maximum(const Self& a, const Self& b) { return chosen(less_mask(a, b), b, a); }
  friend Self magnitude(const Self& a) { return (a ^ negative_mask(a)) - negative_mask(a); }

  friend Division<Self> floor_division(const Self& a, const Self& b) {
    const Division<Part> first = floor_division(a.first_, b.first_),
                         second = floor_division(a.second_, b.second_);
    return {{first.quotient, second.quotient}, {first.remainder, second.remainder}};
  }

  friend Self power(const Self& base, const Self& exponent) {
    Int64 lanes[size], exponents[size];
    base.store(lanes);
    exponent.store(exponents);
    for (Index l = 0; l < size; ++l) lanes[l] = power(OneWhole(lanes[l]), OneWhole(exponents[l])).value;
    return load(lanes);
  }

 private:
  WholeVector(const Part& first, const Part& second) : first_(first), second_(second) {}

  template <class To>
  static To read(const void* from) {
    To x;
    std::memcpy(&x.bits, from, Bytes);
    return x;
  }
  template <class T>
  static Part bits_of(const Vector<T, Bytes>& x) {
    T lanes[Bytes / sizeof(T)];
    x.store(lanes);
    return read<Part>(lanes);
  }
  template <class T, class Raw>
  static Vector<T, Bytes> as_vector(const Raw& raw) {
    return Vector<T, Bytes>::load(reinterpret_cast<const T*>(&raw));
  }

  // Of masks, whose two halves are alike.
  template <int... Ls>
  void narrow(Narrow& to, std::integer_sequence<int, Ls...>) const {
    to = __builtin_shufflevector(Narrow(first_.bits), Narrow(second_.bits), (2 * Ls)...);
  }
  template <int... Ls>
  static Self widened(const Narrow& mask, std::integer_sequence<int, Ls...>) {
    using Bits = typename Part::Bits;
    return {{Bits(__builtin_shufflevector(mask, mask, (Ls / 2)...)), 0},
            {Bits(__builtin_shufflevector(mask, mask, ((size + Ls) / 2)...)), 0}};
  }

  Part first_, second_;  // beside doubles, nothing reads the second
};

template <class S, int Bytes>
WholeVector<S, Bytes> wholes_from(const Vector<S, Bytes>& x) {
  return WholeVector<S, Bytes>::rounded(within_wholes(x));
}

template <class S, int Bytes>
WholeVector<S, Bytes> mask_from(const Vector<S, Bytes>& flags) {
  return WholeVector<S, Bytes>::of_flags(flags);
}

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
ATTNPOS_END_INLINED
