#pragma once

#include <fstream>
#include <string>

#ifdef ATTNPOS_EXAMPLES_ON_CUDA
#include <cuda_runtime_api.h>
#endif

#include "support/backend.hpp"

namespace attnpos::benchmarks {

/// The process's peak on a CPU. On a GPU, what is in use there: a pool holds on to its peak.
inline double megabytes() {
#ifdef ATTNPOS_EXAMPLES_ON_CUDA
  std::size_t unused = 0;
  std::size_t total = 0;
  require(cudaMemGetInfo(&unused, &total) == cudaSuccess, "cannot read the GPU's memory use");
  return static_cast<double>(total - unused) / 1e6;
#else
  std::ifstream status("/proc/self/status");  // getrusage would include the peak of the parent process
  std::string word;
  while (status >> word && word != "VmHWM:") {
  }
  require(static_cast<bool>(status >> word), "cannot read this process's peak memory");
  return std::stod(word) * 1024 / 1e6;
#endif
}

}  // namespace attnpos::benchmarks
