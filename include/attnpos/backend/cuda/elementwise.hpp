#pragma once

#include <cmath>

#include "attnpos/backend/cuda/declaration.hpp"
#include "attnpos/backend/cuda/memory.hpp"
#include "attnpos/kernel/cuda/elements.hpp"

namespace attnpos::detail::gpu {

template <class S>
using DeviceIndices = BasicView<const Index, Cuda<S>>;

/// On this thread's stream.
template <class Element>
void launch(Index rows, Index cols, const Element& element) {
  if (rows > 0 && cols > 0) launch(stream(), rows, cols, element);
}

template <class S>
ATTNPOS_HOST_DEVICE S logistic(S x) {
  return x < -exponent_limit<S> ? S{0} : 1 / (1 + flushed_exp(-x));
}

template <class S>
void add(Rows<S> out, ConstRows<S> a = {}, ConstRows<S> b = {}) {
  launch(out.rows, out.cols, Add<S>{out, a, b});
}

/// out = f(x), or with `dy` its gradient.
template <class S>
struct Activate {
  Activation kind;
  Rows<S> out;
  ConstRows<S> input, dy;

  ATTNPOS_HOST_DEVICE void operator()(Index r, Index c) const {
    const S x = input(r, c);
    if (kind == Activation::relu) {
      out(r, c) = dy ? (x > 0 ? dy(r, c) : S{0}) : (x < 0 ? S{0} : x);
      return;
    }
    if (kind == Activation::gelu_exact) {
      out(r, c) = dy ? dy(r, c) * gelu_exact_slope(x) : x * normal_cdf(x);
      return;
    }
    if (kind == Activation::softplus) {
      out(r, c) = dy ? dy(r, c) * logistic(x) : larger(x, S{0}) + std::log1p(flushed_exp(x < 0 ? x : -x));
      return;
    }
    if (kind == Activation::silu) {
      out(r, c) = dy ? dy(r, c) * logistic(x) * (1 + x * (1 - logistic(x))) : x * logistic(x);
      return;
    }
    const S gate = logistic(x * (x * x * S(gelu_cubic) + S(gelu_linear)));
    out(r, c) =
        dy ? dy(r, c) * gate * (1 + x * (1 - gate) * (x * x * S(3 * gelu_cubic) + S(gelu_linear))) : x * gate;
  }
};

}  // namespace attnpos::detail::gpu
