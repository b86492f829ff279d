#pragma once

#include <Eigen/Core>
#include <array>
#include <cmath>
#include <cstring>
#include <numbers>
#include <type_traits>
#include <utility>

#include "attnpos/backend/arguments.hpp"
#include "attnpos/backend/cpu/instruction_set.hpp"
#include "attnpos/backend/series.hpp"
#include "attnpos/core/error.hpp"

namespace attnpos {
namespace detail::cpu::inline ATTNPOS_ISA {

template <class S>
using Rows = BasicView<S, Cpu<S>>;
template <class S>
using ConstRows = BasicView<const S, Cpu<S>>;

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wignored-attributes"  // GCC says so of any SIMD type as a template argument
#ifndef __clang__  // GCC 12 warns about the undefined operands within its own AVX-512 intrinsics
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

enum class Width { one, half, full };

/// A SIMD register, half of one, or one number. The only user of Eigen's internal packet layer.
template <class S, Width W = Width::full>
class Vector {
  using Full = typename Eigen::internal::packet_traits<S>::type;
  using Half = typename Eigen::internal::unpacket_traits<Full>::half;
  using Packet = std::conditional_t<W == Width::one, S, std::conditional_t<W == Width::half, Half, Full>>;

 public:
  using Scalar = S;
  static constexpr Index size = Eigen::internal::unpacket_traits<Packet>::size;

  Vector() = default;
  Vector(S value) : packet_(Eigen::internal::pset1<Packet>(value)) {}

  static Vector load(const S* from) { return wrap(Eigen::internal::ploadu<Packet>(from)); }
  void store(S* to) const { Eigen::internal::pstoreu(to, packet_); }
  void add_to(S* to) const { (load(to) + *this).store(to); }

  std::array<S, size> lanes() const {
    std::array<S, size> values;
    store(values.data());
    return values;
  }

  /// Lane l gets from[rows[l] * Stride + l]; `rows` holds whole numbers.
  template <int Stride = 1>
  static Vector gather(const S* from, Vector rows) {
#ifdef EIGEN_VECTORIZE_AVX2
    if constexpr (std::is_same_v<S, float> && size >= 8) {
      const Packet at = multiply_add(rows, S{Stride}, wrap(Eigen::internal::plset<Packet>(0))).packet_;
      if constexpr (size == 8) return wrap(_mm256_i32gather_ps(from, _mm256_cvttps_epi32(at), sizeof(S)));
      if constexpr (size == 16) return wrap(_mm512_i32gather_ps(_mm512_cvttps_epi32(at), from, sizeof(S)));
    }
#endif
    auto values = rows.lanes();
    for (Index l = 0; l < size; ++l) values[l] = from[static_cast<Index>(values[l]) * Stride + l];
    return load(values.data());
  }

  /// The reverse of `gather`.
  template <int Stride>
  void scatter(S* to, Vector rows) const {
    const auto values = lanes();
    const Vector at = multiply_add(rows, S{Stride}, wrap(Eigen::internal::plset<Packet>(0)));
    std::array<int, size> places;
    if constexpr (std::is_same_v<S, float> && size > 1) {
      using Integers = typename Eigen::internal::unpacket_traits<Packet>::integer_packet;
      const Integers whole = Eigen::internal::pcast<Packet, Integers>(at.packet_);
      std::memcpy(places.data(), &whole, sizeof whole);
    } else {
      const auto numbers = at.lanes();
      for (Index l = 0; l < size; ++l) places[l] = static_cast<int>(numbers[l]);
    }
    for (Index l = 0; l < size; ++l) to[static_cast<unsigned>(places[l])] = values[l];
  }

  /// to[c][r] = from[r][c] over a square of `size`. The pragmas above reach only code that is inlined.
  [[gnu::flatten]] static void transpose(S* to, Index to_stride, const S* from, Index from_stride) {
    Eigen::internal::PacketBlock<Packet, size> square;
    for (Index r = 0; r < size; ++r) square.packet[r] = load(from + r * from_stride).packet_;
    Eigen::internal::ptranspose(square);
    for (Index r = 0; r < size; ++r) wrap(square.packet[r]).store(to + r * to_stride);
  }

  S sum() const { return Eigen::internal::predux(packet_); }
  S least() const { return Eigen::internal::predux_min(packet_); }
  S greatest() const { return Eigen::internal::predux_max(packet_); }

