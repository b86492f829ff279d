#pragma once

#include "attnpos/kernel/cpu/float_functions.hpp"
#include "attnpos/kernel/cpu/widest.hpp"
#include "attnpos/kernel/rules/bounds.hpp"
#include "attnpos/kernel/rules/row_sweep.hpp"
#include "attnpos/kernel/rules/sweep.hpp"

#ifndef __CUDACC__
#include "attnpos/kernel/cpu/whole_vector.hpp"
#endif

namespace attnpos::detail::cpu::inline ATTNPOS_CPU_NAMESPACE {

/// A strip has room for the widest vectors.
template <class S, class Bound, Sweep Pass>
[[gnu::noinline]] void sweep_once(const void* rule, const RuleCalls<S>& calls, int vector_bytes) {
  on_widest_vectors(vector_bytes, [&]([[maybe_unused]] auto bytes) {
#ifdef __CUDACC__
    using V = OneLane<S>;  // a rule is device code too, where nvcc allows no SIMD type
#else
    using V = Vector<S, decltype(bytes)::value>;
#endif
    if constexpr (Pass == Sweep::rows) {
      rules::sweep_rows<V>(*static_cast<const Bound*>(rule), *calls.rows);
    } else {
      rules::sweep_lanes<V, Bound, Pass>(*static_cast<const Bound*>(rule), *calls.each, {0, calls.lanes});
    }
  });
}

/// All of a rule that is compiled for the CPU.
template <class S, class Bound>
void sweep_rule(const void* rule, const RuleCalls<S>& calls, int vector_bytes) {
  if constexpr (Bound::has_step || Bound::template count < InputKind::query_curve >> 0) {
    if (calls.sweep == Sweep::sums) sweep_once<S, Bound, Sweep::sums>(rule, calls, vector_bytes);
  }
  if (calls.sweep == Sweep::scores) sweep_once<S, Bound, Sweep::scores>(rule, calls, vector_bytes);
  if (calls.sweep == Sweep::gradients) sweep_once<S, Bound, Sweep::gradients>(rule, calls, vector_bytes);
  if (calls.sweep == Sweep::rows) sweep_once<S, Bound, Sweep::rows>(rule, calls, vector_bytes);
  if (calls.sweep == Sweep::bounds) rules::find_bounds(*static_cast<const Bound*>(rule), *calls.bounds);
}

}  // namespace attnpos::detail::cpu::inline ATTNPOS_CPU_NAMESPACE
