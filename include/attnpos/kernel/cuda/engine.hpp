#pragma once

#include "attnpos/kernel/call.hpp"

namespace attnpos {

template <class Scalar = float>
struct Cuda;

namespace detail {

/// Only declared here, for files that nvcc does not compile. kernel/cuda.hpp has the rest.
template <class S>
struct Engine<Cuda<S>> {
  static constexpr bool has_tiles = std::is_same_v<S, float>;

  static CheckedProblem<Cuda<S>> check(const kernel::ProblemOn<Cuda<S>>& problem);
  static kernel::Sizes measure(const CheckedProblem<Cuda<S>>& checked, kernel::Pass pass,
                               const kernel::Context& context);
  static void run(const CheckedProblem<Cuda<S>>& checked, const Arguments& given);
  template <TermKind>
  static const TermCode<Cuda<S>>* code() {
    return nullptr;
  }
  template <class Bound>
  static void sweep(const void* rule, const RuleCalls<S>& calls);

  /// Each starts a kernel, or says why it cannot.
  template <class... Bounds>
  static const char* tiles(const void* rule, const gpu::TileLaunch& asked);
  static const char* curve_tiles(bool backward, const gpu::TileLaunch& asked);
};

}  // namespace detail
}  // namespace attnpos
