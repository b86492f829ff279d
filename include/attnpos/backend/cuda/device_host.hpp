#pragma once

#include <thrust/execution_policy.h>

#include <cstring>
#include <new>

#include "attnpos/backend/cuda/bfloat16.hpp"
#include "attnpos/backend/cuda/gemm_call.hpp"
#include "attnpos/backend/cuda/host_tally.hpp"

// Stands in for device_cuda.hpp on thrust's CPU systems, so that the kernels can be tested with no GPU.
namespace attnpos::detail::gpu {

inline bool device_available() { return true; }

/// Fresh memory is full of NaNs, so a read of what no kernel has written shows in the results.
inline void* device_allocate(std::size_t bytes) {
  ++tally.allocations;
  return std::memset(::operator new(bytes), 0xff, bytes);
}
inline void device_release(void* address) noexcept { ::operator delete(address); }

inline void copy_to_device(void* to, const void* host, std::size_t bytes) {
  tally.uploaded_bytes += static_cast<Index>(bytes);
  std::memcpy(to, host, bytes);
}

inline void copy_to_host(void* host, const void* from, std::size_t bytes) {
  ++tally.waits;
  std::memcpy(host, from, bytes);
}

inline int current_device() { return 0; }
inline void hand_over_to(void*) {}

template <class... Allocator>
auto device_policy(Allocator&... allocator) {
  if constexpr (sizeof...(Allocator) == 0) {
    return thrust::device;
  } else {
    return thrust::device(allocator...);
  }
}

template <class S>
void atomic_add(S* to, S value) {
#ifdef _OPENMP
#pragma omp atomic
#endif
  *to += value;
}

/// cuBLAS's product by its definition, with its checks of the leading dimensions.
template <class S>
void gemm(const GemmCall<S>& g) {
  require(g.lda >= larger(1, g.transpose_a ? g.k : g.m) && g.ldb >= larger(1, g.transpose_b ? g.n : g.k) &&
              g.ldc >= larger(1, g.m),
          "cuBLAS would refuse the leading dimensions ", g.lda, ", ", g.ldb, " and ", g.ldc, " for sizes ",
          g.m, ", ", g.n, " and ", g.k);
  const auto factor = [&](S x) { return g.bfloat16 ? to_bfloat16(static_cast<float>(x)) : x; };
  for (Index batch = 0; batch < g.batches; ++batch) {
    const S* a = g.a + batch * g.stride_a;
    const S* b = g.b + batch * g.stride_b;
    for (Index j = 0; j < g.n; ++j) {
      for (Index i = 0; i < g.m; ++i) {
        S sum = 0;
        for (Index l = 0; l < g.k; ++l)
          sum += factor(a[g.transpose_a ? l + i * g.lda : i + l * g.lda]) *
                 factor(b[g.transpose_b ? j + l * g.ldb : l + j * g.ldb]);
        S& c = g.c[batch * g.stride_c + i + j * g.ldc];
        c = g.alpha * sum + (g.beta == 0 ? 0 : g.beta * c);
      }
    }
  }
}

}  // namespace attnpos::detail::gpu
