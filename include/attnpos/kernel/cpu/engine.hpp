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
  CheckedProblem<Cpu<S>> (*check)(const kernel::ProblemOn<Cpu<S>>&, bool readable);
  kernel::Sizes (*measure)(const CheckedProblem<Cpu<S>>&, kernel::Pass, const kernel::Context&);
  void (*attend)(const CheckedProblem<Cpu<S>>&, const Arguments&);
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
  static const AttentionKernels<S>& kernels() { return chosen_attention<S>(); }
  template <TermKind Kind>
  static const TermCode<Cpu<S>>* code() {
    return kernels().codes[static_cast<int>(Kind)];
  }
#else
  static AttentionKernels<S> kernels() {
    return {cpu::own_vector_bytes, check_problem<Cpu<S>>, cpu::measure<S>, cpu::attend<S>, {}};
  }
  template <TermKind Kind>
  static const TermCode<Cpu<S>>* code() {
    return cpu::code_of<S, Kind>();
  }
#endif

  static int vector_bytes() { return kernels().vector_bytes; }
  static CheckedProblem<Cpu<S>> check(const kernel::ProblemOn<Cpu<S>>& problem) {
    return kernels().check(problem, true);
  }
  static kernel::Sizes measure(const CheckedProblem<Cpu<S>>& checked, kernel::Pass pass,
                               const kernel::Context& context) {
    return kernels().measure(checked, pass, context);
  }
  static void run(const CheckedProblem<Cpu<S>>& checked, const Arguments& given) {
    kernels().attend(checked, given);
  }

  template <class Bound>
  static void sweep(const void* rule, const RuleCalls<S>& calls);
};

template <class S>
template <class Bound>
void Engine<Cpu<S>>::sweep(const void* rule, const RuleCalls<S>& calls) {
  cpu::sweep_rule<S, Bound>(rule, calls, vector_bytes());
}

}  // namespace attnpos::detail
