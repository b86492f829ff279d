#pragma once

#include "attnpos/backend/cpu/declaration.hpp"
#include "attnpos/backend/cpu/vector.hpp"
#include "attnpos/backend/rules/one_lane.hpp"
#include "attnpos/backend/rules/sweep.hpp"

namespace attnpos::inline ATTNPOS_CPU_NAMESPACE {

/// On the vectors of the file that it is compiled in. A strip has room for the widest.
template <class S>
template <class Bound>
[[gnu::flatten]] void Cpu<S>::sweep(const void* rule, detail::Sweep direction,
                                    const detail::RuleCalls<S>& calls) {
#ifdef __CUDACC__
  using V = detail::OneLane<S>;  // a rule is device code too, where nvcc allows no SIMD type
#else
  using V = detail::cpu::Vector<S>;
#endif
  for (Index n = 0; n < calls.count; ++n) {
    for (Index lane = 0; lane < calls.lanes; lane += V::size)
      detail::rules::Sweeper<V, Bound>(static_cast<const Bound*>(rule)->rule, calls.each[n], lane)
          .run(direction);
  }
}

}  // namespace attnpos::inline ATTNPOS_CPU_NAMESPACE
