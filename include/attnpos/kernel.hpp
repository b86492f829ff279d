#pragma once

#include "attnpos/kernel/cpu/engine.hpp"
#include "attnpos/kernel/encodings/distance_functions.hpp"
#include "attnpos/kernel/encodings/grid.hpp"
#include "attnpos/kernel/encodings/pair_rules.hpp"
#include "attnpos/kernel/encodings/sum_rules.hpp"
#include "attnpos/kernel/plan.hpp"
#include "attnpos/kernel/score_rule.hpp"

// Fused attention on the host's own memory, with no state: see docs/kernel.md. For Cuda, include
// <attnpos/kernel/cuda.hpp> too.
namespace attnpos::kernel {

/// Checks the problem, and gives the room that it needs in `context`, for the passes up to `last`.
template <class Backend>
Sizes plan(const ProblemOn<Backend>& problem, const Context& context = {}, Pass last = Pass::backward) {
  return detail::Plan<Backend>(problem).sizes(context, last);
}

/// `output` is [batch, heads, queries, size], of the values' type and size. `saved` may be empty if no
/// backward pass follows.
template <class Backend>
void forward(const ProblemOn<Backend>& problem, const MutableView& output, Bytes saved,
             const Context& context) {
  detail::Plan<Backend>(problem).forward(output, saved, context);
}

/// Adds to the gradients, or overwrites them. `output` and `saved` are as `forward` left them, and stay so.
template <class Backend>
void backward(const ProblemOn<Backend>& problem, const View& output, const View& output_gradient,
              std::span<const std::byte> saved, const Gradients& gradients, const Context& context) {
  detail::Plan<Backend>(problem).backward(output, output_gradient, saved, gradients, context);
}

}  // namespace attnpos::kernel
