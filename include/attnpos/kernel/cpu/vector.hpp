#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>
#include <type_traits>
#include <utility>

#include "attnpos/kernel/cpu/instruction_set.hpp"
#include "attnpos/kernel/rules/one_lane.hpp"

#if defined(__x86_64__) && !defined(__clang__) && !defined(__CUDACC__)
#define ATTNPOS_GCC_ON_X86
#endif

ATTNPOS_BEGIN_INLINED
namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// A SIMD register. It is written with the compiler's own vectors, which become the instructions of whichever
/// function they are inlined into. So a user's rule gets wider ones than its file's flags give.
template <class S, int Bytes = own_vector_bytes>
class Vector {
  static constexpr bool single = std::is_same_v<S, float>;
  using Numbers [[gnu::vector_size(Bytes)]] = S;
  using Half [[gnu::vector_size(Bytes / 2)]] = S;
  using Bits [[gnu::vector_size(Bytes)]] = std::conditional_t<single, std::int32_t, std::int64_t>;
  using Wholes [[gnu::vector_size(Bytes / sizeof(S) * 4)]] = std::conditional_t<single, std::int32_t, int>;

 public:
  using Scalar = S;
  static constexpr Index size = Bytes / sizeof(S);

  Vector() = default;
  Vector(S value) {
#ifdef ATTNPOS_GCC_ON_X86
    if constexpr (Bytes == 64) fill_by_avx512(value);
    if constexpr (Bytes == 32) fill_by_avx(value);
    if constexpr (Bytes == 16)
#endif
      numbers_ = value - Numbers{};
  }
  /// Not trivial, so that functions of different instruction sets all pass it by address.
  Vector(const Vector& other) : numbers_(other.numbers_) {}
  Vector& operator=(const Vector& other) {  // NOLINT(bugprone-unhandled-self-assignment)
    numbers_ = other.numbers_;
    return *this;
  }

  static Vector load(const S* from) {
    Vector x;  // assigned, since Clang takes a reference to the member to be aligned
    x.numbers_ = reinterpret_cast<const Unaligned*>(from)->numbers;
    return x;
  }
  void store(S* to) const { reinterpret_cast<Unaligned*>(to)->numbers = numbers_; }
  void add_to(S* to) const { (load(to) + *this).store(to); }
  static Vector lane_numbers() {
    static constexpr S numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return load(numbers);
  }

  /// Lane l gets from[rows[l] * stride + l * lane_step].
  static Vector gather(const S* from, const Vector& rows, Index stride, Index lane_step) {
    const Wholes places =
        __builtin_convertvector(lane_numbers().numbers_, Wholes) * static_cast<int>(lane_step) +
        __builtin_convertvector(rows.numbers_, Wholes) * static_cast<int>(stride);
#ifdef ATTNPOS_GCC_ON_X86
    if constexpr (single && Bytes == 64) return gather_by_mask(from, places);
#if defined(__AVX2__) || !defined(__AVX__)
    if constexpr (single && Bytes == 32) return gather_by_signs(from, places);
#endif
#endif
    return each_lane([&](Index l) { return from[places[l]]; });
  }

  /// Lane l gets from[places[l]], or is added to to[places[l]].
  static Vector gather(const S* from, const std::int64_t* places) {
    return each_lane([&](Index l) { return from[places[l]]; });
  }
  void add_to(S* to, const std::int64_t* places) const {
    S lanes[size];
    store(lanes);
    [&]<Index... Ls>(std::integer_sequence<Index, Ls...>) { ((to[places[Ls]] += lanes[Ls]), ...); }
    (std::make_integer_sequence<Index, size>{});
  }

  /// Lane l goes to, or is added to, to[rows[l] * stride + l].
  template <bool Add>
  void scatter(S* to, const Vector& rows, Index stride) const {
    struct {
      Wholes places;
      Numbers numbers;
    } lanes{__builtin_convertvector(rows.numbers_, Wholes) * static_cast<int>(stride), numbers_};
    asm("" : "+m"(lanes));  // loads take the lanes apart faster than shuffles
    [&]<Index... Ls>(std::integer_sequence<Index, Ls...>) {
      (((to + Ls)[lanes.places[Ls]] =
            Add ? (to + Ls)[lanes.places[Ls]] + lanes.numbers[Ls] : lanes.numbers[Ls]),
       ...);
    }
    (std::make_integer_sequence<Index, size>{});
  }

