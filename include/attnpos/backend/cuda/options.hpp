#pragma once

#include <atomic>
#include <string_view>

#include "attnpos/core/error.hpp"

namespace attnpos {

struct CudaOptions {
  bool tf32 = false;                         // faster float products, with 10 bits of mantissa
  Index score_block_bytes = Index{1} << 26;  // attention holds two to seven such blocks at a time
  bool bfloat16 = false;  // Cuda<float>'s attention rounds its factors, and cuBLAS may round a linear
                          // layer's, for the tensor cores
};

/// Which kernel an attention call took.
struct CudaPath {
  bool tensor_cores = false;
  std::string_view reason = "no attention has run on this thread";  // if it did not take those
};

namespace detail {
inline std::atomic<bool> cuda_tf32{CudaOptions{}.tf32};
inline std::atomic<Index> cuda_score_block_bytes{CudaOptions{}.score_block_bytes};
inline std::atomic<bool> cuda_bfloat16{CudaOptions{}.bfloat16};
inline thread_local CudaPath cuda_path;
inline thread_local void* cuda_stream = nullptr;
}  // namespace detail

/// Applies to the whole process.
inline void configure_cuda(const CudaOptions& options) {
  require(options.score_block_bytes > 0, "configure_cuda: score_block_bytes must be positive, got ",
          options.score_block_bytes);
  detail::cuda_tf32 = options.tf32;
  detail::cuda_score_block_bytes = options.score_block_bytes;
  detail::cuda_bfloat16 = options.bfloat16;
}

/// Of this thread's latest forward pass through attention.
inline CudaPath last_cuda_path() { return detail::cuda_path; }

}  // namespace attnpos
