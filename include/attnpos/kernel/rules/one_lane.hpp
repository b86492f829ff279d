#pragma once

#include <cmath>
#include <type_traits>

#include "attnpos/kernel/rules/call.hpp"
#include "attnpos/kernel/rules/inlining.hpp"

ATTNPOS_BEGIN_INLINED
namespace attnpos::detail {

/// With `quick`, some functions are a device's approximations: see cuda/tiles/quick_lane.hpp.
enum class Precision { full, quick };

/// One number with the interface of cpu::Vector: for a GPU's thread, and for the end of a row.
template <class S, Precision P = Precision::full>
struct OneLane {
  using Scalar = S;
  static constexpr Index size = 1;
  S value;

  OneLane() = default;
  ATTNPOS_HOST_DEVICE OneLane(S given) : value(given) {}

  ATTNPOS_HOST_DEVICE static OneLane load(const S* from) { return *from; }
  ATTNPOS_HOST_DEVICE static OneLane lane_numbers() { return S{0}; }
  ATTNPOS_HOST_DEVICE void store(S* to) const { *to = value; }
  ATTNPOS_HOST_DEVICE void add_to(S* to) const { *to += value; }
  ATTNPOS_HOST_DEVICE static OneLane gather(const S* from, OneLane rows, Index stride, Index /*lane_step*/) {
    return from[static_cast<Index>(rows.value) * stride];
  }
  template <bool Add>
  ATTNPOS_HOST_DEVICE void scatter(S* to, OneLane rows, Index stride) const {
    S& own = to[static_cast<Index>(rows.value) * stride];
    own = Add ? own + value : value;
  }
  ATTNPOS_HOST_DEVICE S first() const { return value; }
  ATTNPOS_HOST_DEVICE S sum() const { return value; }
  ATTNPOS_HOST_DEVICE S least() const { return value; }
  ATTNPOS_HOST_DEVICE S greatest() const { return value; }
  template <class Function>
  ATTNPOS_HOST_DEVICE OneLane lane_by_lane(const Function& function) const {
    return function(value);
  }
  template <class Function>
  ATTNPOS_HOST_DEVICE OneLane lane_by_lane(const Function& function, OneLane second) const {
    return function(value, second.value);
  }

  ATTNPOS_HOST_DEVICE OneLane& operator+=(OneLane other) { return *this = *this + other; }
  ATTNPOS_HOST_DEVICE friend OneLane operator+(OneLane a, OneLane b) { return a.value + b.value; }
  ATTNPOS_HOST_DEVICE friend OneLane operator-(OneLane a, OneLane b) { return a.value - b.value; }
  ATTNPOS_HOST_DEVICE friend OneLane operator-(OneLane a) { return -a.value; }
  ATTNPOS_HOST_DEVICE friend OneLane operator*(OneLane a, OneLane b) { return a.value * b.value; }
  ATTNPOS_HOST_DEVICE friend OneLane operator/(OneLane a, OneLane b) { return a.value / b.value; }
  ATTNPOS_HOST_DEVICE friend OneLane multiply_add(OneLane a, OneLane b, OneLane c) {
    return a.value * b.value + c.value;
  }

  ATTNPOS_HOST_DEVICE friend OneLane if_less(OneLane a, OneLane b, OneLane yes, OneLane no) {
    return a.value < b.value ? +yes.value : +no.value;
  }
  ATTNPOS_HOST_DEVICE friend OneLane if_at_most(OneLane a, OneLane b, OneLane yes, OneLane no) {
    return a.value <= b.value ? +yes.value : +no.value;
  }
  ATTNPOS_HOST_DEVICE friend OneLane if_equal(OneLane a, OneLane b, OneLane yes, OneLane no) {
    return a.value == b.value ? +yes.value : +no.value;
  }
  ATTNPOS_HOST_DEVICE friend bool any_nonzero(OneLane a) { return a.value != 0; }

  ATTNPOS_HOST_DEVICE friend OneLane magnitude(OneLane a) { return std::fabs(a.value); }
  ATTNPOS_HOST_DEVICE friend OneLane whole_part(OneLane a) { return std::floor(a.value); }
  ATTNPOS_HOST_DEVICE friend OneLane moderate_exp(OneLane x) { return std::exp(x.value); }
};

template <class S, Precision P>
ATTNPOS_HOST_DEVICE OneLane<S, P> maximum(OneLane<S, P> a, OneLane<S, P> b) {
  return larger(a.value, b.value);
}
template <class S, Precision P>
ATTNPOS_HOST_DEVICE OneLane<S, P> minimum(OneLane<S, P> a, OneLane<S, P> b) {
  return smaller(a.value, b.value);
}

}  // namespace attnpos::detail
ATTNPOS_END_INLINED
