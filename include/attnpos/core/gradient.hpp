#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "attnpos/core/tensor.hpp"

// What an operation needs to take part in a tape.
namespace attnpos::detail {

/// A tensor with `values` that is on the inputs' tape, and tracked if any of them is.
template <class Backend>
Tensor<Backend> derive(const std::vector<Tensor<Backend>>& inputs, Values<Backend> values) {
  TensorState<Backend> state{std::move(values), {}, {}};
  for (const auto& input : inputs) {
    const auto& recording = detail_state(input).recording;
    if (input.tracked()) {
      require(!state.gradient || state.recording == recording, "an operation was given tensors of two tapes");
      if (!state.gradient) state.gradient = std::make_shared<Values<Backend>>();
      state.recording = recording;
      state.first_step =
          smaller(smaller(state.first_step, recording->next_step()), detail_state(input).first_step);
    } else if (!state.recording) {
      state.recording = recording;
    }
  }
  for (const auto& input : inputs) {
    const auto& revision = detail_state(input).revision;
    if (revision && state.gradient && state.recording->open)
      state.recording->reads.push_back({revision, revision->count, state.recording->next_step()});
  }
  return Tensor<Backend>(std::move(state));
}

/// Like `derive`, with values that the operation has yet to write.
template <class Backend>
Tensor<Backend> result(const std::vector<Tensor<Backend>>& inputs, Shape shape) {
  TensorState<Backend> state = detail_state(derive(inputs, {}));
  const auto workspace = state.recording ? state.recording->workspace : Workspace<Backend>{};
  state.values = workspace.allocate(shape.rows, shape.cols);
  return Tensor<Backend>(std::move(state));
}

/// Runs `step(gradient of output)` in the backward pass, if a gradient reaches `output`.
template <class Backend, class Step>
void on_backward(const Tensor<Backend>& output, Step step) {
  const auto& state = detail_state(output);
  // With no tape left to run or clear it, the step would keep its own recording alive.
  if (!output.tracked() || !state.recording->open) return;
  state.recording->backward_steps.emplace_back([gradient = state.gradient, step = std::move(step)] {
    if (*gradient) step(std::exchange(*gradient, {}));
  });
}

/// `x` as a mere receiver of gradients, so that a backward step does not keep its values alive.
template <class Backend>
Tensor<Backend> without_values(const Tensor<Backend>& x) {
  TensorState<Backend> state = detail_state(x);
  state.values.memory.reset();
  return Tensor<Backend>(std::move(state));
}

/// A buffer of `gradient`'s shape for an element-wise result: its own, still in cache, if nobody shares it.
template <class Backend>
Values<Backend> reuse(const Values<Backend>& gradient, const Workspace<Backend>& workspace) {
  return gradient.memory.use_count() == 1 ? gradient : workspace.allocate(gradient.rows, gradient.cols);
}

/// The gradient of a tracked tensor, ready to be added to in place.
template <class Backend>
View<Backend> gradient_sum(const Tensor<Backend>& x) {
  Values<Backend>& gradient = *detail_state(x).gradient;
  if (!gradient) {
    gradient = workspace_of(x).zeros(x.rows(), x.cols());
  } else if (gradient.memory.use_count() > 1) {
    const auto shared = std::exchange(gradient, workspace_of(x).allocate(x.rows(), x.cols()));
    Backend::copy(gradient.view(), shared.view());
  }
  return gradient.view();
}

/// The next value of a gradient: its maker sets out = earlier + its share. `earlier` is absent for the first.
template <class Backend>
struct GradientUpdate {
  View<Backend> out;
  Values<Backend> earlier;
};

/// Both are absent unless `x` is tracked.
template <class Backend>
GradientUpdate<Backend> extend_gradient(const Tensor<Backend>& x) {
  if (!x.tracked()) return {};
  Values<Backend>& gradient = *detail_state(x).gradient;
  const bool in_place = gradient.memory.use_count() == 1;
  Values<Backend> earlier = gradient;
  if (!in_place) gradient = workspace_of(x).allocate(x.rows(), x.cols());
  return {gradient.view(), std::move(earlier)};
}

/// The first contribution is shared rather than copied.
template <class Backend>
void add_gradient(const Tensor<Backend>& x, const Values<Backend>& contribution) {
  if (!x.tracked()) return;
  Values<Backend>& gradient = *detail_state(x).gradient;
  if (!gradient) {
    gradient = contribution;
    return;
  }
  const auto update = extend_gradient(x);
  Backend::add(update.out, update.earlier.view(), contribution.view());
}

/// `compute()`, with nothing of it kept for the backward pass: it runs again when its gradient arrives.
template <class Backend>
Tensor<Backend> recomputed(Recording<Backend>& recording, const std::function<Tensor<Backend>()>& compute) {
  const std::size_t before = recording.backward_steps.size();
  auto y = compute();
  recording.backward_steps.resize(before);
  on_backward(y, [&recording, compute](const Values<Backend>& gradient) {
    const std::size_t left = recording.backward_steps.size();
    add_gradient(compute(), gradient);
    recording.run_back_to(left);
  });
  return y;
}

}  // namespace attnpos::detail
