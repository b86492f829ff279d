#pragma once

#include <cmath>
#include <type_traits>

#include "attnpos/kernel/rules/call.hpp"
#include "attnpos/kernel/rules/inlining.hpp"

ATTNPOS_BEGIN_INLINED
namespace attnpos::detail {

/// On any lanes: those of a cpu::Vector, or one.
template <class V, class S = typename V::Scalar>
ATTNPOS_HOST_DEVICE V hyperbolic_tangent(const V& x) {
  const V tail = exponential(minimum(x + x, V(0) - (x + x)));
  const V size = (V(1) - tail) / (V(1) + tail);
  // Near 0 that difference loses digits, which a large factor around it would show.
  const V square = x * x;
  const V series =
      x * (V(1) + square * (V(S(-1.0 / 3)) + square * (V(S(2.0 / 15)) + square * V(S(-17.0 / 315)))));
  return if_less(square, V(sizeof(S) == 4 ? S(0.04) : S(1e-4)), series, if_less(x, V(0), V(0) - size, size));
}

/// With `quick`, a device takes its own functions, which lose a few bits.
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
  OneLane lane_by_lane(const Function& function) const {
    return function(value);
  }

  // clang-format off
  ATTNPOS_HOST_DEVICE OneLane& operator+=(OneLane other) { return *this = *this + other; }
  ATTNPOS_HOST_DEVICE friend OneLane operator+(OneLane a, OneLane b) { return a.value + b.value; }
  ATTNPOS_HOST_DEVICE friend OneLane operator-(OneLane a, OneLane b) { return a.value - b.value; }
  ATTNPOS_HOST_DEVICE friend OneLane operator-(OneLane a) { return -a.value; }
  ATTNPOS_HOST_DEVICE friend OneLane operator*(OneLane a, OneLane b) { return a.value * b.value; }
  ATTNPOS_HOST_DEVICE friend OneLane multiply_add(OneLane a, OneLane b, OneLane c) { return a.value * b.value + c.value; }
  
  ATTNPOS_HOST_DEVICE friend OneLane magnitude(OneLane a) { return std::fabs(a.value); }
  ATTNPOS_HOST_DEVICE friend OneLane if_less(OneLane a, OneLane b, OneLane yes, OneLane no) { return a.value < b.value ? +yes.value : +no.value; }
  ATTNPOS_HOST_DEVICE friend OneLane if_at_most(OneLane a, OneLane b, OneLane yes, OneLane no) { return a.value <= b.value ? +yes.value : +no.value; }
  ATTNPOS_HOST_DEVICE friend bool any_nonzero(OneLane a) { return a.value != 0; }
  ATTNPOS_HOST_DEVICE friend OneLane whole_part(OneLane a) { return std::floor(a.value); }
  ATTNPOS_HOST_DEVICE friend OneLane round_down(OneLane a) { return std::floor(a.value); }
  ATTNPOS_HOST_DEVICE friend OneLane square_root(OneLane a) { return std::sqrt(a.value); }
  ATTNPOS_HOST_DEVICE friend OneLane sine(OneLane a) { return std::sin(a.value); }
  ATTNPOS_HOST_DEVICE friend OneLane cosine(OneLane a) { return std::cos(a.value); }
  ATTNPOS_HOST_DEVICE friend OneLane moderate_exp(OneLane x) { return std::exp(x.value); }
};

template <class S, Precision P> ATTNPOS_HOST_DEVICE OneLane<S, P> operator/(OneLane<S, P> a, std::type_identity_t<OneLane<S, P>> b) { return a.value / b.value; }
template <class S, Precision P> ATTNPOS_HOST_DEVICE OneLane<S, P> maximum(OneLane<S, P> a, OneLane<S, P> b) { return larger(a.value, b.value); }
template <class S, Precision P> ATTNPOS_HOST_DEVICE OneLane<S, P> minimum(OneLane<S, P> a, OneLane<S, P> b) { return smaller(a.value, b.value); }
template <class S, Precision P> ATTNPOS_HOST_DEVICE OneLane<S, P> exponential(OneLane<S, P> x) { return x.value < least_exponent<S> ? S{0} : std::exp(x.value); }
template <class S, Precision P> ATTNPOS_HOST_DEVICE OneLane<S, P> logarithm(OneLane<S, P> x) { return std::log(x.value); }
template <class S, Precision P> ATTNPOS_HOST_DEVICE OneLane<S, P> log_of_one_plus(OneLane<S, P> x) { return std::log1p(x.value); }
// clang-format on

using QuickLane = OneLane<float, Precision::quick>;

// clang-format off
#ifdef __CUDA_ARCH__
#define ATTNPOS_APPROXIMATE(name, instruction) __device__ inline float name(float x) { asm(instruction " %0, %0;" : "+f"(x)); return x; }
ATTNPOS_APPROXIMATE(quick_exp2, "ex2.approx.ftz.f32")
ATTNPOS_APPROXIMATE(quick_log2, "lg2.approx.ftz.f32")
ATTNPOS_APPROXIMATE(quick_inverse, "rcp.approx.ftz.f32")
ATTNPOS_APPROXIMATE(quick_tanh, "tanh.approx.f32")
#undef ATTNPOS_APPROXIMATE
__device__ inline QuickLane maximum(QuickLane a, QuickLane b) { asm("max.NaN.f32 %0, %0, %1;" : "+f"(a.value) : "f"(b.value)); return a; }
__device__ inline QuickLane minimum(QuickLane a, QuickLane b) { asm("min.NaN.f32 %0, %0, %1;" : "+f"(a.value) : "f"(b.value)); return a; }
#else
ATTNPOS_HOST_DEVICE inline float quick_exp2(float x) { return x < -126 ? 0 : std::exp2(x); }
ATTNPOS_HOST_DEVICE inline float quick_log2(float x) { return std::log2(x); }
ATTNPOS_HOST_DEVICE inline float quick_inverse(float x) { return 1 / x; }
ATTNPOS_HOST_DEVICE inline float quick_tanh(float x) { return std::tanh(x); }
#endif

inline constexpr float log2_of_e = 1.44269504F, log_of_2 = 0.693147181F;

ATTNPOS_HOST_DEVICE inline QuickLane operator/(QuickLane a, QuickLane b) { return a.value * quick_inverse(b.value); }
ATTNPOS_HOST_DEVICE inline QuickLane exponential(QuickLane x) { return quick_exp2(x.value * log2_of_e); }
ATTNPOS_HOST_DEVICE inline QuickLane logarithm(QuickLane x) { return quick_log2(x.value) * log_of_2; }
/// 1 + x would round a small x away, and a rule may take the logarithm of the result.
ATTNPOS_HOST_DEVICE inline QuickLane log_of_one_plus(QuickLane x) { return x.value < 0x1p-9F ? x : logarithm(x + 1); }
ATTNPOS_HOST_DEVICE inline QuickLane hyperbolic_tangent(QuickLane x) { return quick_tanh(x.value); }
// clang-format on

}  // namespace attnpos::detail
ATTNPOS_END_INLINED
