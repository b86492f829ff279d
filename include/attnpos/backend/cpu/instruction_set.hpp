#pragma once

#include <Eigen/Core>

// The CPU backend lives in an inline namespace per instruction set, so source files built with different
// flags link without sharing kernels. A program whose kernels are all precompiled may name one for all files.
#ifndef ATTNPOS_ISA
#if defined(EIGEN_VECTORIZE_AVX512)
#define ATTNPOS_ISA avx512
#elif defined(EIGEN_VECTORIZE_AVX2) && defined(EIGEN_VECTORIZE_FMA)
#define ATTNPOS_ISA avx2
#elif defined(EIGEN_VECTORIZE_AVX)
#define ATTNPOS_ISA avx
#elif defined(EIGEN_VECTORIZE)
#define ATTNPOS_ISA simd128
#else
#define ATTNPOS_ISA no_simd
#endif
#endif

namespace attnpos::inline ATTNPOS_ISA {
template <class Scalar>
struct Cpu;
}
