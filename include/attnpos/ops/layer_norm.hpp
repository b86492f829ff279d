#pragma once

#include "attnpos/backend/arguments.hpp"
#include "attnpos/ops/rearrange.hpp"

namespace attnpos {

namespace detail {

template <class Backend>
Tensor<Backend> normalise(const Tensor<Backend>& x, const Tensor<Backend>& gain,
                          const Tensor<Backend>& given_bias, double epsilon, bool centred) {
  const Shape row{1, x.cols()};
  const auto bias = given_bias ? given_bias : constant<Backend>(workspace_of(x).zeros(1, x.cols()));
  require(gain.shape() == row && bias.shape() == row, centred ? "layer_norm" : "rms_norm",
          ": gain and bias must be ", row, ", got ", gain.shape(), " and ", bias.shape());
  auto y = result<Backend>({x, gain, bias}, x.shape());
  const auto workspace = workspace_of(y);
  const auto statistics = workspace.allocate(x.rows(), 2);
  const auto arguments = [=] {
    return LayerNormArguments<Backend>{
        read(x), read(gain), read(bias), statistics.view(), static_cast<typename Backend::Scalar>(epsilon),
        centred};
  };
  Backend::layer_norm(workspace, arguments(), write(y));
  on_backward(y, [=](const Values<Backend>& dy) {
    const auto dx = reuse(dy, workspace);
    const auto gain_gradient = workspace.zeros(1, x.cols());
    const auto bias_gradient = workspace.zeros(1, x.cols());
    Backend::layer_norm_backward(workspace, arguments(), dy.view(), dx.view(), gain_gradient.view(),
                                 bias_gradient.view());
    add_gradient(x, dx);
    add_gradient(gain, gain_gradient);
    add_gradient(bias, bias_gradient);
  });
  return y;
}

}  // namespace detail

/// gain (x - mean) / sqrt(variance + epsilon) + bias over each row; gain and bias are [1, width]. The bias
/// may be absent.
template <class Backend>
Tensor<Backend> layer_norm(const Tensor<Backend>& x, const Tensor<Backend>& gain, const Tensor<Backend>& bias,
                           double epsilon = 1e-5) {
  return detail::normalise(x, gain, bias, epsilon, true);
}

/// gain x / sqrt(mean of x^2 + epsilon) over each run of columns as wide as the gain: a row, or a head.
template <class Backend>
Tensor<Backend> rms_norm(const Tensor<Backend>& x, const Tensor<Backend>& gain, double epsilon = 1e-5) {
  require(gain.cols() > 0 && x.cols() % gain.cols() == 0, "rms_norm: a gain of ", gain.shape(),
          " does not fit ", x.shape());
  const auto runs = reshape(x, {x.size() / gain.cols(), gain.cols()});
  return reshape(detail::normalise(runs, gain, {}, epsilon, false), x.shape());
}

}  // namespace attnpos
