#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "attnpos/attention/heads.hpp"

namespace attnpos {

template <class Backend>
struct CallOptions {
  Batch batch = {};
  /// [keys, width], for the encodings that read it: Forgetting, and CoPE with separate gate keys.
  Tensor<Backend> layer_input = {};
  /// Chooses dropout's masks. Absent: those of the tape, or else new ones in each call that records
  /// gradients.
  std::optional<Index> dropout_step = {};
};

template <class Scalar>
struct AttentionGradients {
  HostMatrix<Scalar> queries, keys, values, layer_input;
  std::map<std::string, HostMatrix<Scalar>> parameters;  // of the encoding
};

template <class Encoding, class Backend>
class AttentionFunction;

/// A forward pass that can go backward once. It owns all that it needs.
template <class Backend>
class AttentionCall {
 public:
  using Scalar = typename Backend::Scalar;

  HostMatrix<Scalar> output() const { return output_.to_matrix(); }

  template <class Derived>
  AttentionGradients<Scalar> backward(const Eigen::DenseBase<Derived>& output_gradient) {
    tape_->backward(output_, tape_->borrow(output_gradient));
    const auto of = [&](const Tensor<Backend>& x) {
      return x ? tape_->gradient(x).to_matrix() : HostMatrix<Scalar>{};
    };
    AttentionGradients<Scalar> gradients{of(queries_), of(keys_), of(values_), of(layer_input_), {}};
    for (const auto& parameter : parameters_)
      gradients.parameters[parameter.name()] = tape_->gradient(parameter).to_matrix();
    return gradients;
  }

 private:
  template <class, class>
  friend class AttentionFunction;
  explicit AttentionCall(const Parameters<Backend>& model)
      : tape_(std::make_unique<Tape<Backend>>(Gradients::on, model)) {}

  std::unique_ptr<Tape<Backend>> tape_;
  Tensor<Backend> queries_, keys_, values_, layer_input_, output_;
  std::vector<Parameter<Backend>> parameters_;
};

/// Attention on the caller's own queries, keys and values, each [tokens, heads * head size] with the
/// heads side by side. It has no projections; its only parameters are the encoding's.
template <class Encoding, class Backend = Cpu<float>>
class AttentionFunction {
 public:
  using Scalar = typename Backend::Scalar;

  explicit AttentionFunction(const AttentionOptions& options, const Encoding& encoding = {})
      : AttentionFunction(Scope<Backend>(options.seed), options, encoding) {}

  AttentionFunction(const Scope<Backend>& scope, const AttentionOptions& options,
                    const Encoding& encoding = {})
      : parameters_(scope.parameters()), heads_(scope.as_root(), options, encoding, 0) {
    heads_.refuse_input_encodings();
  }

  template <class Q, class K, class V>
  HostMatrix<Scalar> operator()(const Eigen::DenseBase<Q>& q, const Eigen::DenseBase<K>& k,
                                const Eigen::DenseBase<V>& v, const CallOptions<Backend>& call = {}) const {
    Tape<Backend> tape(Gradients::off, parameters());
    return forward(tape, tape.borrow(q), tape.borrow(k), tape.borrow(v), call).to_matrix();
  }

  /// The rows continue the sequence in `cache`, which takes them in.
  template <class Q, class K, class V>
  HostMatrix<Scalar> operator()(const Eigen::DenseBase<Q>& q, const Eigen::DenseBase<K>& k,
                                const Eigen::DenseBase<V>& v, Cache<Backend>& cache,
                                const Tensor<Backend>& layer_input = {}, const Batch& batch = {}) const {
    Tape<Backend> tape(Gradients::off, parameters());
    return forward(tape, tape.borrow(q), tape.borrow(k), tape.borrow(v), cache, layer_input, batch)
        .to_matrix();
  }

  /// The same on a tape with `Gradients::off`.
  Tensor<Backend> forward(Tape<Backend>& tape, const Tensor<Backend>& q, const Tensor<Backend>& k,
                          const Tensor<Backend>& v, Cache<Backend>& cache,
                          const Tensor<Backend>& layer_input = {}, const Batch& batch = {}) const {
    const auto pass = heads_.continue_from(tape, cache, batch, q.rows());
    auto y = heads_.attend(pass, q, k, v, layer_input);
    pass.commit();
    return y;
  }

