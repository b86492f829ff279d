#pragma once

#include <map>
#include <optional>
#include <vector>

#include "attnpos/models/block.hpp"
#include "attnpos/ops/ops.hpp"

namespace attnpos::detail {

/// A Transformer with its encoding's type erased, so that it is compiled once.
template <class Backend>
class Stack {
 public:
  Stack(const Scope<Backend>& scope, TransformerOptions options, const AnyEncoding<Backend>& encoding);

  /// `context` is absent without cross-attention. With `seen`, each block adds what it did.
  Tensor<Backend> forward(Tape<Backend>& tape, const Tensor<Backend>& x, const Batch& batch,
                          const Tensor<Backend>& context, const Batch& context_batch,
                          std::vector<Seen<Backend>>* seen) const;

  /// Gives the last `wanted` rows.
  Tensor<Backend> extend(Tape<Backend>& tape, const Tensor<Backend>& x, Cache<Backend>& cache,
                         const Batch& batch, Index wanted) const;

  void remember(Tape<Backend>& tape, const Tensor<Backend>& context, Cache<Backend>& cache,
                const Batch& batch) const;

 private:
  const Heads<Backend>& first_heads() const { return blocks_.front().heads(); }

  void require_cross_attention() const {
    require(blocks_.front().cross_attention() != nullptr,
            "Transformer: it was given a context, but cross_attention is false");
  }

  /// Only the last block can leave out the tokens that are not among the pass's queries.
  Tensor<Backend> run(const Pass<Backend>& pass, const Tensor<Backend>& input) const {
    Pass<Backend> whole = pass;
    Indices keys;
    for (Index s = 0; s < pass.layout.sequences(); ++s) keys.push_back(pass.layout.key_count(s));
    whole.layout = Layout::packed(pass.cache != nullptr ? Indices{pass.fresh_rows()} : keys, keys);
    whole.layout.first_position = pass.layout.first_position;
    whole.layout.first_example = pass.layout.first_example;
    auto x = dropout(pass.tape, first_heads().encode_input(whole, input), input_dropout_, whole.layout);
    for (const auto& block : blocks_) x = block(&block == &blocks_.back() ? pass : whole, x);
    return final_norm_ ? (*final_norm_)(pass.tape, x) : x;
  }

  DropoutSite input_dropout_;
  std::vector<Block<Backend>> blocks_;
  std::optional<AnyNorm<Backend>> final_norm_;
};

template <class Backend>
Stack<Backend>::Stack(const Scope<Backend>& scope, TransformerOptions options,
                      const AnyEncoding<Backend>& encoding)
    : input_dropout_(scope.full_name("embedding"), options.dropout) {
  constexpr Index most_layers = Index{1} << 20;
  require(options.layers > 0 && options.layers <= most_layers,
          "a model needs at least one layer, and at most ", most_layers, "; got ", options.layers);
  checked_size("the width", options.width);
  if (options.mlp_width == 0) options.mlp_width = 4 * options.width;
  for (Index layer = 0; layer < options.layers; ++layer)
    blocks_.emplace_back(scope.child(to_text("block.", layer)), options, layer, encoding);
  if (options.norm == Norm::pre) final_norm_.emplace(scope.child("final_norm"), options);
  constexpr const char* activations[] = {"relu", "gelu", "gelu_exact", "silu", "softplus"};
  scope.describe({{"layers", options.layers},
                  {"mlp_width", options.mlp_width},
                  {"norm", options.norm == Norm::pre ? "pre" : "post"},
                  {"activation", activations[static_cast<int>(options.activation)]},
                  {"rms_norm", options.rms_norm}});
}

template <class Backend>
Tensor<Backend> Stack<Backend>::forward(Tape<Backend>& tape, const Tensor<Backend>& x, const Batch& batch,
                                        const Tensor<Backend>& context, const Batch& context_batch,
                                        std::vector<Seen<Backend>>* seen) const {
  const BatchState& rows = detail_state(batch);
  require(!rows.query_positions, "Transformer: its queries are its tokens, so with_positions takes one list");
  auto pass = Pass<Backend>::over(tape, batch, x.rows(), x.rows());
  std::optional<Context<Backend>> other;
  if (context) {
    require_cross_attention();
    pass.context = &other.emplace(context_of(tape, context, context_batch));
  }
  pass.seen = seen;
  return unpack(rows.queries, run(pass, pack(rows.keys, x)));
}

template <class Backend>
Tensor<Backend> Stack<Backend>::extend(Tape<Backend>& tape, const Tensor<Backend>& x, Cache<Backend>& cache,
                                       const Batch& batch, Index wanted) const {
  require(0 <= wanted && wanted <= x.rows(), "Transformer: there is no token to continue from");
  auto pass = first_heads().continue_from(tape, cache, batch, x.rows());
  const Index first_position = pass.layout.first_position;
  pass.layout = Layout::packed({wanted}, {pass.layout.key_rows()});
  pass.layout.first_position = first_position;
  auto y = run(pass, x);
  pass.commit();
  return y;
}

template <class Backend>
void Stack<Backend>::remember(Tape<Backend>& tape, const Tensor<Backend>& context, Cache<Backend>& cache,
                              const Batch& batch) const {
  require_cross_attention();
  const Context<Backend> given = context_of(tape, context, batch);
  std::map<Index, Context<Backend>> by_layer;
  for (const auto& block : blocks_)
    by_layer[block.heads().options().layer] = block.cross_attention()->for_cache(tape, given);
  cache.clear();
  first_heads().claim(cache).contexts = std::move(by_layer);
}

ATTNPOS_PRECOMPILE_CLASS(Stack);

}  // namespace attnpos::detail
