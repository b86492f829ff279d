#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <vector>

#include "attnpos/models/block.hpp"
#include "attnpos/models/token_batch.hpp"

namespace attnpos {

struct DecoderOptions {
  Index vocabulary = 0;
  Index width = 0;
  Index layers = 1;
  Index heads = 1;
  Index kv_heads = 0;   // 0: as many as `heads`
  Index mlp_width = 0;  // 0: 4 * width
  Index window = 0;
  std::optional<double> score_scale = {};
  Norm norm = Norm::pre;
  Activation activation = Activation::gelu;
  bool tied_embeddings = true;
  double dropout = 0;  // of the embeddings and of each branch's output
  double attention_dropout = 0;
  std::uint64_t seed = 0;
};

/// A causal transformer from tokens to logits. Const calls are safe from several threads.
template <class Encoding, class Backend = Cpu<float>>
class Decoder {
 public:
  using Scalar = typename Backend::Scalar;

  explicit Decoder(const DecoderOptions& o, const Encoding& encoding = {},
                   const detail::StoredValues<Backend>& stored = {})
      : options_(o),
        stack_({parameters_, o.seed, stored},
               {{.width = o.width,
                 .heads = o.heads,
                 .kv_heads = o.kv_heads,
                 .window = o.window,
                 .score_scale = o.score_scale,
                 .dropout = o.attention_dropout},
                o.layers,
                o.mlp_width,
                o.norm,
                o.activation,
                o.dropout},
               encoding) {
    const Scope<Backend> scope(parameters_, o.seed, stored);
    const Initializer start = init::normal(std::pow(o.width, -0.5));
    embedding_ = scope.parameter("embedding.weight", {o.vocabulary, o.width}, start);
    unembedding_ = o.tied_embeddings ? embedding_
                                     : scope.parameter("unembedding.weight", {o.vocabulary, o.width}, start);
    scope.describe(
        {{"model", "decoder"}, {"vocabulary", o.vocabulary}, {"tied_embeddings", o.tied_embeddings}});
  }

  /// The last hidden states of the scored rows, or of all rows if none is scored.
  Tensor<Backend> hidden(Tape<Backend>& tape, const TokenBatch& batch) const {
    Layout layout = Layout::packed(batch.lengths);
    layout.first_example = batch.first_example;
    return stack_({tape, layout}, embed(tape, batch.tokens),
                  batch.scored_rows.empty() ? nullptr : &batch.scored_rows);
  }

  Tensor<Backend> logits(Tape<Backend>& tape, const TokenBatch& batch) const {
    return unembed(tape, hidden(tape, batch));
  }

  /// The mean cross-entropy of the batch's targets. It holds the logits of only some rows at a time.
  Tensor<Backend> loss(Tape<Backend>& tape, const TokenBatch& batch) const {
    return projected_cross_entropy(hidden(tape, batch), tape.use(unembedding_), batch.targets);
  }

  /// Logits [tokens, vocabulary] of one sequence.
  HostMatrix<Scalar> operator()(const Indices& tokens) const {
    Tape<Backend> tape(Gradients::off);
    TokenBatch batch;
    batch.add(tokens);
    return logits(tape, batch).to_matrix();
  }

  /// `tokens` continue the sequence in `cache`, which takes them in.
  HostMatrix<Scalar> operator()(const Indices& tokens, Cache<Backend>& cache) const {
    return extend(tokens, cache, nullptr);
  }

  /// The same for the last token alone: [1, vocabulary].
  HostMatrix<Scalar> next_logits(const Indices& tokens, Cache<Backend>& cache) const {
    require(!tokens.empty(), "next_logits: there is no token to continue from");
    const Indices last{std::ssize(tokens) - 1};
    return extend(tokens, cache, &last);
  }

  /// One entry per layer.
  std::vector<Inspection<Scalar>> inspect(const Indices& tokens) const {
    Tape<Backend> tape(Gradients::off);
    return stack_.inspect(tape, embed(tape, tokens));
  }

  const DecoderOptions& options() const { return options_; }
  Parameters<Backend>& parameters() { return parameters_; }
  const Parameters<Backend>& parameters() const { return parameters_; }

 private:
  Tensor<Backend> embed(Tape<Backend>& tape, const Indices& tokens) const {
    for (const Index token : tokens)
      require(0 <= token && token < options_.vocabulary, "token id ", token, " is outside a vocabulary of ",
              options_.vocabulary, " (0 to ", options_.vocabulary - 1, ")");
    return take_rows(tape.use(embedding_), tokens);
  }

  Tensor<Backend> unembed(Tape<Backend>& tape, const Tensor<Backend>& x) const {
    return matmul_transposed(x, tape.use(unembedding_));
  }

  HostMatrix<Scalar> extend(const Indices& tokens, Cache<Backend>& cache, const Indices* wanted) const {
    Tape<Backend> tape(Gradients::off);
    const auto pass = stack_.first_heads().continue_from(tape, cache, std::ssize(tokens));
    auto result = unembed(tape, stack_(pass, embed(tape, tokens), wanted)).to_matrix();
    detail_state(cache).length += std::ssize(tokens);
    return result;
  }

  DecoderOptions options_;
  Parameters<Backend> parameters_;
  detail::Stack<Backend> stack_;
  Parameter<Backend> embedding_, unembedding_;
};

}  // namespace attnpos
