#pragma once

#include <cuda_runtime.h>

#include <map>

#include "attnpos/backend/cuda/options.hpp"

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

inline cudaStream_t stream() { return static_cast<cudaStream_t>(cuda_stream); }

inline int current_device() {
  int device = 0;
  check(cudaGetDevice(&device), "finding the device");
  return device;
}

}  // namespace attnpos::detail::gpu
