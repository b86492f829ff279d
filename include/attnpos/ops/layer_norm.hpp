#pragma once

#include "attnpos/backend/arguments.hpp"
#include "attnpos/core/gradient.hpp"

namespace attnpos {

/// gain (x - mean) / sqrt(variance + epsilon) + bias over each row; gain and bias are [1, width].
template <class Backend>
Tensor<Backend> layer_norm(const Tensor<Backend>& x, const Tensor<Backend>& gain, const Tensor<Backend>& bias,
                           double epsilon = 1e-5) {
  const Shape row{1, x.cols()};
  require(gain.shape() == row && bias.shape() == row, "layer_norm: gain and bias must be ", row, ", got ",
          gain.shape(), " and ", bias.shape());
  auto y = detail::result<Backend>({x, gain, bias}, x.shape());
  const auto workspace = detail::workspace_of(y);
  const auto statistics = workspace.allocate(x.rows(), 2);
  const auto arguments = [=] {
    return detail::LayerNormArguments<Backend>{detail::read(x), detail::read(gain), detail::read(bias),
                                               statistics.view(),
                                               static_cast<typename Backend::Scalar>(epsilon)};
  };
  Backend::layer_norm(workspace, arguments(), detail::write(y));
  detail::on_backward(y, [=](const detail::Values<Backend>& dy) {
    const auto dx = detail::reuse(dy, workspace);
    const auto gain_gradient = workspace.zeros(1, x.cols());
    const auto bias_gradient = workspace.zeros(1, x.cols());
    Backend::layer_norm_backward(workspace, arguments(), dy.view(), dx.view(), gain_gradient.view(),
                                 bias_gradient.view());
    detail::add_gradient(x, dx);
    detail::add_gradient(gain, gain_gradient);
    detail::add_gradient(bias, bias_gradient);
  });
  return y;
}

}  // namespace attnpos
