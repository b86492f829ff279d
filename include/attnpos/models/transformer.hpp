#pragma once

#include <vector>

#include "attnpos/models/stack.hpp"

namespace attnpos {

/// A stack of blocks, from embeddings [tokens, width] to the last norm. It applies an encoding of the input
/// once, and every other in each layer. Const calls are safe from several threads.
template <class Encoding, class Backend = Cpu<float>>
class Transformer {
 public:
  using Scalar = typename Backend::Scalar;

  explicit Transformer(const TransformerOptions& options, const Encoding& encoding = {})
      : Transformer(Scope<Backend>(options.seed), options, encoding) {}

  /// As a part of a larger model, whose parameters it adds to.
  Transformer(const Scope<Backend>& scope, const TransformerOptions& options, const Encoding& encoding = {})
      : options_(options), parameters_(scope.parameters()), stack_(scope.as_root(), options, encoding) {}

  /// The result has the batch's query rows; the last block computes only those.
  Tensor<Backend> forward(Tape<Backend>& tape, const Tensor<Backend>& x, const Batch& batch = {}) const {
    return stack_.forward(tape, x, batch, {}, {}, nullptr);
  }

  /// With `cross_attention`: each sequence also attends to the whole of its own in `context`.
  Tensor<Backend> forward(Tape<Backend>& tape, const Tensor<Backend>& x, const Batch& batch,
                          const Tensor<Backend>& context, const Batch& context_batch = {}) const {
    return stack_.forward(tape, x, batch, context, context_batch, nullptr);
  }

  /// `x` continues the sequence in `cache`, which takes it in. The batch may give its positions. The tape
  /// must be one with `Gradients::off`.
  Tensor<Backend> forward(Tape<Backend>& tape, const Tensor<Backend>& x, Cache<Backend>& cache,
                          const Batch& batch = {}) const {
    return stack_.extend(tape, x, cache, batch, x.rows());
  }

  /// The same for the last row alone.
  Tensor<Backend> forward_last(Tape<Backend>& tape, const Tensor<Backend>& x, Cache<Backend>& cache,
                               const Batch& batch = {}) const {
    return stack_.extend(tape, x, cache, batch, 1);
  }

  /// With `cross_attention`: empties the cache, and gives it each block's keys and values of one context.
  void remember(Tape<Backend>& tape, const Tensor<Backend>& context, Cache<Backend>& cache,
                const Batch& context_batch = {}) const {
    stack_.remember(tape, context, cache, context_batch);
  }

  template <class Derived>
  HostMatrix<Scalar> operator()(const Eigen::DenseBase<Derived>& x, const Batch& batch = {}) const {
    Tape<Backend> tape(Gradients::off, parameters());
    return forward(tape, tape.borrow(x), batch).to_matrix();
  }

  template <class Derived>
  HostMatrix<Scalar> operator()(const Eigen::DenseBase<Derived>& x, Cache<Backend>& cache,
                                const Batch& batch = {}) const {
    Tape<Backend> tape(Gradients::off, parameters());
    return forward(tape, tape.borrow(x), cache, batch).to_matrix();
  }

  /// Each layer's self-attention.
  std::vector<Inspection<Scalar>> inspect(const Tensor<Backend>& x, const Batch& batch = {},
                                          const Tensor<Backend>& context = {},
                                          const Batch& context_batch = {}) const {
    Tape<Backend> tape(Gradients::off, parameters());
    std::vector<detail::Seen<Backend>> seen;
    stack_.forward(tape, tape.constant(x), batch, context ? tape.constant(context) : context, context_batch,
                   &seen);
    std::vector<Inspection<Scalar>> layers;
    for (const auto& layer : seen) layers.push_back(detail::split_by_head(layer, options_.heads));
    return layers;
  }

  template <class Derived>
  std::vector<Inspection<Scalar>> inspect(const Eigen::DenseBase<Derived>& x, const Batch& batch = {}) const {
    return inspect(Tensor<Backend>(x), batch);
  }

  const TransformerOptions& options() const { return options_; }
  /// Of one made from a Scope, those of the whole model.
  Parameters<Backend>& parameters() { return parameters_; }
  const Parameters<Backend>& parameters() const { return parameters_; }

 private:
  TransformerOptions options_;
  Parameters<Backend> parameters_;
  detail::Stack<Backend> stack_;
};

}  // namespace attnpos
