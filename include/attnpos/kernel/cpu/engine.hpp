#pragma once

#include "attnpos/core/error.hpp"
#include "attnpos/kernel/call.hpp"
#include "attnpos/kernel/cpu/rule_sweep.hpp"

#ifndef ATTNPOS_KERNELS
#include "attnpos/kernel/cpu/attend.hpp"
#endif

namespace attnpos::detail {

/// The attention of one instruction set, as attnpos::kernels holds it.
template <class S>
struct AttentionKernels {
  int vector_bytes;
  kernel::Sizes (*attend)(const kernel::ProblemOn<Cpu<S>>&, const Arguments&);
  const TermCode<Cpu<S>>* codes[5];  // by TermKind
};

template <class S>
const AttentionKernels<S>& chosen_attention();
template <>
const AttentionKernels<float>& chosen_attention();
template <>
const AttentionKernels<double>& chosen_attention();

/// It calls attnpos::kernels, or else the code that this file's own flags give.
template <class S>
struct Engine<Cpu<S>> {
  static constexpr bool has_tiles = false;

#ifdef ATTNPOS_KERNELS
  static int vector_bytes() { return chosen_attention<S>().vector_bytes; }
  static kernel::Sizes run(const kernel::ProblemOn<Cpu<S>>& problem, const Arguments& given) {
    return chosen_attention<S>().attend(problem, given);
  }
  template <TermKind Kind>
  static const TermCode<Cpu<S>>* code() {
    return chosen_attention<S>().codes[static_cast<int>(Kind)];
  }
#else
  static int vector_bytes() { return cpu::own_vector_bytes; }
  static kernel::Sizes run(const kernel::ProblemOn<Cpu<S>>& problem, const Arguments& given) {
    return cpu::attend<S>(problem, given);
  }
  template <TermKind Kind>
  static const TermCode<Cpu<S>>* code() {
    return cpu::code_of<S, Kind>();
  }
#endif

  template <class Bound>
  static void sweep(const void* rule, const RuleCalls<S>& calls);
};

template <class S>
template <class Bound>
void Engine<Cpu<S>>::sweep(const void* rule, const RuleCalls<S>& calls) {
  cpu::sweep_rule<S, Bound>(rule, calls, vector_bytes());
}

}  // namespace attnpos::detail
