#pragma once

#include "attnpos/backend/arguments.hpp"
#include "attnpos/core/gradient.hpp"

namespace attnpos {

template <class Backend>
Tensor<Backend> activate(const Tensor<Backend>& x, Activation kind) {
  auto y = detail::result<Backend>({x}, x.shape());
  Backend::activate(kind, detail::write(y), detail::read(x));
  // ReLU's output shows where it was active, which frees its input early.
  const auto evidence = detail_state(kind == Activation::relu ? y : x).values;
  detail::on_backward(y, [x = detail::without_values(x), evidence, kind](const detail::Values<Backend>& dy) {
    const auto dx = detail::reuse(dy, detail::workspace_of(x));
    Backend::activate_backward(kind, dx.view(), evidence.view(), dy.view());
    detail::add_gradient(x, dx);
  });
  return y;
}

template <class Backend>
Tensor<Backend> relu(const Tensor<Backend>& x) {
  return activate(x, Activation::relu);
}

template <class Backend>
Tensor<Backend> gelu(const Tensor<Backend>& x) {
  return activate(x, Activation::gelu);
}

template <class Backend>
Tensor<Backend> silu(const Tensor<Backend>& x) {
  return activate(x, Activation::silu);
}

}  // namespace attnpos
