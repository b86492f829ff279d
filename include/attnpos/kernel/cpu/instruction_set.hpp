#pragma once

// The kernels live in an inline namespace per instruction set, so source files built with different flags
// link without sharing them.
#if defined(__AVX512F__)
#define ATTNPOS_ISA avx512
#elif defined(__AVX2__) && defined(__FMA__)
#define ATTNPOS_ISA avx2
#elif defined(__AVX__)
#define ATTNPOS_ISA avx
#elif defined(__SSE2__)
#define ATTNPOS_ISA sse2
#elif defined(__ARM_NEON)
#define ATTNPOS_ISA neon
#else
#define ATTNPOS_ISA simd128
#endif

// So does the type Cpu, unless the CMake target attnpos::kernels chooses among the sets at run time.
#ifdef ATTNPOS_KERNELS
#define ATTNPOS_CPU_NAMESPACE precompiled
#else
#define ATTNPOS_CPU_NAMESPACE ATTNPOS_ISA
#endif

#define ATTNPOS_QUOTE(word) #word
#define ATTNPOS_NAME_OF(macro) ATTNPOS_QUOTE(macro)

namespace attnpos {
inline namespace ATTNPOS_CPU_NAMESPACE {
template <class Scalar = float>
struct Cpu;
}

namespace detail::cpu::inline ATTNPOS_ISA {
#if defined(__AVX512F__)
inline constexpr int own_vector_bytes = 64;
#elif defined(__AVX__)
inline constexpr int own_vector_bytes = 32;
#else
inline constexpr int own_vector_bytes = 16;
#endif
}  // namespace detail::cpu::inline ATTNPOS_ISA
}  // namespace attnpos
