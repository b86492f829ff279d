#pragma once

#include "attnpos/kernel/cuda/thrust/strip.hpp"

namespace attnpos::detail::gpu {

/// Mask, softmax and dropout in one pass. Without dropout, `kept` is `scores`.
template <class S>
struct Softmax {
  Matrices<S> scores, kept;
  DropoutMask<S> dropout;
  kernel::MutableView revealed;
  Weights kind;
  kernel::View sink;
  Matrices<S> sink_weights;
  kernel::MutableView lse;

  ATTNPOS_HOST_DEVICE void operator()(const Strip& strip, const Query& q) const {
    q.clear_unseen(kept, strip.keys);
    if (q.spare()) return;
    const S logit = sink ? *q.row<const S>(sink) : hidden_score<S>;
    S peak = 0;
    S total = 1;
    if (kind == Weights::softmax) {
      peak = larger(hidden_score<S> / 2, logit);  // so that a query whose keys are all hidden gets zeros
      for (Index key = q.keys.begin; key < q.keys.end; ++key) peak = larger(peak, q.at(scores, key));
      double sum = flushed_exp(logit - peak);  // beside one strong key, a float would lose the others
      for (Index key = q.keys.begin; key < q.keys.end; ++key) sum += flushed_exp(q.at(scores, key) - peak);
      if (lse) *q.row<S>(lse) = log_sum_exp(peak, static_cast<S>(sum));
      total = sum == 0 ? 1 : static_cast<S>(sum);
    }
    q.at(sink_weights, 0) = flushed_exp(logit - peak) / total;
    for (Index key = q.keys.begin; key < q.keys.end; ++key) {
      const S weight = q.at(scores, key) = flushed_exp(q.at(scores, key) - peak) / total;
      if (dropout)
        q.at(kept, key) = weight * dropout.factor(dropout.hash(dropout.row_keys[q.own.number], q.head), key);
      if (revealed) q.row<S>(revealed)[key] = weight;
    }
  }
};

/// Turns the kept weights' gradient g into the scores': kept g - weight (sum of kept g - lse's gradient).
template <class S>
struct SoftmaxBackward {
  Matrices<S> weights, kept, gradient;
  Weights kind;
  kernel::MutableView sink_gradient;
  Matrices<S> sink_weights;
  kernel::View lse_gradient;

  ATTNPOS_HOST_DEVICE void operator()(const Strip& strip, const Query& q) const {
    q.clear_unseen(gradient, strip.keys);
    if (q.spare()) return;
    double sum = lse_gradient ? -*q.row<const S>(lse_gradient) : 0;
    for (Index key = q.keys.begin; kind == Weights::softmax && key < q.keys.end; ++key)
      sum += q.at(kept, key) * q.at(gradient, key);
    const auto mean = static_cast<S>(sum);
    if (sink_gradient) atomic_add(q.row<S>(sink_gradient), -q.at(sink_weights, 0) * mean);
    for (Index key = q.keys.begin; key < q.keys.end; ++key)
      q.at(gradient, key) = q.at(kept, key) * q.at(gradient, key) - q.at(weights, key) * mean;
  }
};

}  // namespace attnpos::detail::gpu
