#pragma once

#include "attnpos/kernel/cpu/engine.hpp"
#include "attnpos/kernel/score_rule.hpp"

// Fused attention on the host's own memory, with no state: see docs/kernel.md. For Cuda, include
// <attnpos/kernel/cuda.hpp> too.
namespace attnpos::kernel {

/// Checks the problem, and gives the room that it needs in `context`, for the passes up to `last`.
template <class Backend>
Sizes plan(const ProblemOn<Backend>& problem, Context context = {}, Pass last = Pass::backward) {
  context.scratch = {};
  Sizes sizes = detail::Engine<Backend>::run(problem, {Pass::forward, true, context});
  if (last == Pass::backward)
    sizes.scratch =
        detail::larger(sizes.scratch, detail::Engine<Backend>::run(problem, {last, true, context}).scratch);
  return sizes;
}

/// `output` is [batch, heads, queries, size], of the values' type and size. `saved` may be empty if no
/// backward pass follows.
template <class Backend>
void forward(const ProblemOn<Backend>& problem, const MutableView& output, Bytes saved,
             const Context& context) {
  const Sizes needed =
      detail::Engine<Backend>::run(problem, {Pass::forward, false, context, output, {}, saved});
  require(needed.scratch <= context.scratch.size(), "forward: the scratch needs ", needed.scratch,
          " bytes, got ", context.scratch.size());
}

/// Adds to the gradients. `output` and `saved` are as `forward` left them, and stay so.
template <class Backend>
void backward(const ProblemOn<Backend>& problem, const View& output, const View& output_gradient,
              std::span<const std::byte> saved, const Gradients& gradients, const Context& context) {
  const Sizes needed = detail::Engine<Backend>::run(
      problem, {Pass::backward, false, context, output, output_gradient, saved, &gradients});
  require(needed.scratch <= context.scratch.size(), "backward: the scratch needs ", needed.scratch,
          " bytes, got ", context.scratch.size());
}

}  // namespace attnpos::kernel
