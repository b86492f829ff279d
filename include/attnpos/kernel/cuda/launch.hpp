#pragma once

#include <thrust/for_each.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/system/system_error.h>

#include "attnpos/kernel/cuda/device.hpp"

namespace attnpos::detail::gpu {

/// Runs a thrust algorithm, and turns its failure into an Error.
template <class Algorithm>
auto checked(const Algorithm& algorithm) {
  try {
    return algorithm();
  } catch (const thrust::system_error& error) {
    throw_error("a CUDA kernel failed: ", error.what());
  }
}

template <class Element>
struct AtPlace {
  Element element;
  Index cols;
  ATTNPOS_HOST_DEVICE void operator()(Index n) const { element(n / cols, n % cols); }
};

/// One thread per (r, c); neighbouring threads have neighbouring columns.
template <class Element>
void launch(void* stream, Index rows, Index cols, const Element& element) {
  if (rows <= 0 || cols <= 0) return;
  checked([&] {
    thrust::for_each_n(device_policy(stream, rows * cols), thrust::counting_iterator<Index>(0), rows * cols,
                       AtPlace<Element>{element, cols});
  });
}

}  // namespace attnpos::detail::gpu