  friend Vector operator+(Vector a, Vector b) { return wrap(Eigen::internal::padd(a.packet_, b.packet_)); }
  friend Vector operator-(Vector a, Vector b) { return wrap(Eigen::internal::psub(a.packet_, b.packet_)); }
  friend Vector operator*(Vector a, Vector b) { return wrap(Eigen::internal::pmul(a.packet_, b.packet_)); }
  friend Vector operator/(Vector a, Vector b) { return wrap(Eigen::internal::pdiv(a.packet_, b.packet_)); }
  Vector& operator+=(Vector other) { return *this = *this + other; }
  friend Vector multiply_add(Vector a, Vector b, Vector c) {
    return wrap(Eigen::internal::pmadd(a.packet_, b.packet_, c.packet_));
  }
  friend Vector maximum(Vector a, Vector b) { return wrap(Eigen::internal::pmax(a.packet_, b.packet_)); }
  friend Vector minimum(Vector a, Vector b) { return wrap(Eigen::internal::pmin(a.packet_, b.packet_)); }
  friend Vector round_down(Vector a) { return wrap(Eigen::internal::pfloor(a.packet_)); }
  friend Vector square_root(Vector a) { return wrap(Eigen::internal::psqrt(a.packet_)); }

  /// a < b ? yes : no, so NaN gives `no`.
  friend Vector if_less(Vector a, Vector b, Vector yes, Vector no) {
    if constexpr (size == 1) {
      return a.packet_ < b.packet_ ? yes : no;
#ifdef EIGEN_VECTORIZE_AVX512
    } else if constexpr (size == 16) {  // Eigen would turn the mask into a vector and back
      return wrap(_mm512_mask_blend_ps(_mm512_cmp_ps_mask(a.packet_, b.packet_, _CMP_LT_OQ), no.packet_,
                                       yes.packet_));
#endif
    } else {
      return wrap(
          Eigen::internal::pselect(Eigen::internal::pcmp_lt(a.packet_, b.packet_), yes.packet_, no.packet_));
    }
  }

  /// For the functions that Eigen has no vector form of.
  template <class Function>
  Vector lane_by_lane(const Function& function) const {
    auto values = lanes();
    for (S& value : values) value = function(value);
    return load(values.data());
  }

  bool all_finite() const { return is_finite((*this * S{0}).sum()); }

  /// exp(x) up to exponent_limit, and exactly 0 below its negative.
  friend Vector flushed_exp(Vector x) { return if_less(x, -exponent_limit<S>, S{0}, moderate_exp(x)); }

  /// ln(1 + x) for x from 0 to 1.
  friend Vector log_of_one_plus(Vector x) {
    if constexpr (std::is_same_v<S, float>) {
      return small_log_of_one_plus(x);
    } else {
      return x.lane_by_lane([](S value) { return std::log1p(value); });
    }
  }

  friend Vector logistic(Vector x) {
    return if_less(x, -exponent_limit<S>, S{0}, Vector(1) / (Vector(1) + flushed_exp(S{0} - x)));
  }

 private:
  /// exp(x) within +-exponent_limit, and anything outside. For floats it is half the work of Eigen's,
  /// which also serves the extremes: 2^n 2^r with r = x / ln 2 - n.
  static Vector moderate_exp(Vector x) {
    namespace packets = Eigen::internal;
    if constexpr (std::is_same_v<S, float> && size > 1) {
      using Integers = typename packets::unpacket_traits<Packet>::integer_packet;
      const Vector n = round_down(multiply_add(x, std::numbers::log2e_v<S>, 0.5F));
      const Vector r = multiply_add(x, std::numbers::log2e_v<S>, S{0} - n);

      const Integers bits = packets::pcast<Packet, Integers>(multiply_add(n, 0x1p23F, 127 * 0x1p23F).packet_);
      return small_power_of_two(r) * wrap(packets::preinterpret<Packet>(bits));
    } else {
      return wrap(packets::pexp(x.packet_));
    }
  }

  static Vector wrap(Packet packet) {
    Vector vector;
    vector.packet_ = packet;
    return vector;
  }

  Packet packet_;
};

#pragma GCC diagnostic pop

inline void prefetch(const char* address) { Eigen::internal::prefetch(address); }

/// Calls `body(V{}, c)` over columns 0..count: V is a full vector while one fits, then a single number.
/// Vectors of 16 would leave up to 15 of those, so half a vector comes between.
template <class S, class Body>
[[gnu::always_inline]] inline void sweep(Index count, const Body& body) {
  Index c = 0;
  for (; c + Vector<S>::size <= count; c += Vector<S>::size) body(Vector<S>(0), c);
  if constexpr (Vector<S>::size == 16) {
    if (c + 8 <= count) body(Vector<S, Width::half>(0), std::exchange(c, c + 8));
  }
  for (; c < count; ++c) body(Vector<S, Width::one>(0), c);
}

/// The sum of `body(V{}, c)` over a sweep.
template <class S, class Body>
[[gnu::always_inline]] inline S sweep_sum(Index count, const Body& body) {
  Vector<S> wide(0);
  Index c = 0;
  for (; c + Vector<S>::size <= count; c += Vector<S>::size) wide += body(Vector<S>(0), c);
  S total = wide.sum();
  for (; c < count; ++c) total += body(Vector<S, Width::one>(0), c).sum();
  return total;
}

}  // namespace detail::cpu::inline ATTNPOS_ISA
}  // namespace attnpos
