#pragma once

#include <optional>
#include <vector>

#include "attnpos/attention/heads.hpp"
#include "attnpos/ops/ops.hpp"

namespace attnpos {

/// `pre` normalises each branch's input, and once more after the last block; `post` each residual sum.
enum class Norm { pre, post };

namespace detail {

struct BlockOptions {
  AttentionOptions attention;
  Index layers;
  Index mlp_width;  // 0: 4 * width
  Norm norm;
  Activation activation;
  double dropout;
};

template <class Backend>
class Block {
 public:
  Block(const Scope<Backend>& scope, const BlockOptions& o, const AnyEncoding<Backend>& encoding)
      : pre_norm_(o.norm == Norm::pre),
        activation_(o.activation),
        attention_(scope, o.attention, encoding, o.layers),
        attention_norm_(scope.child("attention_norm"), o.attention.width),
        mlp_norm_(scope.child("mlp_norm"), o.attention.width),
        mlp_in_(scope.child("mlp_in"), {o.attention.width, o.mlp_width}),
        mlp_out_(scope.child("mlp_out"), {o.mlp_width, o.attention.width}),
        attention_dropout_(scope.full_name("attention"), o.dropout),
        mlp_dropout_(scope.full_name("mlp"), o.dropout) {}

  const Heads<Backend>& heads() const { return attention_.heads(); }

  /// The result has the layout's query rows; the other tokens serve only as keys.
  Tensor<Backend> operator()(const Pass<Backend>& pass, const Tensor<Backend>& x) const {
    Tape<Backend>& tape = pass.tape;
    const auto input = pre_norm_ ? attention_norm_(tape, x) : x;
    const auto queries = pass.query_rows(input);
    const auto residual = pre_norm_ ? pass.query_rows(x) : queries;
    auto h = residual + dropout(tape, attention_(pass, queries, input), attention_dropout_, pass.layout);
    if (!pre_norm_) h = attention_norm_(tape, h);

    const auto hidden = activate(mlp_in_(tape, pre_norm_ ? mlp_norm_(tape, h) : h), activation_);
    h = h + dropout(tape, mlp_out_(tape, hidden), mlp_dropout_, pass.layout);
    return pre_norm_ ? h : mlp_norm_(tape, h);
  }

 private:
  bool pre_norm_;
  Activation activation_;
  ProjectedHeads<Backend> attention_;
  LayerNorm<Backend> attention_norm_, mlp_norm_;
  Linear<Backend> mlp_in_, mlp_out_;
  DropoutSite attention_dropout_, mlp_dropout_;
};

/// The blocks of a model, from its embeddings to its last norm.
template <class Backend>
class Stack {
 public:
  Stack(const Scope<Backend>& scope, BlockOptions options, const AnyEncoding<Backend>& encoding)
      : input_dropout_("embedding", options.dropout) {
    require(options.layers > 0, "a model needs at least one layer, got ", options.layers);
    if (options.mlp_width == 0) options.mlp_width = 4 * options.attention.width;
    for (Index& layer = options.attention.layer; layer < options.layers; ++layer)
      blocks_.emplace_back(scope.child(text("block.", layer)), options, encoding);
    if (options.norm == Norm::pre) final_norm_.emplace(scope.child("final_norm"), options.attention.width);
    scope.describe({{"layers", options.layers},
                    {"mlp_width", options.mlp_width},
                    {"norm", options.norm == Norm::pre ? "pre" : "post"},
                    {"activation", options.activation == Activation::relu ? "relu" : "gelu"}});
  }

  const Heads<Backend>& first_heads() const { return blocks_.front().heads(); }

  /// With `wanted` rows, the last block computes only those.
  Tensor<Backend> operator()(Pass<Backend> pass, const Tensor<Backend>& embeddings,
                             const Indices* wanted) const {
    auto x = dropout(pass.tape, first_heads().encode_input(pass, embeddings, pass.fresh_positions()),
                     input_dropout_, pass.layout);
    for (const auto& block : blocks_) {
      if (wanted != nullptr && &block == &blocks_.back()) pass.layout = pass.layout.select(*wanted);
      x = block(pass, x);
    }
    return final_norm_ ? (*final_norm_)(pass.tape, x) : x;
  }

  std::vector<Inspection<typename Backend::Scalar>> inspect(Tape<Backend>& tape,
                                                            const Tensor<Backend>& embeddings) const {
    std::vector<Seen<Backend>> seen;
    (*this)({tape, Layout::packed({embeddings.rows()}), nullptr, &seen}, embeddings, nullptr);
    std::vector<Inspection<typename Backend::Scalar>> layers;
    layers.reserve(seen.size());
    for (const auto& layer : seen) layers.push_back(split_by_head(layer, first_heads().options().heads));
    return layers;
  }

 private:
  DropoutSite input_dropout_;
  std::vector<Block<Backend>> blocks_;
  std::optional<LayerNorm<Backend>> final_norm_;
};

}  // namespace detail
}  // namespace attnpos
