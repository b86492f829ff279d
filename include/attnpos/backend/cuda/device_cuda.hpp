#pragma once

#include <cublas_v2.h>
#include <cuda_runtime.h>
#include <thrust/system/cuda/execution_policy.h>

#include <map>
#include <mutex>
#include <type_traits>
#include <utility>

#include "attnpos/backend/cuda/declaration.hpp"
#include "attnpos/backend/cuda/gemm_call.hpp"
#include "attnpos/backend/cuda/uploads.hpp"

// The calls into the CUDA runtime and cuBLAS. A thread's work goes to one stream, in order, so a
// buffer may return to its pool while a kernel that uses it is still waiting to run.
namespace attnpos::detail::gpu {

inline void check(cublasStatus_t status, const char* action) {
  require(status == CUBLAS_STATUS_SUCCESS, "cuBLAS failed while ", action, ": ",
          cublasGetStatusString(status));
}

inline bool device_available() {
  int count = 0;
  if (cudaGetDeviceCount(&count) == cudaSuccess) return count > 0;
  static_cast<void>(cudaGetLastError());
  return false;
}

inline void* device_allocate(std::size_t bytes) {
  void* address = nullptr;
  const cudaError_t status = cudaMalloc(&address, bytes);
  if (status == cudaErrorMemoryAllocation) {
    static_cast<void>(cudaGetLastError());
    std::size_t unused = 0;
    std::size_t total = 0;
    check(cudaMemGetInfo(&unused, &total), "asking for the free memory");
    throw_error("the GPU is out of memory: ", bytes >> 20, " MiB more are needed, and ", unused >> 20, " of ",
                total >> 20, " are free; use a smaller batch or model");
  }
  check(status, "allocating memory");
  return address;
}

/// Destructors call this and cannot throw. A fault of the device persists, so the next call reports it.
inline void device_release(void* address) noexcept { static_cast<void>(cudaFree(address)); }

inline void copy_to_host(void* host, const void* from, std::size_t bytes) {
  check(cudaMemcpyAsync(host, from, bytes, cudaMemcpyDeviceToHost, stream()),
        "running or copying from the device");
  check(cudaStreamSynchronize(stream()), "running or copying from the device");
}

/// Kernels are queued without waiting for them.
template <class... Allocator>
auto device_policy(Allocator&... allocator) {
  if constexpr (sizeof...(Allocator) == 0) {
    return thrust::cuda::par_nosync.on(stream());
  } else {
    return thrust::cuda::par_nosync(allocator...).on(stream());
  }
}

inline void note_launch(Index) {}

template <class S>
ATTNPOS_HOST_DEVICE void atomic_add([[maybe_unused]] S* to, [[maybe_unused]] S value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
  static_assert(sizeof(S) == 0, "attnpos: the Cuda backend needs nvcc's -arch=sm_70 or later");
#endif
#ifdef __CUDA_ARCH__
  atomicAdd(to, value);
#endif
}

/// One handle per thread and device, as cuBLAS advises. A thread that ends leaves its handles to later ones.
/// None is ever destroyed: at exit the CUDA runtime may be gone first, and cublasDestroy would crash.
class BlasHandles {
 public:
  BlasHandles() = default;
  BlasHandles(const BlasHandles&) = delete;
  BlasHandles& operator=(const BlasHandles&) = delete;
  ~BlasHandles() {
    const std::lock_guard lock(spare().mutex);
    spare().by_device.merge(own_);
  }

  cublasHandle_t on(int device) {
    if (const auto found = own_.find(device); found != own_.end()) return found->second;
    const std::lock_guard lock(spare().mutex);
    if (auto left = spare().by_device.extract(device)) return own_.insert(std::move(left))->second;
    cublasHandle_t created = nullptr;
    check(cublasCreate(&created), "starting");
    return own_.emplace(device, created)->second;
  }

 private:
  struct Spare {
    std::mutex mutex;
    std::multimap<int, cublasHandle_t> by_device;
  };
  static Spare& spare() {
    static Spare* const all = new Spare;  // outlives every thread
    return *all;
  }

  std::multimap<int, cublasHandle_t> own_;
};

inline cublasHandle_t blas_handle() {
  thread_local BlasHandles handles;
  const cublasHandle_t handle = handles.on(current_device());
  check(cublasSetStream(handle, stream()), "choosing the stream");
  return handle;
}

template <class S>
void gemm(const GemmCall<S>& g) {
  constexpr bool single = std::is_same_v<S, float>;
  constexpr cudaDataType type = single ? CUDA_R_32F : CUDA_R_64F;
  const cublasComputeType_t compute = !single      ? CUBLAS_COMPUTE_64F
                                      : g.bfloat16 ? CUBLAS_COMPUTE_32F_FAST_16BF
                                      : cuda_tf32  ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                   : CUBLAS_COMPUTE_32F;
  const auto operation = [](bool transpose) { return transpose ? CUBLAS_OP_T : CUBLAS_OP_N; };
  check(cublasGemmStridedBatchedEx(blas_handle(), operation(g.transpose_a), operation(g.transpose_b), g.m,
                                   g.n, g.k, &g.alpha, g.a, type, g.lda, g.stride_a, g.b, type, g.ldb,
                                   g.stride_b, &g.beta, g.c, type, g.ldc, g.stride_c, g.batches, compute,
                                   CUBLAS_GEMM_DEFAULT),
        "multiplying matrices");
}

}  // namespace attnpos::detail::gpu
