#pragma once

#include <cstdint>

#include "attnpos/backend/cuda/device_cuda.hpp"

#define ATTNPOS_WARP __device__ __forceinline__
#define ATTNPOS_UNROLL _Pragma("unroll")
#define ATTNPOS_NO_UNROLL _Pragma("unroll 1")

// The operations of warps and blocks, on compute capability 8.0 and later. warp_host.hpp defines what they
// do.
namespace attnpos::detail::gpu {

using BFloat16 = std::uint16_t;
using TwoBFloat16 = std::uint32_t;

inline constexpr int block_threads = 128;

ATTNPOS_WARP int thread_index() { return static_cast<int>(threadIdx.x); }
ATTNPOS_WARP void sync_block() { __syncthreads(); }
ATTNPOS_WARP float shuffle_xor(float x, int mask) { return __shfl_xor_sync(~0U, x, mask); }
ATTNPOS_WARP bool any_lane(bool x) { return __any_sync(~0U, x); }

ATTNPOS_WARP TwoBFloat16 narrow(float first, float second) {
  TwoBFloat16 both;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(second), "f"(first));
  return both;
}

ATTNPOS_WARP float widen(TwoBFloat16 both, int which) {
  return __uint_as_float(which == 0 ? both << 16 : both & 0xffff0000U);
}

ATTNPOS_WARP void load_four(float* to, const float* aligned) {
  const float4 four = *reinterpret_cast<const float4*>(aligned);
  to[0] = four.x, to[1] = four.y, to[2] = four.z, to[3] = four.w;
}

ATTNPOS_WARP void store_two(BFloat16* to, TwoBFloat16 both) { *reinterpret_cast<TwoBFloat16*>(to) = both; }

ATTNPOS_WARP void store_eight(BFloat16* aligned, const TwoBFloat16 (&pairs)[4]) {
  *reinterpret_cast<uint4*>(aligned) = {pairs[0], pairs[1], pairs[2], pairs[3]};
}

template <bool Transposed>
ATTNPOS_WARP void load_matrices(TwoBFloat16 (&r)[4], const BFloat16* row) {
  const auto address = static_cast<unsigned>(__cvta_generic_to_shared(row));
  if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(address)
                 : "memory");
  }
}

ATTNPOS_WARP void multiply_add(float (&c)[4], const TwoBFloat16 (&a)[4], TwoBFloat16 b0, TwoBFloat16 b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

template <class Kernel>
__global__ __launch_bounds__(block_threads, 1) void run_block(const __grid_constant__ Kernel kernel) {
#if __CUDA_ARCH__ >= 800
  extern __shared__ uint4 shared_memory[];
  kernel(blockIdx.x, reinterpret_cast<BFloat16*>(shared_memory));
#endif
}

/// Why the kernel cannot run on the current device, or null.
template <class Kernel>
const char* obstacle_to() {
  cudaFuncAttributes attributes{};
  if (cudaFuncGetAttributes(&attributes, run_block<Kernel>) != cudaSuccess || attributes.ptxVersion < 80) {
    static_cast<void>(cudaGetLastError());
    return "the device, or nvcc's -arch, is older than sm_80";
  }
  int most_bytes = 0;
  check(cudaDeviceGetAttribute(&most_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, current_device()),
        "asking for the shared memory");
  return most_bytes < Kernel::shared_bytes ? "the device has too little shared memory for these heads"
                                           : nullptr;
}

/// Calls `kernel(block, shared memory)` on each thread of `blocks` blocks.
template <class Kernel>
void launch_blocks(Index blocks, const Kernel& kernel) {
  require(blocks <= INT_MAX, "attention: ", blocks, " blocks of queries are more than one kernel takes");
  check(cudaFuncSetAttribute(run_block<Kernel>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             Kernel::shared_bytes),
        "reserving shared memory");
  run_block<<<static_cast<unsigned>(blocks), block_threads, Kernel::shared_bytes, stream()>>>(kernel);
  check(cudaGetLastError(), "starting the attention kernel");
}

}  // namespace attnpos::detail::gpu
