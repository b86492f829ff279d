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
    const Index outputs =
        checked_size("Linear: outputs", options.outputs, 0) * checked_size("Linear: groups", groups_);
    weight_ = scope.parameter("weight", {options.inputs, outputs}, start);
    if (options.bias) bias_ = scope.parameter("bias", {1, outputs}, start);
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
  LayerNorm(const Scope<Backend>& scope, Index width, double epsilon = 1e-5, bool bias = true)
      : epsilon_(epsilon),
        gain_(scope.parameter("weight", {1, width}, init::constant(1))),
        bias_(bias ? scope.parameter("bias", {1, width}, init::constant(0)) : Parameter<Backend>{}) {}

  Tensor<Backend> operator()(Tape<Backend>& tape, const Tensor<Backend>& x) const {
    return layer_norm(x, tape.use(gain_), tape.use(bias_), epsilon_);
  }

 private:
  double epsilon_;
  Parameter<Backend> gain_;
  Parameter<Backend> bias_;
};

/// An input several times as wide is normalised head by head.
template <class Backend>
class RMSNorm {
 public:
  RMSNorm(const Scope<Backend>& scope, Index width, double epsilon = 1e-5)
      : epsilon_(epsilon), gain_(scope.parameter("weight", {1, width}, init::constant(1))) {}

  Tensor<Backend> operator()(Tape<Backend>& tape, const Tensor<Backend>& x) const {
    return rms_norm(x, tape.use(gain_), epsilon_);
  }

 private:
  double epsilon_;
  Parameter<Backend> gain_;
};

/// A row for each token. They start normal, with deviation width^-0.5.
template <class Backend>
class TokenEmbedding {
 public:
  TokenEmbedding(const Scope<Backend>& scope, Index vocabulary, Index width)
      : weight_(scope.parameter("weight", {vocabulary, width},
                                init::normal(std::pow(static_cast<double>(width), -0.5)))) {}

  Tensor<Backend> operator()(Tape<Backend>& tape, const Indices& tokens) const {
    const Index vocabulary = weight_.shape().rows;
    for (const Index token : tokens)
      require(0 <= token && token < vocabulary, "token id ", token, " is outside a vocabulary of ",
              vocabulary, " (0 to ", vocabulary - 1, ")");
    return take_rows(tape.use(weight_), tokens);
  }

  /// The same rows as an output layer: [rows of x, vocabulary].
  Tensor<Backend> logits(Tape<Backend>& tape, const Tensor<Backend>& x) const {
    return matmul_transposed(x, tape.use(weight_));
  }

  const Parameter<Backend>& weight() const { return weight_; }

 private:
  Parameter<Backend> weight_;
};

}  // namespace attnpos
