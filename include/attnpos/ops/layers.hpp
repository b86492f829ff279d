#pragma once

#include <cmath>

#include "attnpos/core/tape.hpp"
#include "attnpos/ops/layer_norm.hpp"
#include "attnpos/ops/linear.hpp"

// Operations together with their parameters.
namespace attnpos {

struct LinearOptions {
  Index inputs = 0;
  Index outputs = 0;
  bool bias = true;
  Index groups = 1;  // that many separate maps of `inputs` to `outputs`, side by side
};

/// The weight is [inputs, outputs]. Weight and bias start uniform within inputs^-0.5.
template <class Backend>
class Linear {
 public:
  Linear(const Scope<Backend>& scope, const LinearOptions& options) : groups_(options.groups) {
    const Initializer start = init::uniform(1 / std::sqrt(static_cast<double>(options.inputs)));
    weight_ = scope.parameter("weight", {options.inputs, options.outputs * groups_}, start);
    if (options.bias) bias_ = scope.parameter("bias", {1, options.outputs * groups_}, start);
  }

  Tensor<Backend> operator()(Tape<Backend>& tape, const Tensor<Backend>& x) const {
    return linear(x, tape.use(weight_), tape.use(bias_), groups_);
  }

 private:
  Index groups_;
  Parameter<Backend> weight_;
  Parameter<Backend> bias_;
};

template <class Backend>
class LayerNorm {
 public:
  LayerNorm(const Scope<Backend>& scope, Index width)
      : gain_(scope.parameter("weight", {1, width}, init::constant(1))),
        bias_(scope.parameter("bias", {1, width}, init::constant(0))) {}

  Tensor<Backend> operator()(Tape<Backend>& tape, const Tensor<Backend>& x) const {
    return layer_norm(x, tape.use(gain_), tape.use(bias_));
  }

 private:
  Parameter<Backend> gain_;
  Parameter<Backend> bias_;
};

}  // namespace attnpos
