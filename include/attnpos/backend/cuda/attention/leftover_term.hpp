#pragma once

#include "attnpos/backend/cuda/attention/strip_term.hpp"

namespace attnpos::detail::gpu {

template <class S>
struct LeftoverPass {
  Operand<Cuda<S>> values;
  Matrices<S> weights;
  Matrices<S> output;  // backward, its gradient
  Matrices<S> weights_gradient;
  Sweep direction;

  ATTNPOS_HOST_DEVICE void operator()(const Strip<S>&, const Query& q) const {
    if (q.row < 0) return;
    S rest = 1;
    for (Index key = q.keys.begin; key < q.keys.end; ++key) rest -= q.at(weights, key);
    S taken = 0;
    for (Index c = 0; c < output.cols; ++c) {
      S& own = output(q.matrix, q.lane, c);
      const Index column = q.head * output.cols + c;
      if (direction == Sweep::forward) own += rest * values.value(q.row, column);
      if (direction == Sweep::backward) values.gradient(q.row, column) += rest * own;
      taken += own * values.value(q.row, column);
    }
    for (Index key = q.keys.begin; direction == Sweep::backward && key < q.keys.end; ++key)
      q.at(weights_gradient, key) -= taken;
  }
};

template <class S>
class LeftoverStrips final : public StripTerm<S> {
 public:
  explicit LeftoverStrips(const LeftoverTerm<Cuda<S>>& term) : values_(term.values) {}

  void add_scores(const Strip<S>&, Matrices<S>) override {}
  void add_scores_backward(const Strip<S>&, Matrices<S>) override {}

  void add_output(const Strip<S>& strip, Matrices<S> weights, const Tile<S>& output) override {
    for_each_query(strip, LeftoverPass<S>{values_, weights, output.sums, {}, Sweep::forward});
  }
  void add_output_backward(const Strip<S>& strip, Matrices<S> weights, const Tile<S>& output_gradient,
                           Matrices<S> weights_gradient) override {
    for_each_query(
        strip, LeftoverPass<S>{values_, weights, output_gradient.values, weights_gradient, Sweep::backward});
  }

 private:
  Operand<Cuda<S>> values_;
};

}  // namespace attnpos::detail::gpu
