#pragma once

#include <thrust/execution_policy.h>

#include <algorithm>

#include "attnpos/kernel/cuda/gemm_call.hpp"
#include "attnpos/kernel/cuda/tiles/call.hpp"
#include "attnpos/kernel/cuda/warp.hpp"

// Stands in for the header of the same name, on thrust's CPU systems, so that the kernels can be tested with
// no GPU.
namespace attnpos::detail::gpu {

template <class... Allocator>
auto device_policy(void* stream, Index threads, Allocator&... allocator) {
  note_launch(stream, threads);
  if constexpr (sizeof...(Allocator) == 0) {
    return thrust::device;
  } else {
    return thrust::device(allocator...);
  }
}

inline int most_shared_bytes() { return emulated_shared_bytes; }

/// Shared memory starts as NaNs.
template <class Kernel>
const char* launch_blocks(const TileLaunch& launch) {
  const auto bytes = static_cast<std::size_t>(launch.shared_bytes());
  const bool fits = launch.shared_bytes() <= most_shared_bytes();
  if (launch.call == nullptr)
    return fits ? nullptr : "the device has too little shared memory for these heads";
  require(fits, "a kernel asks for ", bytes, " bytes of shared memory");
  require(launch.threads() == Kernel::threads, "a kernel for ", Kernel::threads, " threads got ",
          launch.threads());
  note_launch(launch.stream, launch.blocks() * Kernel::threads);
  struct alignas(128) Line {
    char bytes[128];
  };
  std::vector<Line> shared((bytes + sizeof(Line) - 1) / sizeof(Line));
  for (Index block = 0; block < launch.blocks(); ++block) {
    std::fill_n(reinterpret_cast<char*>(shared.data()), bytes, static_cast<char>(0xff));
    Fibers::of_this_thread().run(Kernel::threads, [&] {
      Kernel(*launch.call, static_cast<unsigned>(block), reinterpret_cast<char*>(shared.data())).run();
    });
  }
  return nullptr;
}

/// cuBLAS's product by its definition, with its checks of the leading dimensions.
template <class S>
void gemm(void*, const GemmCall<S>& g) {
  require(g.lda >= larger(1, g.transpose_a ? g.k : g.m) && g.ldb >= larger(1, g.transpose_b ? g.n : g.k) &&
              g.ldc >= larger(1, g.m),
          "cuBLAS would refuse the leading dimensions ", g.lda, ", ", g.ldb, " and ", g.ldc, " for sizes ",
          g.m, ", ", g.n, " and ", g.k);
  const auto factor = [&](S x) {
    return g.bfloat16 ? static_cast<S>(kernel::BFloat16(static_cast<float>(x))) : x;
  };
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
