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

/// Below -exponent_limit, exp and the sigmoid are exactly 0: far beneath the precision of Scalar, and far
/// above its subnormals, which would let masked keys leak and make the next product very slow.
template <class Scalar>
inline constexpr Scalar exponent_limit = sizeof(Scalar) == 4 ? 40 : 300;

/// A rule's own functions reach down to the least normal number, since it may take their logarithm.
template <class Scalar>
inline constexpr Scalar least_exponent = sizeof(Scalar) == 4 ? -87 : -708;

/// Where the exponential of a rule stops growing, just short of infinity.
template <class Scalar>
inline constexpr Scalar largest_exponent = sizeof(Scalar) == 4 ? 88 : 709;

template <class Backend>
struct Factor {
  ConstView<Backend> matrix;
  bool transposed = false;
  Index rows() const { return transposed ? matrix.cols : matrix.rows; }
  Index cols() const { return transposed ? matrix.rows : matrix.cols; }
};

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

/// Dropout as a pure function of a row's key and a coordinate, so masks are never stored.
template <class Backend>
struct DropoutMask {
  using Scalar = typename Backend::Scalar;

  BasicView<const std::uint32_t, Backend> row_keys = {};  // absent: no dropout
  std::uint32_t threshold = 0;
  Scalar kept = 1;  // 1 / (1 - rate)

  /// Wellons's two-round 32-bit mixer over a Weyl sequence.
  ATTNPOS_HOST_DEVICE static std::uint32_t hash(std::uint32_t key, Index coordinate) {
    std::uint32_t x = key + static_cast<std::uint32_t>(coordinate) * 0x9e3779b9U;
    x = (x ^ (x >> 16)) * 0x7feb352dU;
    x = (x ^ (x >> 15)) * 0x846ca68bU;
    return x ^ (x >> 16);
  }

  ATTNPOS_HOST_DEVICE Scalar factor(std::uint32_t key, Index coordinate) const {
    return hash(key, coordinate) >= threshold ? kept : Scalar{0};
  }
};

}  // namespace detail
}  // namespace attnpos
