#pragma once

#include <vector>

#include "attnpos/attention/batch.hpp"
#include "attnpos/attention/heads.hpp"

namespace attnpos {

/// Multi-head attention with its projections and a position encoding. Inputs are [tokens, width].
/// Const calls are safe from several threads.
template <class Encoding, class Backend = Cpu<float>>
class Attention {
 public:
  using Scalar = typename Backend::Scalar;

  explicit Attention(const AttentionOptions& options, const Encoding& encoding = {})
      : layer_(Scope<Backend>(parameters_, options.seed), options, encoding, 0) {}

  template <class Derived>
  HostMatrix<Scalar> operator()(const Eigen::DenseBase<Derived>& x, const Batch& batch = {}) const {
    Tape<Backend> tape(Gradients::off);
    return forward(tape, tape.constant(x), batch).to_matrix();
  }

  /// `x` continues the sequence in `cache`, which takes it in.
  template <class Derived>
  HostMatrix<Scalar> operator()(const Eigen::DenseBase<Derived>& x, Cache<Backend>& cache) const {
    Tape<Backend> tape(Gradients::off);
    auto y = self_attend(layer_.heads().continue_from(tape, cache, x.rows()), tape.constant(x)).to_matrix();
    detail_state(cache).length += x.rows();
    return y;
  }

  /// Queries from `x`; keys and values from `context`.
  template <class Queries, class Context>
  HostMatrix<Scalar> cross(const Eigen::DenseBase<Queries>& x, const Eigen::DenseBase<Context>& context,
                           const Batch& batch = {}) const {
    Tape<Backend> tape(Gradients::off);
    return cross(tape, tape.constant(x), tape.constant(context), batch).to_matrix();
  }

  template <class Derived>
  Inspection<Scalar> inspect(const Eigen::DenseBase<Derived>& x) const {
    Tape<Backend> tape(Gradients::off);
    std::vector<detail::Seen<Backend>> seen;
    self_attend({tape, Layout::packed({x.rows()}), nullptr, &seen}, tape.constant(x));
    return detail::split_by_head(seen.front(), options().heads);
  }

  /// On a tape, for training. The result has the batch's query rows.
  Tensor<Backend> forward(Tape<Backend>& tape, const Tensor<Backend>& x, const Batch& batch = {}) const {
    const auto& rows = detail_state(batch);
    return detail::unpack(
        rows.queries, self_attend({tape, rows.layout_for(x.rows(), x.rows())}, detail::pack(rows.keys, x)));
  }

  Tensor<Backend> cross(Tape<Backend>& tape, const Tensor<Backend>& x, const Tensor<Backend>& context,
                        const Batch& batch = {}) const {
    const auto& rows = detail_state(batch);
    const detail::Pass<Backend> pass{tape, rows.layout_for(x.rows(), context.rows())};
    const auto queries =
        layer_.heads().encode_input(pass, detail::pack(rows.queries, x), pass.layout.query_positions());
    const auto keys =
        layer_.heads().encode_input(pass, detail::pack(rows.keys, context), pass.fresh_positions());
    return detail::unpack(rows.queries, layer_(pass, queries, keys));
  }

  const AttentionOptions& options() const { return layer_.heads().options(); }
  Parameters<Backend>& parameters() { return parameters_; }
  const Parameters<Backend>& parameters() const { return parameters_; }

 private:
  Tensor<Backend> self_attend(const detail::Pass<Backend>& pass, const Tensor<Backend>& x) const {
    const auto encoded = layer_.heads().encode_input(pass, x, pass.fresh_positions());
    return layer_(pass, pass.query_rows(encoded), encoded);
  }

  Parameters<Backend> parameters_;
  detail::ProjectedHeads<Backend> layer_;
};

}  // namespace attnpos
