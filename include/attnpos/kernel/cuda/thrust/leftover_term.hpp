#pragma once

#include "attnpos/kernel/cuda/thrust/strip_term.hpp"

namespace attnpos::detail::gpu {

template <class S>
struct LeftoverPass {
  Operand values;
  Matrices<S> weights;
  Matrices<S> output;  // backward, its gradient
  Matrices<S> weights_gradient;
  bool backward;

  ATTNPOS_HOST_DEVICE void operator()(const Strip&, const Query& q) const {
    if (q.spare()) return;
    S rest = 1;
    for (Index key = q.keys.begin; key < q.keys.end; ++key) rest -= q.at(weights, key);
    S taken = 0;
    for (Index c = 0; c < output.cols; ++c) {
      S& own = output(q.matrix, q.lane, c);
      const S value = q.row<const S>(values)[c];
      if (!backward) own += rest * value;
      if (values.gradient) q.row<S>(values.gradient)[c] += rest * own;
      taken += own * value;
    }
    for (Index key = q.keys.begin; backward && key < q.keys.end; ++key) q.at(weights_gradient, key) -= taken;
  }
};

template <class S>
class LeftoverStrips final : public StripTerm<S> {
 public:
  explicit LeftoverStrips(const Operand& values) : values_(values) {}

  void add_output(const Strip& strip, Matrices<S> weights, const Tile<S>& output) override {
    for_each_query(strip, LeftoverPass<S>{values_, weights, output.sums, {}, false});
  }
  void add_output_backward(const Strip& strip, Matrices<S> weights, const Tile<S>& output_gradient,
                           Matrices<S> weights_gradient) override {
    for_each_query(strip, LeftoverPass<S>{values_, weights, output_gradient.values, weights_gradient, true});
  }

 private:
  Operand values_;
};

}  // namespace attnpos::detail::gpu
