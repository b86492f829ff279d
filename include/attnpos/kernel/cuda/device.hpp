#pragma once

#ifndef __CUDACC__
#error "attnpos: compile the files that use the Cuda backend with nvcc"
#endif

#include <cublas_v2.h>
#include <cuda_runtime.h>
#include <thrust/system/cuda/execution_policy.h>

#include <map>
#include <mutex>
#include <type_traits>
#include <utility>

#include "attnpos/kernel/cuda/gemm_call.hpp"
#include "attnpos/kernel/cuda/tiles/call.hpp"
#include "attnpos/kernel/cuda/warp.hpp"

// The kernel's calls into the CUDA runtime and cuBLAS. All are queued on a stream, and none waits.
namespace attnpos::detail::gpu {

inline void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  static_cast<void>(cudaGetLastError());  // so that a later, unrelated call does not report it again
  const bool absent =
      status == cudaErrorNoDevice || status == cudaErrorInsufficientDriver || status == cudaErrorStubLibrary;
  require(!absent, "there is no CUDA device to use (", cudaGetErrorString(status),
          "); use the CPU backend, or a machine with an NVIDIA GPU and its driver");
  throw_error("CUDA failed while ", action, ": ", cudaGetErrorString(status));
}

inline int current_device() {
  int device = 0;
  check(cudaGetDevice(&device), "finding the device");
  return device;
}

inline void check(cublasStatus_t status, const char* action) {
  require(status == CUBLAS_STATUS_SUCCESS, "cuBLAS failed while ", action, ": ",
          cublasGetStatusString(status));
}

/// For a thrust algorithm on so many threads.
template <class... Allocator>
auto device_policy(void* stream, Index /*threads*/, Allocator&... allocator) {
  if constexpr (sizeof...(Allocator) == 0) {
    return thrust::cuda::par_nosync.on(static_cast<cudaStream_t>(stream));
  } else {
    return thrust::cuda::par_nosync(allocator...).on(static_cast<cudaStream_t>(stream));
  }
}

/// Of one block.
inline int most_shared_bytes() {
  int bytes = 0;
  check(cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, current_device()),
        "asking for the shared memory");
  return bytes;
}

/// Runs `Kernel(call, block, shared memory).run()` on each thread. With no call, it only says why it could
/// not.
template <class Kernel>
const char* launch_blocks(const TileLaunch& launch) {
  const auto function = run_block<Kernel, TileCall>;
  const int bytes = launch.shared_bytes();
  if (launch.call == nullptr) {
    cudaFuncAttributes attributes{};
    if (cudaFuncGetAttributes(&attributes, function) == cudaSuccess && attributes.ptxVersion >= 80)
      return most_shared_bytes() < bytes ? "the device has too little shared memory for these heads"
                                         : nullptr;
    static_cast<void>(cudaGetLastError());
    return "the device, or nvcc's -arch, is older than sm_80";
  }
  require(launch.blocks() <= INT_MAX, "attention: ", launch.blocks(),
          " blocks of queries are more than one kernel takes");
  check(cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes),
        "reserving shared memory");
  function<<<static_cast<unsigned>(launch.blocks()), launch.threads(), bytes,
             static_cast<cudaStream_t>(launch.stream)>>>(*launch.call);
  check(cudaGetLastError(), "starting the attention kernel");
  return nullptr;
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

inline cublasHandle_t blas_handle(void* stream) {
  thread_local BlasHandles handles;
  const cublasHandle_t handle = handles.on(current_device());
  check(cublasSetStream(handle, static_cast<cudaStream_t>(stream)), "choosing the stream");
  return handle;
}

template <class S>
void gemm(void* stream, const GemmCall<S>& g) {
  constexpr bool single = std::is_same_v<S, float>;
  constexpr cudaDataType type = single ? CUDA_R_32F : CUDA_R_64F;
  const cublasComputeType_t compute = !single      ? CUBLAS_COMPUTE_64F
                                      : g.bfloat16 ? CUBLAS_COMPUTE_32F_FAST_16BF
                                      : g.tf32     ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                   : CUBLAS_COMPUTE_32F;
  const auto operation = [](bool transpose) { return transpose ? CUBLAS_OP_T : CUBLAS_OP_N; };
  check(cublasGemmStridedBatchedEx(blas_handle(stream), operation(g.transpose_a), operation(g.transpose_b),
                                   g.m, g.n, g.k, &g.alpha, g.a, type, g.lda, g.stride_a, g.b, type, g.ldb,
                                   g.stride_b, &g.beta, g.c, type, g.ldc, g.stride_c, g.batches, compute,
                                   CUBLAS_GEMM_DEFAULT),
        "multiplying matrices");
}

}  // namespace attnpos::detail::gpu
