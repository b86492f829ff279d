#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <numbers>
#include <type_traits>

#include "attnpos/backend/arguments.hpp"
#include "attnpos/backend/series.hpp"

#ifndef __CUDACC__
ATTNPOS_BEGIN_INLINED
namespace attnpos::detail::rules {

/// What a rule runs on in a CPU's thread. It is written with the compiler's own vectors, which become the
/// instructions of whichever function they are inlined into.
template <class S, int Bytes>
class Wide {
  using Whole = std::conditional_t<sizeof(S) == 4, std::int32_t, std::int64_t>;
  using Numbers [[gnu::vector_size(Bytes)]] = S;
  using Wholes [[gnu::vector_size(Bytes)]] = Whole;
  static constexpr bool single = std::is_same_v<S, float>;

 public:
  using Scalar = S;
  static constexpr Index size = Bytes / sizeof(S);

  Wide() = default;
  Wide(S value) : numbers_(value - Numbers{}) {}
  /// Not trivial, so that functions of different instruction sets all pass it by address.
  Wide(const Wide& other) : numbers_(other.numbers_) {}
  Wide& operator=(const Wide& other) {  // NOLINT(bugprone-unhandled-self-assignment)
    numbers_ = other.numbers_;
    return *this;
  }

  static Wide load(const S* from) {
    Numbers numbers;
    std::memcpy(&numbers, from, Bytes);
    return {numbers, {}};
  }
  void store(S* to) const {
    const Numbers numbers = numbers_;
    std::memcpy(to, &numbers, Bytes);
  }
  void add_to(S* to) const { (load(to) + *this).store(to); }

  /// Lane l gets from[offsets[l] + l].
  static Wide gather(const S* from, const Wide& offsets) {
    const Wholes places = __builtin_convertvector(offsets.numbers_, Wholes);
    return each_lane([&](Index l) { return from[places[l] + l]; }, std::make_integer_sequence<Index, size>{});
  }

  /// Adds lane l of `first` to to[offsets[l] + l], and that of `second` a `gap` later.
  static void add_to_two(S* to, Index gap, const Wide& offsets, const Wide& first, const Wide& second) {
    const Wholes places = __builtin_convertvector(offsets.numbers_, Wholes);
    for (Index l = 0; l < size; ++l) {
      to[places[l] + l] += first.numbers_[l];
      to[places[l] + l + gap] += second.numbers_[l];
    }
  }

  S least() const {
    if constexpr (Bytes > 16) {
      S lanes[size];
      store(lanes);
      using Half = Wide<S, Bytes / 2>;
      return minimum(Half::load(lanes), Half::load(lanes + size / 2)).least();
    } else {
      return smaller(smaller(numbers_[0], numbers_[1]), smaller(numbers_[size - 2], numbers_[size - 1]));
    }
  }
  S greatest() const { return -(Wide(0) - *this).least(); }

  friend Wide operator+(const Wide& a, const Wide& b) { return {a.numbers_ + b.numbers_, {}}; }
  friend Wide operator-(const Wide& a, const Wide& b) { return {a.numbers_ - b.numbers_, {}}; }
  friend Wide operator*(const Wide& a, const Wide& b) { return {a.numbers_ * b.numbers_, {}}; }
  friend Wide operator/(const Wide& a, const Wide& b) { return {a.numbers_ / b.numbers_, {}}; }
  friend Wide multiply_add(const Wide& a, const Wide& b, const Wide& c) {
    return {a.numbers_ * b.numbers_ + c.numbers_, {}};
  }

  /// a < b ? yes : no, so NaN gives `no`.
  friend Wide if_less(const Wide& a, const Wide& b, const Wide& yes, const Wide& no) {
#if defined(__x86_64__) && !defined(__clang__)
    if constexpr (Bytes == 64) return if_less_by_mask(a, b, yes, no);
#endif
    return {a.numbers_ < b.numbers_ ? yes.numbers_ : no.numbers_, {}};
  }
  /// a <= b ? yes : no, likewise.
  friend Wide if_at_most(const Wide& a, const Wide& b, const Wide& yes, const Wide& no) {
#if defined(__x86_64__) && !defined(__clang__)
    if constexpr (Bytes == 64) return if_at_most_by_mask(a, b, yes, no);
#endif
    return {a.numbers_ <= b.numbers_ ? yes.numbers_ : no.numbers_, {}};
  }
  friend Wide maximum(const Wide& a, const Wide& b) { return if_less(a, b, b, a); }
  friend Wide minimum(const Wide& a, const Wide& b) { return if_less(b, a, b, a); }

