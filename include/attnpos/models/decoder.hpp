#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "attnpos/models/token_batch.hpp"
#include "attnpos/models/transformer.hpp"

namespace attnpos {

struct DecoderOptions {
  Index vocabulary = 0;
  ATTNPOS_SIZE_OPTIONS(ATTNPOS_FIELD)
  Index kv_heads = 0;   // 0: as many as `heads`
  Index mlp_width = 0;  // 0: 4 * width
  Index window = 0;
  std::optional<double> score_scale = {};
  ATTNPOS_FORM_OPTIONS(ATTNPOS_FIELD)
  bool tied_embeddings = true;
  ATTNPOS_BLOCK_OPTIONS(ATTNPOS_FIELD)
  /// What a pretrained model's files name as the start and the ends of a text. Only saving reads them.
  std::optional<Index> begin_token = {};
  std::optional<Indices> end_tokens = {};
  Index trained_length = 0;  // as in AttentionOptions
  Index head_size = 0;       // 0: width / heads
  std::optional<bool> mlp_bias = {};
  std::optional<Index> pad_token = {};  // looking it up gives its embedding no gradient, as in PyTorch
  /// The descriptions in the folder that it was loaded from, by file name. Saving carries them on.
  std::map<std::string, std::string> source_files = {};
};

/// A causal transformer from tokens to logits. Const calls are safe from several threads.
template <class Encoding, class Backend = Cpu<float>>
class Decoder {
 public:
  using Scalar = typename Backend::Scalar;

  explicit Decoder(const DecoderOptions& o, const Encoding& encoding = {},
                   const StoredValues<Backend>& stored = {})
      : Decoder(Scope<Backend>(o.seed, stored), o, encoding) {}

  Decoder(const Scope<Backend>& scope, const DecoderOptions& o, const Encoding& encoding = {})
      : options_(o),
        body_(scope,
              TransformerOptions{.kv_heads = o.kv_heads,
                                 .head_size = o.head_size,
                                 .mlp_width = o.mlp_width,
                                 .window = o.window,
                                 .score_scale = o.score_scale,
                                 .mlp_bias = o.mlp_bias,
                                 .trained_length = o.trained_length}
                  .with_those_of(o),
              encoding),
        embedding_(scope.child("embedding"), o.vocabulary, o.width),
        unembedding_(o.tied_embeddings ? scope.child("embedding").shared() : scope.child("unembedding"),
                     o.vocabulary, o.width) {
    scope.describe(
        {{"model", "decoder"}, {"vocabulary", o.vocabulary}, {"tied_embeddings", o.tied_embeddings}});
  }

  /// The last hidden states of the scored rows, or of all rows if none is scored.
  Tensor<Backend> hidden(Tape<Backend>& tape, const TokenBatch& batch) const {
    return body_.forward(tape, embed(tape, batch.tokens), batch.rows());
  }

  Tensor<Backend> logits(Tape<Backend>& tape, const TokenBatch& batch) const {
    return unembedding_.logits(tape, hidden(tape, batch));
  }

  /// The mean cross-entropy of the batch's targets. It holds the logits of only some rows at a time.
  Tensor<Backend> loss(Tape<Backend>& tape, const TokenBatch& batch) const {
    return projected_cross_entropy(hidden(tape, batch), tape.use(unembedding_.weight()), batch.targets);
  }

  /// Logits [tokens, vocabulary] of one sequence.
  HostMatrix<Scalar> operator()(const Indices& tokens) const {
    Tape<Backend> tape(Gradients::off, parameters());
    TokenBatch batch;
    batch.add(tokens);
    return logits(tape, batch).to_matrix();
  }

  /// `tokens` continue the sequence in `cache`, which takes them in. The batch may give their positions.
  HostMatrix<Scalar> operator()(const Indices& tokens, Cache<Backend>& cache, const Batch& batch = {}) const {
    Tape<Backend> tape(Gradients::off, parameters());
    return unembedding_.logits(tape, body_.forward(tape, embedding_(tape, tokens), cache, batch)).to_matrix();
  }

  /// The same for the last token alone: [1, vocabulary].
  HostMatrix<Scalar> next_logits(const Indices& tokens, Cache<Backend>& cache,
                                 const Batch& batch = {}) const {
    require(!tokens.empty(), "next_logits: there is no token to continue from");
    Tape<Backend> tape(Gradients::off, parameters());
    return unembedding_.logits(tape, body_.forward_last(tape, embedding_(tape, tokens), cache, batch))
        .to_matrix();
  }

  /// The loss of each target, which the token at its place predicts. `tokens` continue the sequence in
  /// `cache`, a piece at a time, so that only the cache grows with their number.
  std::vector<double> token_losses(const Indices& tokens, const Indices& targets,
                                   Cache<Backend>& cache) const {
    require(tokens.size() == targets.size(), "token_losses: ", tokens.size(), " tokens, but ", targets.size(),
            " targets");
    constexpr Index piece = 384;
    std::vector<double> losses;
    for (Index first = 0; first < std::ssize(tokens); first += piece) {
      const auto part = [&](const Indices& all) {
        return Indices(all.begin() + first, all.begin() + (std::min)(first + piece, std::ssize(all)));
      };
      Tape<Backend> tape(Gradients::off, parameters());
      const auto scores =
          unembedding_.logits(tape, body_.forward(tape, embedding_(tape, part(tokens)), cache));
      for (const Scalar loss : cross_entropy_per_row(scores, part(targets)).to_vector())
        losses.push_back(loss);
    }
    return losses;
  }

  /// One entry per layer.
  std::vector<Inspection<Scalar>> inspect(const Indices& tokens) const {
    Tape<Backend> tape(Gradients::off, parameters());
    return body_.inspect(embedding_(tape, tokens));
  }

  const DecoderOptions& options() const { return options_; }
  Parameters<Backend>& parameters() { return body_.parameters(); }
  const Parameters<Backend>& parameters() const { return body_.parameters(); }

 private:
  Tensor<Backend> embed(Tape<Backend>& tape, const Indices& tokens) const {
    auto rows = embedding_(tape, tokens);
    if (!rows.tracked() || std::count(tokens.begin(), tokens.end(), options_.pad_token) == 0) return rows;
    HostMatrix<Scalar> padding(rows.rows(), 1);
    for (Index t = 0; t < rows.rows(); ++t) padding(t) = tokens[t] == options_.pad_token ? 1 : 0;
    return rows + (tape.constant(rows) - rows) * tape.constant(padding);
  }

  DecoderOptions options_;
  Transformer<Encoding, Backend> body_;
  TokenEmbedding<Backend> embedding_, unembedding_;
};

}  // namespace attnpos
