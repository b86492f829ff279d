#pragma once

#include "attnpos/kernel/checks.hpp"

// Checks what one pass is given besides its problem.
namespace attnpos::detail {

template <class Backend>
void bind_gradients(kernel::Term<Backend>& term, const std::vector<kernel::MutableView>& gradients) {
  term.steps = term.sums = {};  // only the forward pass reveals them
  std::size_t views = 0;
  const auto bind = [&](Operand& x) {
    if (views++ < gradients.size()) x.gradient = gradients[views - 1];
  };
  for (kernel::Input& input : term.inputs) {
    bind(input.first);
    if (has_second(input.kind)) bind(input.second);
  }
  require(gradients.empty() || gradients.size() == views, "backward: a term was given ", views,
          " views, but has ", gradients.size(), " gradients");
}

template <class Backend>
void bind_gradients(Call<Backend>& call, const kernel::Gradients& of) {
  kernel::ProblemOn<Backend>& problem = call.problem;
  require(of.terms.empty() || of.terms.size() == problem.terms.size(), "backward: there are ",
          problem.terms.size(), " terms, but gradients for ", of.terms.size());
  problem.weights = problem.lse = {};
  if (of.of_lse) check_lse("the gradient of lse", of.of_lse, call, false);
  problem.queries.gradient = of.queries;
  problem.keys.gradient = of.keys;
  problem.values.gradient = of.values;
  if (problem.sink) problem.sink.gradient = of.sink;
  if (problem.leftover) problem.leftover.gradient = of.leftover;
  if (!problem.walk.inputs.empty()) bind_gradients(problem.walk, of.walk);
  const std::vector<kernel::MutableView> none;
  for (std::size_t n = 0; n < problem.terms.size(); ++n)
    bind_gradients(problem.terms[n], of.terms.empty() ? none : of.terms[n]);
  for (const OperandUse& use : call.uses) {
    Operand& x = *use.operand;
    if (!x.gradient) continue;
    require(!use.wholes, "backward: a table of whole numbers has no gradient, so give an absent view for it");
    normalise(x.gradient, use.per);
    check_like(use.name, ": the gradient", x.gradient, x.shape, x.type);
  }
}

/// Gives each operand its gradient, and refuses results that do not fit the problem.
template <class Backend>
void bind_arguments(Call<Backend>& call) {
  const Arguments& given = call.given;
  if (call.backward()) bind_gradients(call, *given.gradients);
  check_like("the output", "", given.output, call.output.shape, call.output.type);
  if (call.backward())
    check_like("the output's gradient", "", given.output_gradient, call.output.shape, call.output.type,
               false);
  require(reinterpret_cast<std::uintptr_t>(given.saved.data()) % 16 == 0,
          "attention: `saved` must be aligned to 16 bytes, got ",
          static_cast<const void*>(given.saved.data()));
  check_apart(call);
}

/// Once a call is laid out. A forward pass may save nothing.
template <class Backend>
void check_room(const Call<Backend>& call) {
  const std::size_t saved = call.given.saved.size(), scratch = call.given.context.scratch.size();
  require(saved >= call.sizes.saved || (saved == 0 && !call.backward()), "attention: `saved` needs ",
          call.sizes.saved, " bytes, got ", saved);
  require(call.sizes.scratch <= scratch, call.backward() ? "backward" : "forward", ": the scratch needs ",
          call.sizes.scratch, " bytes, got ", scratch);
}

}  // namespace attnpos::detail
