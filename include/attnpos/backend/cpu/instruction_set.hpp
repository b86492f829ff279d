#pragma once

#include <Eigen/Core>

// The kernels live in an inline namespace per instruction set, so source files built with different flags
// link without sharing them.
#if defined(EIGEN_VECTORIZE_AVX512)
#define ATTNPOS_ISA avx512
#elif defined(EIGEN_VECTORIZE_AVX2) && defined(EIGEN_VECTORIZE_FMA)
#define ATTNPOS_ISA avx2
#elif defined(EIGEN_VECTORIZE_AVX)
#define ATTNPOS_ISA avx
#elif defined(EIGEN_VECTORIZE_SSE2)
#define ATTNPOS_ISA sse2
#elif defined(EIGEN_VECTORIZE_NEON)
#define ATTNPOS_ISA neon
#elif defined(EIGEN_VECTORIZE)
#define ATTNPOS_ISA simd128
#else
#define ATTNPOS_ISA no_simd
#endif

// So does the type Cpu, unless the CMake target attnpos::kernels chooses among the sets at run time.
#ifdef ATTNPOS_KERNELS
#define ATTNPOS_CPU_NAMESPACE precompiled
#else
#define ATTNPOS_CPU_NAMESPACE ATTNPOS_ISA
#endif

#define ATTNPOS_QUOTE(word) #word
#define ATTNPOS_NAME_OF(macro) ATTNPOS_QUOTE(macro)

namespace attnpos::inline ATTNPOS_CPU_NAMESPACE {
template <class Scalar>
struct Cpu;
}
