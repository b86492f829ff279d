#pragma once

#include "attnpos/backend/cuda/uploads.hpp"

// A thread's work goes to one stream, in order, so a buffer may return to its pool while a kernel that uses
// it is still waiting to run.
namespace attnpos::detail::gpu {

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

}  // namespace attnpos::detail::gpu
