#pragma once

#include "attnpos/backend/cuda/elementwise.hpp"

namespace attnpos::detail::gpu {

template <class S>
void product(const Product<Cuda<S>>& p) {
  if (p.out.rows == 0 || p.out.cols == 0) return;
  const bool empty_sum = p.left.cols() == 0;
  if (p.initial ? p.initial.data != p.out.data : empty_sum) add<S>(p.out, p.initial);
  if (empty_sum) return;
  GemmCall<S> call = gemm_call(p.out, p.left, p.right, static_cast<bool>(p.initial));
  call.bfloat16 = std::is_same_v<S, float> && p.of_layer && cuda_bfloat16;
  call.tf32 = cuda_tf32;
  gemm(stream(), call);
}

}  // namespace attnpos::detail::gpu