  /// One of the log2(size) stages that transpose a square: it swaps the blocks of `Block` off the diagonal.
  template <Index Block>
  static void swap_blocks(Vector& upper, Vector& lower) {
    const Numbers a = upper.numbers_;
    const Numbers b = lower.numbers_;
#ifdef ATTNPOS_GCC_ON_X86  // which would move some lanes one by one
    const Bits l = __builtin_convertvector(lane_numbers().numbers_, Bits);
    const Bits from = (l & int{Block}) != 0 ? (l ^ int{Block}) + int{size} : l;
    upper.numbers_ = __builtin_shuffle(a, b, from);
    lower.numbers_ = __builtin_shuffle(a, b, from + int{Block});
#else
    upper = each_lane([&](Index l) { return (l & Block) != 0 ? b[l ^ Block] : a[l]; });
    lower = each_lane([&](Index l) { return (l & Block) != 0 ? b[l] : a[l ^ Block]; });
#endif
  }

  /// Lane l gets lane l + By, or 0.
  template <Index By>
  Vector moved_down() const {
#ifdef ATTNPOS_GCC_ON_X86
    return [&]<Index... Ls>(std::integer_sequence<Index, Ls...>) {
      return Vector{__builtin_shufflevector(numbers_, Numbers{}, (Ls + By)...), {}};
    }
    (std::make_integer_sequence<Index, size>{});
#else
    return each_lane([&](Index l) { return l + By < size ? numbers_[(l + By) % size] : S{0}; });
#endif
  }

  /// Lane l gets lane from[l].
  Vector permuted(const Vector& from) const {
    const Bits lanes = __builtin_convertvector(from.numbers_, Bits);
#ifdef ATTNPOS_GCC_ON_X86
    return {__builtin_shuffle(numbers_, lanes), {}};
#else
    return each_lane([&](Index l) { return numbers_[lanes[l]]; });
#endif
  }

  template <class Function>
  Vector lane_by_lane(const Function& function) const {
    S lanes[size];
    store(lanes);
    for (S& lane : lanes) lane = function(lane);
    return load(lanes);
  }
  template <class Function>
  Vector lane_by_lane(const Function& function, const Vector& second) const {
    S lanes[size], seconds[size];
    store(lanes);
    second.store(seconds);
    for (Index l = 0; l < size; ++l) lanes[l] = function(lanes[l], seconds[l]);
    return load(lanes);
  }

  /// Half 0 or 1 of a vector of floats, as doubles.
  Vector<double, Bytes> widened(int half) const {
    Half part;
    __builtin_memcpy(&part, reinterpret_cast<const char*>(&numbers_) + half * sizeof(Half), sizeof(Half));
    return {__builtin_convertvector(part, typename Vector<double, Bytes>::Numbers), {}};
  }
  static Vector narrowed(const Vector<double, Bytes>& first, const Vector<double, Bytes>& second) {
    return joined(__builtin_convertvector(first.numbers_, Half),
                  __builtin_convertvector(second.numbers_, Half), std::make_integer_sequence<int, size>{});
  }

  S first() const { return numbers_[0]; }
  S last() const { return numbers_[size - 1]; }
  S sum() const {
    return fold([](const auto& a, const auto& b) { return a + b; });
  }
  S least() const {
    return fold([](const auto& a, const auto& b) { return minimum(a, b); });
  }
  S greatest() const { return -(-*this).least(); }

  Vector& operator+=(const Vector& other) { return *this = *this + other; }
  friend Vector operator+(const Vector& a, const Vector& b) { return {a.numbers_ + b.numbers_, {}}; }
  friend Vector operator-(const Vector& a, const Vector& b) { return {a.numbers_ - b.numbers_, {}}; }
  friend Vector operator-(const Vector& a) { return {-a.numbers_, {}}; }
  friend Vector operator*(const Vector& a, const Vector& b) { return {a.numbers_ * b.numbers_, {}}; }
  friend Vector operator/(const Vector& a, const Vector& b) { return {a.numbers_ / b.numbers_, {}}; }
  friend Vector multiply_add(const Vector& a, const Vector& b, const Vector& c) {
    return {a.numbers_ * b.numbers_ + c.numbers_, {}};
  }