  template <class Q, class K, class V>
  AttentionCall<Backend> forward(const Eigen::DenseBase<Q>& q, const Eigen::DenseBase<K>& k,
                                 const Eigen::DenseBase<V>& v, CallOptions<Backend> options = {}) const {
    AttentionCall<Backend> call(parameters_);
    Tape<Backend>& tape = *call.tape_;
    call.queries_ = tape.variable(q);
    call.keys_ = tape.variable(k);
    call.values_ = tape.variable(v);
    if (options.layer_input) options.layer_input = call.layer_input_ = tape.variable(options.layer_input);
    call.output_ = forward(tape, call.queries_, call.keys_, call.values_, options);
    for (const auto& [name, parameter] : parameters_) call.parameters_.push_back(parameter);
    return call;
  }

  /// On the caller's tape, with no copies to or from the host.
  Tensor<Backend> forward(Tape<Backend>& tape, const Tensor<Backend>& q, const Tensor<Backend>& k,
                          const Tensor<Backend>& v, const CallOptions<Backend>& call = {}) const {
    return detail::unpack(detail_state(call.batch).queries, attend(tape, q, k, v, call, nullptr));
  }

  /// Padding has no rows or columns in the result.
  template <class Q, class K, class V>
  Inspection<Scalar> inspect(const Eigen::DenseBase<Q>& q, const Eigen::DenseBase<K>& k,
                             const Eigen::DenseBase<V>& v, const CallOptions<Backend>& call = {}) const {
    Tape<Backend> tape(Gradients::off, parameters());
    std::vector<detail::Seen<Backend>> seen;
    attend(tape, tape.constant(q), tape.constant(k), tape.constant(v), call, &seen);
    return detail::split_by_head(seen.front(), options().heads);
  }

  const AttentionOptions& options() const { return heads_.options(); }
  Parameters<Backend>& parameters() { return parameters_; }
  const Parameters<Backend>& parameters() const { return parameters_; }

 private:
  /// Dropout for one call, which leaves the caller's tape as it was.
  struct OwnDropout {
    Tape<Backend>& tape;
    std::optional<Random> before = tape.dropout_stream();

    OwnDropout(Tape<Backend>& on, std::uint64_t seed, Index step) : tape(on) {
      tape.enable_dropout(seed, step);
    }
    OwnDropout(const OwnDropout&) = delete;
    ~OwnDropout() { detail_set_dropout(tape, before); }
  };

  Tensor<Backend> attend(Tape<Backend>& tape, const Tensor<Backend>& q, const Tensor<Backend>& k,
                         const Tensor<Backend>& v, const CallOptions<Backend>& call,
                         std::vector<detail::Seen<Backend>>* seen) const {
    std::optional<OwnDropout> own;
    if (call.dropout_step || (options().dropout > 0 && tape.records() && !tape.dropout_stream()))
      own.emplace(tape, options().seed, call.dropout_step ? *call.dropout_step : (*dropout_steps_)++);
    const auto& rows = detail_state(call.batch);
    require(rows.layout || !options().causal || q.rows() <= k.rows(), "causal attention takes its ", q.rows(),
            " queries as the last of the keys, but there are only ", k.rows(),
            "; between two texts, set causal to false");
    auto pass = detail::Pass<Backend>::over(tape, call.batch, q.rows(), k.rows());
    pass.seen = seen;
    return heads_.attend(pass, detail::pack(rows.queries, q), detail::pack(rows.keys, k),
                         detail::pack(rows.keys, v), detail::pack(rows.keys, call.layer_input));
  }

  Parameters<Backend> parameters_;
  detail::Heads<Backend> heads_;
  std::unique_ptr<std::atomic<Index>> dropout_steps_ = std::make_unique<std::atomic<Index>>(0);
};

}  // namespace attnpos
