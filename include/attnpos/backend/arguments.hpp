#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

#include "attnpos/core/view.hpp"

// The arguments of the kernels that every backend provides, attention aside.
namespace attnpos {

/// `gelu` is the tanh form, as in GPT-2, and `gelu_exact` the one with erf. silu(x) = x sigmoid(x).
/// `softplus` is faster than the function of that name, and exactly 0 below -40.
enum class Activation { relu, gelu, gelu_exact, silu, softplus };

namespace detail {

/// gelu(x) = x sigmoid(x (gelu_linear + gelu_cubic x^2)), since (1 + tanh(u)) / 2 = sigmoid(2u).
inline constexpr double gelu_linear = 1.5957691216057308;  // 2 sqrt(2 / pi)
inline constexpr double gelu_cubic = gelu_linear * 0.044715;

/// gelu_exact(x) = x normal_cdf(x)
template <class S>
ATTNPOS_HOST_DEVICE S normal_cdf(S x) {
  return std::erfc(x * S(-0.7071067811865476)) / 2;
}
template <class S>
ATTNPOS_HOST_DEVICE S gelu_exact_slope(S x) {
  return normal_cdf(x) + x * S(0.3989422804014327) * std::exp(-x * x / 2);
}

/// out = initial + left right. `initial` may be absent, one row with stride 0, or `out` itself.
/// If present, `right_sum` += the sum of the rows of `right`, which is then not transposed: a bias's gradient
/// on the way to its weight's.
template <class Backend>
struct Product {
  View<Backend> out;
  Factor<Backend> left;
  Factor<Backend> right;
  ConstView<Backend> initial = {};
  View<Backend> right_sum = {};
  bool of_layer = false;  // a device may be asked to run those with less precision
};

template <class Backend>
using Products = std::vector<Product<Backend>>;

template <class Backend>
struct LayerNormArguments {
  ConstView<Backend> x;      // [rows, width]
  ConstView<Backend> gain;   // [1, width]
  ConstView<Backend> bias;   // [1, width]
  View<Backend> statistics;  // [rows, 2]: mean and 1 / deviation, written forward and read backward
  typename Backend::Scalar epsilon;
  bool centred;  // false for RMSNorm, whose mean counts as 0
};

/// With g = gradient_scale * gradient + coupled_decay * w, and m, v the running means of g and g^2:
/// w = keep * w - step_size * m / (sqrt(v) * inverse_correction + epsilon).
template <class Scalar>
struct AdamStep {
  static constexpr Index cycles_per_number = 2;  // roughly, for sharing the work among threads
  Scalar gradient_scale, coupled_decay, beta1, beta2, keep, step_size, inverse_correction, epsilon;
};

/// One parameter's update. Its matrices are compact.
template <class Backend>
struct AdamJob {
  AdamStep<typename Backend::Scalar> step;
  View<Backend> weights;
  ConstView<Backend> gradient;
  View<Backend> mean, square;
};

/// What the host needs of a training step before it updates.
struct StepNumbers {
  double squared_gradient = 0;
  double loss = 0;
};

}  // namespace detail
}  // namespace attnpos
