#pragma once

#include "attnpos/backend/cuda/attention/strip.hpp"

namespace attnpos::detail::gpu {

template <class S>
ATTNPOS_HOST_DEVICE S kept_share(const DropoutMask<Cuda<S>>& mask, const Query& q, Index key) {
  return mask.row_keys ? mask.factor(DropoutMask<Cuda<S>>::hash(mask.row_keys[q.row], q.head), key) : S{1};
}

/// Mask, softmax and dropout in one pass. Without dropout, `kept` is `scores`.
template <class S>
struct Softmax {
  Matrices<S> scores, kept;
  DropoutMask<Cuda<S>> dropout;
  Rows<S> weights_seen;
  Weights kind;
  ConstRows<S> sink;
  Matrices<S> sink_weights;

  ATTNPOS_HOST_DEVICE void operator()(const Strip<S>& strip, const Query& q) const {
    q.clear_unseen(kept, strip.keys);
    if (q.keys.size() == 0) return;
    const S logit = sink ? sink[group_of(q.head, strip.heads, sink.cols)] : hidden_score<S>;
    S peak = 0;
    S total = 1;
    if (kind == Weights::softmax) {
      peak = larger(hidden_score<S> / 2, logit);  // so that a query whose keys are all hidden gets zeros
      for (Index key = q.keys.begin; key < q.keys.end; ++key) peak = larger(peak, q.at(scores, key));
      total = flushed_exp(logit - peak);
      for (Index key = q.keys.begin; key < q.keys.end; ++key) total += flushed_exp(q.at(scores, key) - peak);
      if (total == 0) total = 1;
    }
    q.at(sink_weights, 0) = flushed_exp(logit - peak) / total;
    for (Index key = q.keys.begin; key < q.keys.end; ++key) {
      const S weight = q.at(scores, key) =
          flushed_exp(smaller(q.at(scores, key) - peak, S{largest_exponent<S>})) / total;
      if (dropout.row_keys) q.at(kept, key) = weight * kept_share(dropout, q, key);
      if (weights_seen) weights_seen(q.head * strip.query_rows + q.row, key) = weight;
    }
  }
};

/// Turns the kept weights' gradient g into the scores': kept g - weight (sum of kept g).
template <class S>
struct SoftmaxBackward {
  Matrices<S> weights, kept, gradient;
  Weights kind;
  Rows<S> sink_gradient;
  Matrices<S> sink_weights;

  ATTNPOS_HOST_DEVICE void operator()(const Strip<S>& strip, const Query& q) const {
    q.clear_unseen(gradient, strip.keys);
    S mean = 0;
    for (Index key = q.keys.begin; kind == Weights::softmax && key < q.keys.end; ++key)
      mean += q.at(kept, key) * q.at(gradient, key);
    if (sink_gradient && q.keys.size() > 0)
      atomic_add(&sink_gradient[group_of(q.head, strip.heads, sink_gradient.cols)],
                 -q.at(sink_weights, 0) * mean);
    for (Index key = q.keys.begin; key < q.keys.end; ++key)
      q.at(gradient, key) = q.at(kept, key) * q.at(gradient, key) - q.at(weights, key) * mean;
  }
};

}  // namespace attnpos::detail::gpu