  /// a < b ? yes : no, so NaN gives `no`.
  friend Vector if_less(const Vector& a, const Vector& b, const Vector& yes, const Vector& no) {
#ifdef ATTNPOS_GCC_ON_X86
    if constexpr (Bytes == 64) return if_less_by_mask(a, b, yes, no);
#endif
    return {a.numbers_ < b.numbers_ ? yes.numbers_ : no.numbers_, {}};
  }
  /// a <= b ? yes : no, likewise.
  friend Vector if_at_most(const Vector& a, const Vector& b, const Vector& yes, const Vector& no) {
#ifdef ATTNPOS_GCC_ON_X86
    if constexpr (Bytes == 64) return if_at_most_by_mask(a, b, yes, no);
#endif
    return {a.numbers_ <= b.numbers_ ? yes.numbers_ : no.numbers_, {}};
  }
  /// a == b ? yes : no, likewise.
  friend Vector if_equal(const Vector& a, const Vector& b, const Vector& yes, const Vector& no) {
#ifdef ATTNPOS_GCC_ON_X86
    if constexpr (Bytes == 64) return if_equal_by_mask(a, b, yes, no);
#endif
    return {a.numbers_ == b.numbers_ ? yes.numbers_ : no.numbers_, {}};
  }
  /// NaN is not zero.
  friend bool any_nonzero(const Vector& a) {
#ifdef ATTNPOS_GCC_ON_X86
    if constexpr (single && Bytes == 64) return nonzero_by_mask(a);
    if constexpr (single && Bytes == 32) return nonzero_by_signs(a);
    if constexpr (single && Bytes == 16) return __builtin_ia32_movmskps(Numbers(a.numbers_ != 0)) != 0;
#endif
    return !(magnitude(a).sum() == 0);
  }
  /// Both pass on a NaN in `a`.
  friend Vector maximum(const Vector& a, const Vector& b) {
#ifdef ATTNPOS_GCC_ON_X86
    if constexpr (single && Bytes == 64) return maximum_by_avx512(a, b);
#endif
    return if_less(a, b, b, a);
  }
  friend Vector minimum(const Vector& a, const Vector& b) {
#ifdef ATTNPOS_GCC_ON_X86
    if constexpr (single && Bytes == 64) return minimum_by_avx512(a, b);
#endif
    return if_less(b, a, b, a);
  }
  friend Vector magnitude(const Vector& a) { return {Numbers(Bits(a.numbers_) & ~Bits(-Numbers{})), {}}; }

  /// Toward zero, within the range of an int.
  friend Vector whole_part(const Vector& a) {
    return {__builtin_convertvector(__builtin_convertvector(a.numbers_, Wholes), Numbers), {}};
  }

  /// A normal float's magnitude is 2^binary_exponent mantissa, with the mantissa from 3/4 to 3/2.
  Vector binary_exponent() const {
    return {__builtin_convertvector(((Bits(numbers_) & 0x7fffffff) - three_quarters) >> 23, Numbers), {}};
  }
  Vector mantissa() const {
    return {Numbers((((Bits(numbers_) & 0x7fffffff) - three_quarters) & 0x7fffff) + three_quarters), {}};
  }

  /// exp(x) from least_exponent to overflow_exponent, and anything outside.
  friend Vector moderate_exp(const Vector& x) {
    constexpr S log2e = std::numbers::log2e_v<S>;
    if constexpr (single) {
      return moderate_exp2(x, log2e);
    } else {  // Taylor's series, with ln 2 in two parts
      const auto [minus_n, half_scale] = nearest_power(x, log2e);
      const Vector r =
          multiply_add(minus_n, 1.9082149292705877e-10, multiply_add(minus_n, 0.6931471803691238, x));
      Vector series(2);
      for (int n = 13; n > 0; --n) series = multiply_add(series, r * (S{1} / static_cast<S>(n)), 2);
      return series * half_scale;
    }
  }

  /// 2^(x factor) = 2^n 2^r in float, for the nearest whole n.
  friend Vector moderate_exp2(const Vector& x, S factor) {
#ifdef ATTNPOS_GCC_ON_X86
    if constexpr (single && Bytes == 64) {
      const Vector n = nearest_whole(x * factor);
      return times_power_of_two(small_exp2(multiply_add(x, factor, -n), 1), n);
    }
#endif
    const auto [minus_n, half_scale] = nearest_power(x, factor);
    return small_exp2(multiply_add(x, factor, minus_n), 2) * half_scale;
  }

