#pragma once

#include <vector>

#include "attnpos/attention/projected_heads.hpp"

namespace attnpos {

/// Multi-head attention with its projections and a position encoding. Inputs are [tokens, width].
/// Const calls are safe from several threads.
template <class Encoding, class Backend = Cpu<float>>
class Attention {
 public:
  using Scalar = typename Backend::Scalar;

  explicit Attention(const AttentionOptions& options, const Encoding& encoding = {})
      : Attention(Scope<Backend>(options.seed), options, encoding) {}

  /// As a layer of a larger model, whose parameters it adds to.
  Attention(const Scope<Backend>& scope, const AttentionOptions& options, const Encoding& encoding = {})
      : parameters_(scope.parameters()), layer_(scope.as_root(), options, encoding, 0) {}

  template <class Derived>
  HostMatrix<Scalar> operator()(const Eigen::DenseBase<Derived>& x, const Batch& batch = {}) const {
    Tape<Backend> tape(Gradients::off, parameters());
    return forward(tape, tape.borrow(x), batch).to_matrix();
  }

  /// `x` continues the sequence in `cache`, which takes it in. The batch may give its positions.
  template <class Derived>
  HostMatrix<Scalar> operator()(const Eigen::DenseBase<Derived>& x, Cache<Backend>& cache,
                                const Batch& batch = {}) const {
    Tape<Backend> tape(Gradients::off, parameters());
    return forward(tape, tape.borrow(x), cache, batch).to_matrix();
  }

  /// The last `count` rows of the output. The other tokens serve only as keys.
  template <class Derived>
  HostMatrix<Scalar> last_tokens(const Eigen::DenseBase<Derived>& x, Index count) const {
    require(0 <= count && count <= x.rows(), "last_tokens: there are ", x.rows(), " tokens, not ", count);
    return (*this)(x, Layout::packed({count}, {x.rows()}));
  }

  /// Padding has no rows or columns in the result.
  template <class Derived>
  Inspection<Scalar> inspect(const Eigen::DenseBase<Derived>& x, const Batch& batch = {}) const {
    Tape<Backend> tape(Gradients::off, parameters());
    std::vector<detail::Seen<Backend>> seen;
    auto pass = Pass::over(tape, batch, x.rows(), x.rows());
    pass.seen = &seen;
    self_attend(pass, detail::pack(detail_state(batch).keys, tape.constant(x)));
    return detail::split_by_head(seen.front(), options().heads);
  }

  /// On a tape, for training. The result has the batch's query rows.
  Tensor<Backend> forward(Tape<Backend>& tape, const Tensor<Backend>& x, const Batch& batch = {}) const {
    const auto& rows = detail_state(batch);
    return detail::unpack(
        rows.queries, self_attend(Pass::over(tape, batch, x.rows(), x.rows()), detail::pack(rows.keys, x)));
  }

  /// The tape must be one with `Gradients::off`.
  Tensor<Backend> forward(Tape<Backend>& tape, const Tensor<Backend>& x, Cache<Backend>& cache,
                          const Batch& batch = {}) const {
    const auto pass = layer_.heads().continue_from(tape, cache, batch, x.rows());
    auto y = self_attend(pass, x);
    pass.commit();
    return y;
  }

  const AttentionOptions& options() const { return layer_.heads().options(); }
  /// Of a layer made from a Scope, those of the whole model.
  Parameters<Backend>& parameters() { return parameters_; }
  const Parameters<Backend>& parameters() const { return parameters_; }

  friend const detail::ProjectedHeads<Backend>& detail_state(const Attention& attention) {
    return attention.layer_;
  }

 private:
  using Pass = detail::Pass<Backend>;

  Tensor<Backend> self_attend(const Pass& pass, const Tensor<Backend>& x) const {
    const auto encoded = layer_.heads().encode_input(pass, x);
    return layer_(pass, pass.query_rows(encoded), encoded);
  }

  Parameters<Backend> parameters_;
  detail::ProjectedHeads<Backend> layer_;
};

}  // namespace attnpos
