#pragma once

#include <thrust/for_each.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/system/system_error.h>

#include "attnpos/backend/cuda/declaration.hpp"

#if THRUST_DEVICE_SYSTEM != THRUST_DEVICE_SYSTEM_CUDA
#include "attnpos/backend/cuda/device_host.hpp"
#elif defined(__CUDACC__)
#include "attnpos/backend/cuda/device_cuda.hpp"
#else
#error "attnpos: compile the files that use the Cuda backend with nvcc"
#endif

namespace attnpos::detail::gpu {

template <class S>
using Rows = BasicView<S, Cuda<S>>;
template <class S>
using ConstRows = BasicView<const S, Cuda<S>>;
template <class S>
using DeviceIndices = BasicView<const Index, Cuda<S>>;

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
void launch(Index rows, Index cols, const Element& element) {
  if (rows <= 0 || cols <= 0) return;
  note_launch(rows * cols);
  checked([&] {
    thrust::for_each_n(device_policy(), thrust::counting_iterator<Index>(0), rows * cols,
                       AtPlace<Element>{element, cols});
  });
}

/// Serves thrust's temporary storage from a pool: cudaMalloc and cudaFree would stall the queue.
template <class S>
struct PoolAllocator {
  using value_type = char;

  Workspace<Cuda<S>> workspace;
  std::vector<Buffer<char, Cuda<S>>> taken = {};

  char* allocate(std::ptrdiff_t bytes) {
    return taken.emplace_back(workspace.template allocate<char>(1, bytes)).data();
  }
  void deallocate(char*, std::size_t) {}
};

}  // namespace attnpos::detail::gpu
