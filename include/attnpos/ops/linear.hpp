#pragma once

#include "attnpos/backend/arguments.hpp"
#include "attnpos/core/gradient.hpp"

namespace attnpos {
namespace detail {

struct LinearForm {
  Index groups = 1;
  bool transposed_weight = false;
};

template <class Backend>
Tensor<Backend> linear(const Tensor<Backend>& x, const Tensor<Backend>& weight, const Tensor<Backend>& bias,
                       LinearForm form) {
  const Factor<Backend> whole{read(weight), form.transposed_weight};
  require(form.groups > 0 && whole.cols() % form.groups == 0, "linear: ", whole.cols(),
          " outputs do not divide into ", form.groups, " groups");
  require(x.cols() == whole.rows() * form.groups, "linear: the weight takes ", whole.rows() * form.groups,
          " columns, but the input is ", x.shape());
  require(!bias || bias.shape() == Shape{1, whole.cols()}, "linear: the bias must be 1 x ", whole.cols(),
          ", got ", bias.shape());
  const auto of = [form](auto view, Index group) {
    return view.col_range(share(view.cols, form.groups, group));
  };

  auto y = result<Backend>({x, weight, bias}, {x.rows(), whole.cols()});
  const auto workspace = workspace_of(y);
  const ConstView<Backend> bias_rows{read(bias).data, y.rows(), y.cols(), 0};
  for (Index g = 0; g < form.groups; ++g) {
    Backend::product(
        workspace,
        {of(write(y), g), {of(read(x), g)}, {of(read(weight), g), form.transposed_weight}, of(bias_rows, g)});
  }

  on_backward(y, [=](const Values<Backend>& gradient) {
    const ConstView<Backend> dy = gradient.view();
    if (bias.tracked()) Backend::sum_rows(workspace, gradient_sum(bias), dy);
    extend_gradient(weight, [&](View<Backend> out, ConstView<Backend> earlier) {
      for (Index g = 0; g < form.groups; ++g) {
        const auto left = form.transposed_weight ? dy : of(read(x), g);
        const auto right = form.transposed_weight ? read(x) : of(dy, g);
        Backend::product(workspace, {of(out, g), {left, true}, {right}, of(earlier, g)});
      }
    });
    extend_gradient(x, [&](View<Backend> out, ConstView<Backend> earlier) {
      for (Index g = 0; g < form.groups; ++g) {
        Backend::product(
            workspace,
            {of(out, g), {of(dy, g)}, {of(read(weight), g), !form.transposed_weight}, of(earlier, g)});
      }
    });
  });
  return y;
}

}  // namespace detail

/// x weight + bias, with the weight [inputs, outputs] and the bias [1, outputs] or absent.
/// With `groups`, each group of x's columns meets only its own group of the weight's columns.
template <class Backend>
Tensor<Backend> linear(const Tensor<Backend>& x, const Tensor<Backend>& weight,
                       const Tensor<Backend>& bias = {}, Index groups = 1) {
  return detail::linear(x, weight, bias, {.groups = groups});
}

template <class Backend>
Tensor<Backend> matmul(const Tensor<Backend>& a, const Tensor<Backend>& b) {
  return detail::linear(a, b, {}, {});
}

/// a b^T, with no transposed copy.
template <class Backend>
Tensor<Backend> matmul_transposed(const Tensor<Backend>& a, const Tensor<Backend>& b) {
  return detail::linear(a, b, {}, {.transposed_weight = true});
}

}  // namespace attnpos
