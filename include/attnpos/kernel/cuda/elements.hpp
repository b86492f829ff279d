#pragma once

#include <cmath>

#include "attnpos/kernel/atomic_add.hpp"
#include "attnpos/kernel/cuda/engine.hpp"
#include "attnpos/kernel/cuda/launch.hpp"

namespace attnpos::detail::gpu {

template <class S>
using Rows = BasicView<S, Cuda<S>>;
template <class S>
using ConstRows = BasicView<const S, Cuda<S>>;

template <class S>
ATTNPOS_HOST_DEVICE S flushed_exp(S x) {
  return x < -exponent_limit<S> ? S{0} : std::exp(x);
}

/// out = a + b, where either may be absent.
template <class S>
struct Add {
  Rows<S> out;
  ConstRows<S> a, b;
  ATTNPOS_HOST_DEVICE void operator()(Index r, Index c) const {
    out(r, c) = !a ? S{0} : b ? a(r, c) + b(r, c) : a(r, c);
  }
};

}  // namespace attnpos::detail::gpu
