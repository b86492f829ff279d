#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "attnpos/attention/projected_heads.hpp"

namespace attnpos {

/// As in AttentionOptions, but not causal unless asked.
struct CrossAttentionOptions {
  Index width = 0;
  Index heads = 1;
  Index kv_heads = 0;
  Index head_size = 0;
  Index context_width = 0;  // 0: the width
  bool causal = false;      // if true, query i sees the context's tokens 0 to i
  std::optional<double> score_scale = {};
  double dropout = 0;
  bool bias = true;
  std::uint64_t seed = 0;
  bool query_key_norm = false;
};

/// Queries from one sequence, keys and values from another. Both number their tokens from 0, and each has a
/// Batch of its own. Encodings of the input belong to the two models around it, and are refused.
template <class Encoding, class Backend = Cpu<float>>
class CrossAttention {
 public:
  using Scalar = typename Backend::Scalar;

  explicit CrossAttention(const CrossAttentionOptions& options, const Encoding& encoding = {})
      : CrossAttention(Scope<Backend>(options.seed), options, encoding) {}

  CrossAttention(const Scope<Backend>& scope, const CrossAttentionOptions& o, const Encoding& encoding = {})
      : options_(o),
        parameters_(scope.parameters()),
        layer_(scope.as_root(),
               {.width = o.width,
                .heads = o.heads,
                .kv_heads = o.kv_heads,
                .head_size = o.head_size,
                .causal = o.causal,
                .score_scale = o.score_scale,
                .dropout = o.dropout,
                .bias = o.bias,
                .layer = scope.number_among("cross-attention"),
                .query_key_norm = o.query_key_norm},
               encoding, scope.full_name("").empty() ? 1 : 0, o.context_width) {
    layer_.heads().refuse_input_encodings();
  }

  template <class Queries, class Context>
  HostMatrix<Scalar> operator()(const Eigen::DenseBase<Queries>& x, const Eigen::DenseBase<Context>& context,
                                const Batch& batch = {}, const Batch& context_batch = {}) const {
    Tape<Backend> tape(Gradients::off, parameters());
    return forward(tape, tape.borrow(x), tape.borrow(context), batch, context_batch).to_matrix();
  }

  template <class Queries, class Context>
  Inspection<Scalar> inspect(const Eigen::DenseBase<Queries>& x,
                             const Eigen::DenseBase<Context>& context) const {
    Tape<Backend> tape(Gradients::off, parameters());
    std::vector<detail::Seen<Backend>> seen;
    attend(tape, tape.constant(x), tape.constant(context), {}, {}, &seen);
    return detail::split_by_head(seen.front(), options_.heads);
  }

  Tensor<Backend> forward(Tape<Backend>& tape, const Tensor<Backend>& x, const Tensor<Backend>& context,
                          const Batch& batch = {}, const Batch& context_batch = {}) const {
    return attend(tape, x, context, batch, context_batch, nullptr);
  }

  /// Empties the cache, and gives it the keys and values of one context.
  void remember(Tape<Backend>& tape, const Tensor<Backend>& context, Cache<Backend>& cache,
                const Batch& context_batch = {}) const {
    auto projected = layer_.for_cache(tape, detail::context_of(tape, context, context_batch));
    cache.clear();
    layer_.heads().claim(cache).contexts[layer_.heads().options().layer] = std::move(projected);
  }

  /// The next queries, against the saved context. The tape must be one with `Gradients::off`.
  Tensor<Backend> forward(Tape<Backend>& tape, const Tensor<Backend>& x, Cache<Backend>& cache,
                          const Batch& batch = {}) const {
    const auto pass = detail::Pass<Backend>::after(tape, layer_.heads().claim(cache), batch, x.rows());
    auto y = layer_.across(pass, x);
    pass.commit();
    return y;
  }

  const CrossAttentionOptions& options() const { return options_; }
  Parameters<Backend>& parameters() { return parameters_; }
  const Parameters<Backend>& parameters() const { return parameters_; }

 private:
  Tensor<Backend> attend(Tape<Backend>& tape, const Tensor<Backend>& x, const Tensor<Backend>& context,
                         const Batch& batch, const Batch& context_batch,
                         std::vector<detail::Seen<Backend>>* seen) const {
    const auto& rows = detail_state(batch);
    const auto other = detail::context_of(tape, context, context_batch);
    auto pass = detail::Pass<Backend>::over(tape, batch, x.rows(), x.rows());
    pass.context = &other;
    const auto tokens = detail::pack(rows.keys, x);
    require(tokens.rows() == pass.layout.key_rows(), "cross-attention: the queries have ", tokens.rows(),
            " rows, but their batch has ", pass.layout.key_rows(),
            " tokens; the context has a batch of its own");
    return detail::unpack(rows.queries, layer_.across(pass, pass.query_rows(tokens), seen));
  }

  CrossAttentionOptions options_;
  Parameters<Backend> parameters_;
  detail::ProjectedHeads<Backend> layer_;
};

}  // namespace attnpos
