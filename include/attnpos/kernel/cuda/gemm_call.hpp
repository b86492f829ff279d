#pragma once

#include <climits>

#include "attnpos/core/error.hpp"
#include "attnpos/core/view.hpp"

namespace attnpos::detail::gpu {

/// The arguments of cuBLAS's strided batched product: c = alpha op(a) op(b) + beta c, all column-major.
template <class S>
struct GemmCall {
  bool transpose_a, transpose_b;
  int m, n, k;
  const S* a;
  int lda;
  long long stride_a;
  const S* b;
  int ldb;
  long long stride_b;
  S beta;
  S* c;
  int ldc;
  long long stride_c;
  int batches;
  S alpha = 1;
  bool bfloat16 = false, tf32 = false;  // the factors may be rounded to it
};

/// Equal products at fixed distances, in elements.
struct Batches {
  Index count = 1;
  Index out_stride = 0;
  Index left_stride = 0;
  Index right_stride = 0;
};

/// A row-major matrix read as column-major is its transpose, so out = left right becomes
/// out^T = right^T left^T: the factors swap places and keep their flags.
template <class Backend, class S>
GemmCall<S> gemm_call(BasicView<S, Backend> out, const Factor<Backend>& left, const Factor<Backend>& right,
                      bool accumulate, const Batches& batches = {}) {
  const auto narrow = [](Index n) {
    require(n <= INT_MAX, "cuBLAS takes sizes up to ", INT_MAX, ", got ", n);
    return static_cast<int>(n);
  };
  const auto leading = [&](Index stride) { return narrow(larger<Index>(stride, 1)); };
  return {right.transposed,
          left.transposed,
          narrow(out.cols),
          narrow(out.rows),
          narrow(left.cols()),
          right.matrix.data,
          leading(right.matrix.stride),
          batches.right_stride,
          left.matrix.data,
          leading(left.matrix.stride),
          batches.left_stride,
          accumulate ? S{1} : S{0},
          out.data,
          leading(out.stride),
          batches.out_stride,
          narrow(batches.count)};
}

}  // namespace attnpos::detail::gpu
