#pragma once

#include <utility>

#include "attnpos/backend/arguments.hpp"
#include "attnpos/core/gradient.hpp"

namespace attnpos {
namespace detail {

struct LinearForm {
  Index groups = 1;
  bool transposed_weight = false;
  bool of_layer = false;

  /// The columns of one group.
  template <class View>
  View of(View view, Index group) const {
    return view.col_range(share(view.cols, groups, group));
  }
};

template <class Backend>
void linear_backward(const Tensor<Backend>& x, const Tensor<Backend>& weight, const Tensor<Backend>& bias,
                     LinearForm form, ConstView<Backend> dy) {
  const auto workspace = workspace_of(x.tracked() ? x : weight.tracked() ? weight : bias);
  // Products run together, unless one tensor has two of the roles.
  const auto sums = [](const Tensor<Backend>& t) { return detail_state(t).gradient; };
  const bool aliased =
      sums(x) == sums(weight) || (bias.tracked() && (sums(bias) == sums(x) || sums(bias) == sums(weight)));
  const bool bias_with_weight = bias.tracked() && weight.tracked() && x.cols() > 0 && !aliased;
  if (bias.tracked() && !bias_with_weight) Backend::sum_rows(workspace, gradient_sum(bias), dy);
  const View<Backend> dbias = bias_with_weight ? gradient_sum(bias) : View<Backend>{};

  Products<Backend> products;
  const auto dweight = extend_gradient(weight);
  for (Index g = 0; dweight.out && g < form.groups; ++g) {
    const auto left = form.transposed_weight ? dy : form.of(read(x), g);
    const auto right = form.transposed_weight ? read(x) : form.of(dy, g);
    products.push_back({form.of(dweight.out, g),
                        {left, true},
                        {right},
                        form.of(dweight.earlier.view(), g),
                        form.of(dbias, g),
                        form.of_layer});
  }
  if (aliased) Backend::products(workspace, std::exchange(products, {}));
  const auto dx = extend_gradient(x);
  for (Index g = 0; dx.out && g < form.groups; ++g) {
    products.push_back({form.of(dx.out, g),
                        {form.of(dy, g)},
                        {form.of(read(weight), g), !form.transposed_weight},
                        form.of(dx.earlier.view(), g),
                        {},
                        form.of_layer});
  }
  Backend::products(workspace, products);
}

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
  auto y = result<Backend>({x, weight, bias}, {x.rows(), whole.cols()});
  const ConstView<Backend> bias_rows{read(bias).data, y.rows(), y.cols(), 0};
  Products<Backend> products;
  for (Index g = 0; g < form.groups; ++g) {
    products.push_back({form.of(write(y), g),
                        {form.of(read(x), g)},
                        {form.of(read(weight), g), form.transposed_weight},
                        form.of(bias_rows, g),
                        {},
                        form.of_layer});
  }
  Backend::products(workspace_of(y), products);
  // Only the weight's gradient reads the input.
  on_backward(y, [=, x = weight.tracked() ? x : without_values(x)](const Values<Backend>& dy) {
    linear_backward<Backend>(x, weight, bias, form, dy.view());
  });
  return y;
}

}  // namespace detail

/// x weight + bias, with the weight [inputs, outputs] and the bias [1, outputs] or absent.
/// With `groups`, each group of x's columns meets only its own group of the weight's columns.
template <class Backend>
Tensor<Backend> linear(const Tensor<Backend>& x, const Tensor<Backend>& weight,
                       const Tensor<Backend>& bias = {}, Index groups = 1) {
  return detail::linear(x, weight, bias, {.groups = groups, .of_layer = true});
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
