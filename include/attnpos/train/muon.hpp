#pragma once

#include <cmath>

#include "attnpos/ops/ops.hpp"

// Muon (Jordan et al. 2024): momentum whose singular values are all pushed towards 1.
namespace attnpos::detail {

/// Five Newton-Schulz steps x = a x + (b G + c G^2) x, with G = x x^T on the shorter side. The
/// coefficients buy speed with precision: singular values end between about 0.7 and 1.2.
template <class Backend>
Tensor<Backend> orthogonalize(Tensor<Backend> x) {
  const bool tall = x.rows() > x.cols();
  if (tall) x = transpose(x);
  if constexpr (Backend::host_memory) {
    x = x / (std::sqrt(Backend::sum_squares(workspace_of(x), read(x))) + 1e-12);
  } else {
    x = x / (sqrt(sum(x * x)) + 1e-12);  // the norm stays on the device
  }
  for (int step = 0; step < 5; ++step) {
    const auto gram = matmul_transposed(x, x);
    x = 3.4445 * x + matmul(-4.7750 * gram + 2.0315 * matmul(gram, gram), x);
  }
  return tall ? transpose(x) : x;
}

/// weights = keep weights - rate u, where u is the orthogonalised Nesterov momentum, scaled to the size
/// of an Adam update (Liu et al. 2025) so that one rate serves both.
template <class Backend>
void muon_update(const Tensor<Backend>& weights, const Tensor<Backend>& gradient,
                 const Tensor<Backend>& momentum, double beta, double keep, double rate) {
  const auto fresh = (1 - beta) * gradient;
  const auto mean = fresh + beta * momentum;
  const double size = 0.2 * std::sqrt(static_cast<double>(larger(weights.rows(), weights.cols())));
  Backend::copy(write(momentum), read(mean));
  Backend::add(write(weights), read(keep * weights), read(-rate * size * orthogonalize(fresh + beta * mean)));
}

}  // namespace attnpos::detail