  /// Of numbers that are not negative.
  friend Wide round_down(const Wide& a) {
    return {__builtin_convertvector(__builtin_convertvector(a.numbers_, Wholes), Numbers), {}};
  }

  friend Wide square_root(const Wide& x) {
    return x.lane_by_lane([](S value) { return std::sqrt(value); });
  }

  /// exp(x) = 2^n 2^(x / ln 2 - n) up to largest_exponent, and exactly 0 below least_exponent.
  friend Wide exponential(const Wide& x) {
    if constexpr (single) {
      constexpr S log2e = std::numbers::log2e_v<S>;
      const Wholes exponent = __builtin_convertvector(x.numbers_ * log2e + 127.5F, Wholes) & 255;
      const Wide rest = multiply_add(x, log2e, {127 - __builtin_convertvector(exponent, Numbers), {}});
      return if_less(x, least_exponent<S>, 0, small_power_of_two(rest) * Wide(Numbers(exponent << 23), {}));
    } else {
      return x.lane_by_lane([](S value) { return value < least_exponent<S> ? 0 : std::exp(value); });
    }
  }

  /// ln(2^n m) = n ln 2 + ln m, with m from 3/4 to 3/2.
  friend Wide logarithm(const Wide& x) {
    if constexpr (single) {
      using Limits = std::numeric_limits<S>;
      constexpr Whole three_quarters = 0x3f400000;
      const Wide normal = if_less(x, (Limits::min)(), x * 0x1p24F, x);
      const Wholes bits = (Wholes(normal.numbers_) & 0x7fffffff) - three_quarters;
      const Wide n =
          Wide(__builtin_convertvector(bits >> 23, Numbers), {}) - if_less(x, (Limits::min)(), 24, 0);
      const Wide m(Numbers((bits & 0x7fffff) + three_quarters), {});
      const Wide finite = multiply_add(n, std::numbers::ln2_v<S>, small_log_of_one_plus(m - 1));
      const Wide at_most_zero = if_less(x, 0, Limits::quiet_NaN(), x - Limits::infinity());
      return if_less(0, x, if_less((Limits::max)(), x, x, finite), at_most_zero);
    } else {
      return x.lane_by_lane([](S value) { return std::log(value); });
    }
  }

  /// For x from 0 to 1.
  friend Wide log_of_one_plus(const Wide& x) {
    if constexpr (single) {
      return small_log_of_one_plus(x);
    } else {
      return x.lane_by_lane([](S value) { return std::log1p(value); });
    }
  }

 private:
  struct Raw {};
  Wide(const Numbers& numbers, Raw) : numbers_(numbers) {}

#if defined(__x86_64__) && !defined(__clang__)
  /// GCC settles a comparison's type before it inlines, and would compare these lanes one by one.
  [[gnu::target("avx512f")]] static Wide if_less_by_mask(const Wide& a, const Wide& b, const Wide& yes,
                                                         const Wide& no) {
    return {a.numbers_ < b.numbers_ ? yes.numbers_ : no.numbers_, {}};
  }
  [[gnu::target("avx512f")]] static Wide if_at_most_by_mask(const Wide& a, const Wide& b, const Wide& yes,
                                                            const Wide& no) {
    return {a.numbers_ <= b.numbers_ ? yes.numbers_ : no.numbers_, {}};
  }
#endif

  template <class Lane, Index... Ls>
  static Wide each_lane(const Lane& lane, std::integer_sequence<Index, Ls...>) {
    return {Numbers{lane(Ls)...}, {}};
  }

  template <class Function>
  Wide lane_by_lane(const Function& function) const {
    S lanes[size];
    store(lanes);
    for (S& lane : lanes) lane = function(lane);
    return load(lanes);
  }

  Numbers numbers_;
};

}  // namespace attnpos::detail::rules
ATTNPOS_END_INLINED
#endif
