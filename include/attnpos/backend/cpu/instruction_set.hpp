#pragma once

#include <Eigen/Core>

// The CPU backend lives in an inline namespace per instruction set, so source files built with different
// flags link without sharing kernels.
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

// A program whose kernels are all precompiled may give the type Cpu one namespace in all its files.
#ifndef ATTNPOS_CPU_NAMESPACE
#define ATTNPOS_CPU_NAMESPACE ATTNPOS_ISA
#endif

namespace attnpos::inline ATTNPOS_CPU_NAMESPACE {
template <class Scalar>
struct Cpu;
}
