#pragma once

#include <cmath>

#include "attnpos/backend/arguments.hpp"

namespace attnpos::detail {

/// `quick` takes a device's own exponential and division, which lose a few bits.
enum class Precision { full, quick };

/// One number with the interface of rules::Wide: what a rule runs on in a GPU's thread.
template <class S, Precision P = Precision::full>
struct OneLane {
  using Scalar = S;
  static constexpr Index size = 1;
  S value;

  OneLane() = default;
  ATTNPOS_HOST_DEVICE OneLane(S given) : value(given) {}

  ATTNPOS_HOST_DEVICE static OneLane load(const S* from) { return *from; }
  ATTNPOS_HOST_DEVICE void store(S* to) const { *to = value; }
  ATTNPOS_HOST_DEVICE void add_to(S* to) const { *to += value; }
  ATTNPOS_HOST_DEVICE static OneLane gather(const S* from, OneLane offsets) {
    return from[static_cast<Index>(offsets.value)];
  }
  ATTNPOS_HOST_DEVICE static void add_to_two(S* to, Index gap, OneLane offsets, OneLane first,
                                             OneLane second) {
    first.add_to(to + static_cast<Index>(offsets.value));
    second.add_to(to + static_cast<Index>(offsets.value) + gap);
  }
  ATTNPOS_HOST_DEVICE S least() const { return value; }
  ATTNPOS_HOST_DEVICE S greatest() const { return value; }

  ATTNPOS_HOST_DEVICE friend OneLane operator+(OneLane a, OneLane b) { return a.value + b.value; }
  ATTNPOS_HOST_DEVICE friend OneLane operator-(OneLane a, OneLane b) { return a.value - b.value; }
  ATTNPOS_HOST_DEVICE friend OneLane operator*(OneLane a, OneLane b) { return a.value * b.value; }
  ATTNPOS_HOST_DEVICE friend OneLane operator/(OneLane a, OneLane b) {
#ifdef __CUDA_ARCH__
    if constexpr (P == Precision::quick) return __fdividef(a.value, b.value);
#endif
    return a.value / b.value;
  }
  ATTNPOS_HOST_DEVICE friend OneLane maximum(OneLane a, OneLane b) { return larger(a.value, b.value); }
  ATTNPOS_HOST_DEVICE friend OneLane minimum(OneLane a, OneLane b) { return smaller(a.value, b.value); }
  ATTNPOS_HOST_DEVICE friend OneLane round_down(OneLane a) { return std::floor(a.value); }
  ATTNPOS_HOST_DEVICE friend OneLane square_root(OneLane a) { return std::sqrt(a.value); }
  ATTNPOS_HOST_DEVICE friend OneLane if_less(OneLane a, OneLane b, OneLane yes, OneLane no) {
    return a.value < b.value ? yes : no;
  }
  ATTNPOS_HOST_DEVICE friend OneLane if_at_most(OneLane a, OneLane b, OneLane yes, OneLane no) {
    return a.value <= b.value ? yes : no;
  }
  ATTNPOS_HOST_DEVICE friend OneLane exponential(OneLane x) {
#ifdef __CUDA_ARCH__
    if constexpr (P == Precision::quick) return __expf(x.value);
#endif
    return x.value < least_exponent<S> ? S{0} : std::exp(x.value);
  }
  ATTNPOS_HOST_DEVICE friend OneLane flushed_exp(OneLane x) {
    return x.value < -exponent_limit<S> ? OneLane(0) : exponential(x);
  }
  ATTNPOS_HOST_DEVICE friend OneLane logarithm(OneLane x) { return std::log(x.value); }
  ATTNPOS_HOST_DEVICE friend OneLane log_of_one_plus(OneLane x) { return std::log1p(x.value); }
};

}  // namespace attnpos::detail