 private:
  struct Raw {};
  struct [[gnu::packed, gnu::may_alias]] Unaligned {
    Numbers numbers;
  };
  Vector(const Numbers& numbers, Raw) : numbers_(numbers) {}

#ifdef ATTNPOS_GCC_ON_X86
  /// GCC settles how to compare and to fill a vector before it inlines, and would take these lanes one by
  /// one.
  [[gnu::target("avx512f")]] void fill_by_avx512(S value) { numbers_ = value - Numbers{}; }
  [[gnu::target("avx")]] void fill_by_avx(S value) { numbers_ = value - Numbers{}; }
  [[gnu::target("avx2")]] static Vector gather_by_signs(const S* from, const Wholes& places) {
    return {__builtin_ia32_gathersiv8sf(Numbers{}, from, places, Numbers(~Bits{}), 4), {}};
  }
  [[gnu::target("avx512f")]] static Vector if_less_by_mask(const Vector& a, const Vector& b,
                                                           const Vector& yes, const Vector& no) {
    return {a.numbers_ < b.numbers_ ? yes.numbers_ : no.numbers_, {}};
  }
  [[gnu::target("avx512f")]] static Vector if_at_most_by_mask(const Vector& a, const Vector& b,
                                                              const Vector& yes, const Vector& no) {
    return {a.numbers_ <= b.numbers_ ? yes.numbers_ : no.numbers_, {}};
  }
  [[gnu::target("avx512f")]] static Vector if_equal_by_mask(const Vector& a, const Vector& b,
                                                            const Vector& yes, const Vector& no) {
    return {a.numbers_ == b.numbers_ ? yes.numbers_ : no.numbers_, {}};
  }
  [[gnu::target("avx512f")]] static Vector maximum_by_avx512(const Vector& a, const Vector& b) {
    return {__builtin_ia32_maxps512_mask(b.numbers_, a.numbers_, Numbers{}, -1, 4), {}};
  }
  [[gnu::target("avx512f")]] static Vector minimum_by_avx512(const Vector& a, const Vector& b) {
    return {__builtin_ia32_minps512_mask(b.numbers_, a.numbers_, Numbers{}, -1, 4), {}};
  }
  [[gnu::target("avx512f")]] static Vector nearest_whole(const Vector& a) {
    return {__builtin_ia32_rndscaleps_mask(a.numbers_, 8, Numbers{}, -1, 4), {}};
  }
  [[gnu::target("avx512f")]] static Vector times_power_of_two(const Vector& a, const Vector& n) {
    return {__builtin_ia32_scalefps512_mask(a.numbers_, n.numbers_, Numbers{}, -1, 4), {}};
  }
  [[gnu::target("avx512f")]] static Vector gather_by_mask(const S* from, const Wholes& places) {
    return {__builtin_ia32_gathersiv16sf(Numbers{}, from, places, -1, 4), {}};
  }
  [[gnu::target("avx512f")]] static bool nonzero_by_mask(const Vector& a) {
    return __builtin_ia32_cmpps512_mask(a.numbers_, Numbers{}, 4, 0xffff, 4) !=
           0;  // unequal, in the usual rounding
  }
  [[gnu::target("avx")]] static bool nonzero_by_signs(const Vector& a) {
    return __builtin_ia32_movmskps256(Numbers(a.numbers_ != 0)) != 0;
  }
#endif

  template <class Lane, Index... Ls>
  static Vector each_lane(const Lane& lane, std::integer_sequence<Index, Ls...>) {
    return {Numbers{lane(Ls)...}, {}};
  }
  template <class Lane>
  static Vector each_lane(const Lane& lane) {
    return each_lane(lane, std::make_integer_sequence<Index, size>{});
  }

  template <class Combine>
  S fold(const Combine& combine) const {
    using Narrower = std::conditional_t<(size > 2), Vector<S, (size > 2 ? Bytes / 2 : Bytes)>, OneLane<S>>;
    S lanes[size];
    store(lanes);
    const Narrower half = combine(Narrower::load(lanes), Narrower::load(lanes + size / 2));
    if constexpr (size > 2) return half.fold(combine);
    return half.first();
  }
  template <class, int>
  friend class Vector;

  template <int... Ls>
  static Vector joined(const Half& first, const Half& second, std::integer_sequence<int, Ls...>) {
    return {Numbers{(Ls < size / 2 ? first : second)[Ls % (size / 2)]...}, {}};
  }

  static constexpr std::int32_t three_quarters = 0x3f400000;

  /// scale 2^r from -1/2 to 1/2, by the polynomial of least relative error (1e-7) in Estrin's scheme.
  static Vector small_exp2(const Vector& r, S scale) {
    const Vector square = r * r;
    const Vector high = multiply_add(multiply_add(r, scale * 0.00132647272F, scale * 0.00967151281F), square,
                                     multiply_add(r, scale * 0.0555073374F, scale * 0.240222421F));
    return multiply_add(high, square, multiply_add(r, scale * 0.693146978F, scale));
  }

  /// -n and 2^(n - 1), for the whole n that is nearest to x factor. 2^n would overflow before its product.
  static auto nearest_power(const Vector& x, S factor) {
    constexpr S bias = single ? 126 : 1022;
    const Wholes exponent = __builtin_convertvector(x.numbers_ * factor + (bias + S{0.5}), Wholes);
    struct Power {
      Vector minus_n, half_scale;
    };
    return Power{{bias - __builtin_convertvector(exponent, Numbers), {}},
                 {Numbers(__builtin_convertvector(exponent, Bits) << (single ? 23 : 52)), {}}};
  }

  Numbers numbers_;
};

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
ATTNPOS_END_INLINED
