#pragma once

#include "attnpos/core/index.hpp"

namespace attnpos::detail {

/// Among the threads of a GPU, or those of OpenMP that stand in for them.
template <class S>
ATTNPOS_HOST_DEVICE void atomic_add(S* to, S value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
  static_assert(sizeof(S) == 0, "attnpos: the Cuda backend needs nvcc's -arch=sm_70 or later");
#endif
#ifdef __CUDA_ARCH__
  atomicAdd(to, value);
#else
#if defined(_OPENMP) && !defined(__CUDACC__)
#pragma omp atomic
#endif
  *to += value;
#endif
}

}  // namespace attnpos::detail
