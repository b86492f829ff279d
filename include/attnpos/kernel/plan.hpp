#pragma once

#include "attnpos/kernel/call.hpp"

namespace attnpos::detail {

/// A problem that is checked once, and then gives its sizes and runs either pass. The lists that the problem
/// points to must stay as they are.
template <class Backend>
class Plan {
  using Pass = kernel::Pass;

 public:
  explicit Plan(const kernel::ProblemOn<Backend>& problem) : checked_(Engine<Backend>::check(problem)) {}

  /// For one pass alone.
  kernel::Sizes sizes_of(Pass pass, kernel::Context context) const {
    context.scratch = {};
    return Engine<Backend>::measure(checked_, pass, context);
  }

  /// For the passes up to `last`.
  kernel::Sizes sizes(const kernel::Context& context, Pass last) const {
    kernel::Sizes both = sizes_of(Pass::forward, context);
    if (last == Pass::backward) both.scratch = larger(both.scratch, sizes_of(last, context).scratch);
    return both;
  }

  void forward(const kernel::MutableView& output, kernel::Bytes saved, const kernel::Context& context) const {
    Engine<Backend>::run(checked_, {Pass::forward, context, output, {}, saved});
  }

  void backward(const kernel::View& output, const kernel::View& output_gradient,
                std::span<const std::byte> saved, const kernel::Gradients& gradients,
                const kernel::Context& context) const {
    Engine<Backend>::run(checked_, {Pass::backward, context, output, output_gradient, saved, &gradients});
  }

 private:
  CheckedProblem<Backend> checked_;
};

}  // namespace attnpos::detail
