#pragma once

#include <cstdint>
#include <type_traits>

#include "attnpos/kernel/atomic_add.hpp"
#include "attnpos/kernel/half_floats.hpp"

#define ATTNPOS_WARP __device__ __forceinline__
#define ATTNPOS_APART __device__ __noinline__  // compiled once for all kernels, and outside their registers
#define ATTNPOS_UNROLL _Pragma("unroll")
#define ATTNPOS_NO_UNROLL _Pragma("unroll 1")

// The operations of threads, warps and blocks. They need compute capability 8.0. The
// emulation under tests/ spells out what each does.
namespace attnpos::detail::gpu {

using Register = std::uint32_t;  // a float, or two 16-bit numbers

/// Else nvcc computes each address near it from the start, rather than with a constant offset.
template <class T>
ATTNPOS_WARP T* computed_once(T* address) {
  asm("" : "+l"(address));
  return address;
}

/// start + row * bytes, in one instruction. nvcc would widen both factors first, and take four.
ATTNPOS_WARP const char* row_address(const char* start, int row, int bytes) {
  asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(start) : "r"(row), "r"(bytes));
  return start;
}

/// In global memory.
ATTNPOS_WARP void reduce_add(float* to, float x) {
  asm volatile("red.global.add.f32 [%0], %1;" ::"l"(to), "f"(x));
}
ATTNPOS_WARP void reduce_add(float* aligned, float first, float second) {
#if __CUDA_ARCH__ >= 900
  asm volatile("red.global.add.v2.f32 [%0], {%1, %2};" ::"l"(aligned), "f"(first), "f"(second));
#else
  reduce_add(aligned, first);
  reduce_add(aligned + 1, second);
#endif
}

#if __CUDA_ARCH__ >= 900
inline constexpr bool adds_four_at_once = true;
#else
inline constexpr bool adds_four_at_once = false;
#endif
ATTNPOS_WARP void reduce_add_four(float* aligned, const float* x) {
  asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(aligned), "f"(x[0]), "f"(x[1]),
               "f"(x[2]), "f"(x[3]));
}

ATTNPOS_WARP unsigned thread_index() { return threadIdx.x; }
ATTNPOS_WARP void sync_block() { __syncthreads(); }
ATTNPOS_WARP bool sync_block_and_ask(bool any) { return __syncthreads_or(any) != 0; }
ATTNPOS_WARP float shuffle_xor(float x, int mask) { return __shfl_xor_sync(~0U, x, mask); }
ATTNPOS_WARP bool any_lane(bool x) { return __any_sync(~0U, x); }

// Approximations that take one instruction. Subnormal numbers count as 0.
#define ATTNPOS_APPROXIMATE(name, instruction) \
  ATTNPOS_WARP float name(float x) {           \
    asm(instruction " %0, %0;" : "+f"(x));     \
    return x;                                  \
  }
ATTNPOS_APPROXIMATE(quick_exp2, "ex2.approx.ftz.f32")
ATTNPOS_APPROXIMATE(quick_log2, "lg2.approx.ftz.f32")
ATTNPOS_APPROXIMATE(quick_inverse, "rcp.approx.ftz.f32")
ATTNPOS_APPROXIMATE(quick_tanh, "tanh.approx.f32")
#undef ATTNPOS_APPROXIMATE

ATTNPOS_WARP float larger_or_nan(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
ATTNPOS_WARP float smaller_or_nan(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

/// Of memory that the kernel never writes.
ATTNPOS_WARP float load_constant(const float* from) { return __ldg(from); }

/// Into shared memory, by the time of `wait_for_copies`. Unless `real`, it reads nothing and writes zeros.
template <int Bytes>
ATTNPOS_WARP void copy_async(void* to, const void* from, bool real) {
  const auto address = static_cast<unsigned>(__cvta_generic_to_shared(to));
  if constexpr (Bytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from),
                 "r"(real ? 16 : 0));
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(address), "l"(from), "r"(real ? 4 : 0));
  }
}
/// The wait covers the copies before this. Left until then, it would queue behind the atomic additions.
ATTNPOS_WARP void commit_copies() { asm volatile("cp.async.commit_group;"); }
ATTNPOS_WARP void wait_for_copies() { asm volatile("cp.async.wait_group 0;" ::: "memory"); }

template <class T>
ATTNPOS_WARP Register pack_pair(float first, float second) {
  Register both;
  if constexpr (std::is_same_v<T, kernel::BFloat16>) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(second), "f"(first));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(second), "f"(first));
  }
  return both;
}

/// The row lies `offset` bytes on. Kept apart, a constant offset takes no register.
template <bool Transposed>
ATTNPOS_WARP void load_matrices(Register (&r)[4], const char* row, int offset) {
  auto address = static_cast<unsigned>(__cvta_generic_to_shared(row));
  asm("" : "+r"(address));
  address += offset;
  if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(address));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(address));
  }
}

#define ATTNPOS_MMA(form)                                                                                  \
  asm volatile("mma.sync.aligned." form " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                                            \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

/// c += a b on the tensor cores, which read a float as TF32.
template <class T>
ATTNPOS_WARP void mma(float (&c)[4], const Register (&a)[4], Register b0, Register b1) {
  if constexpr (std::is_same_v<T, float>) ATTNPOS_MMA("m16n8k8.row.col.f32.tf32.tf32.f32");
  if constexpr (std::is_same_v<T, kernel::BFloat16>) ATTNPOS_MMA("m16n8k16.row.col.f32.bf16.bf16.f32");
  if constexpr (std::is_same_v<T, kernel::Float16>) ATTNPOS_MMA("m16n8k16.row.col.f32.f16.f16.f32");
}

#undef ATTNPOS_MMA

template <class Kernel, class Call>
__global__ __launch_bounds__(Kernel::threads,
                             Kernel::resident_blocks) void run_block(const __grid_constant__ Call call) {
#if __CUDA_ARCH__ >= 800
  extern __shared__ __align__(128) char shared_memory[];
  Kernel(call, blockIdx.x, shared_memory).run();
#endif
}

}  // namespace attnpos::detail::gpu
