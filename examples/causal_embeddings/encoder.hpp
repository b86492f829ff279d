#pragma once

#include <algorithm>
#include <numeric>
#include <span>

#include "attnpos/train/evaluate.hpp"
#include "causal_embeddings/base_model.hpp"
#include "causal_embeddings/pairs.hpp"
#include "causal_embeddings/settings.hpp"
#include "causal_embeddings/statistics.hpp"

namespace attnpos::examples {

/// GPT-2 as a sentence encoder: the mean of a sentence's hidden states, dropout, and unit length. A cosine
/// has no direction, so a first word outside the mean says whether the sentence is a cause or an effect.
class Encoder {
 public:
  Encoder(const BaseModel& base, const EncoderSettings& settings)
      : tokenizer_(base.tokenizer()),
        settings_(settings),
        model_(base.load()),
        dropout_("sentence", settings.dropout) {}

  Parameters<Backend>& parameters() { return model_.parameters(); }

  Indices tokens(const std::string& sentence) const {
    Indices all = tokenizer_.encode_piece(" " + sentence);
    all.resize(std::min(std::ssize(all), settings_.tokens));
    return all;
  }

  /// A few features of GPT-2 dwarf the rest and make every cosine nearly 1. This rescales its last norm.
  void standardise(std::span<const Pair> sample) {
    Tape<Backend> tape(Gradients::off);
    const Eigen::ArrayXXf features = means(tape, batch_of(sample).tokens).to_matrix();
    const Eigen::ArrayXXf mean = features.colwise().mean();
    const Eigen::ArrayXXf deviation =
        ((features.rowwise() - mean.row(0)).square().colwise().mean() + 1e-8F).sqrt();
    Parameter<Backend>& gain = parameters().at("final_norm.weight");
    Parameter<Backend>& bias = parameters().at("final_norm.bias");
    gain.assign(gain.value().to_matrix().array() / deviation);
    bias.assign((bias.value().to_matrix().array() - mean) / deviation);
  }

  /// InfoNCE both ways: each cause is to find its effect among all of the batch, the wrong choices
  /// included, and each effect its cause.
  Tensor<Backend> loss(Tape<Backend>& tape, std::span<const Pair> pairs) const {
    const Sentences batch = batch_of(pairs);
    const auto vectors = unit_vectors(tape, batch.tokens);
    Indices own(pairs.size());
    std::iota(own.begin(), own.end(), 0);
    const auto find = [&](const Indices& from, const Indices& among) {
      const auto anchors = take_rows(vectors, Indices(from.begin(), from.begin() + std::ssize(pairs)));
      return cross_entropy(matmul_transposed(anchors, take_rows(vectors, among)) / settings_.temperature,
                           own);
    };
    auto contrast = 0.5 * (find(batch.causes, batch.effects) + find(batch.effects, batch.causes));
    if (batch.wrongs.empty() || settings_.choice_weight == 0) return contrast;
    const auto margin =
        cosines(vectors, batch.premises, batch.wrongs) - cosines(vectors, batch.premises, batch.answers);
    return contrast + sum(softplus(margin / settings_.temperature)) *
                          (settings_.choice_weight / static_cast<double>(batch.wrongs.size()));
  }

  Choices choose(std::span<const Pair> items) const {
    Choices choices;
    for_each_batch<Backend>(std::ssize(items), 32, [&](Tape<Backend>& tape, const Indices& chosen) {
      const Sentences batch = batch_of(items.subspan(chosen[0], chosen.size()));
      const auto vectors = unit_vectors(tape, batch.tokens);
      for (const float cosine : cosines(vectors, batch.premises, batch.answers).to_vector())
        choices.right.push_back(cosine);
      for (const float cosine : cosines(vectors, batch.premises, batch.wrongs).to_vector())
        choices.wrong.push_back(cosine);
    });
    return choices;
  }

 private:
  /// The lists hold the numbers of sentences.
  struct Sentences {
    TokenBatch tokens;
    Indices causes, effects;            // of each pair, then the wrong choices of that side
    Indices premises, answers, wrongs;  // of the pairs with a wrong choice
  };

  Sentences batch_of(std::span<const Pair> pairs) const {
    Sentences batch;
    const auto add = [&](const std::string& sentence, bool is_cause) {
      Indices sequence = tokenizer_.encode_piece(is_cause ? "Because" : "So");
      for (const Index token : tokens(sentence)) {
        batch.tokens.scored_rows.push_back(std::ssize(batch.tokens.tokens) + std::ssize(sequence));
        sequence.push_back(token);
      }
      batch.tokens.add(sequence);
      return (is_cause ? batch.causes : batch.effects).emplace_back(std::ssize(batch.tokens.lengths) - 1);
    };
    for (const Pair& pair : pairs) {
      add(pair.cause, true);
      add(pair.effect, false);
    }
    for (std::size_t n = 0; n < pairs.size(); ++n) {
      const bool asks_for_cause = pairs[n].asks_for_cause;
      if (pairs[n].wrong.empty()) continue;
      batch.premises.push_back((asks_for_cause ? batch.effects : batch.causes)[n]);
      batch.answers.push_back((asks_for_cause ? batch.causes : batch.effects)[n]);
      batch.wrongs.push_back(add(pairs[n].wrong, asks_for_cause));
    }
    return batch;
  }

  Tensor<Backend> means(Tape<Backend>& tape, const TokenBatch& batch) const {
    const Layout layout = Layout::packed(batch.lengths).select(batch.scored_rows);
    Indices sentence_of;
    Eigen::VectorXf counts(layout.sequences());
    for (Index s = 0; s < layout.sequences(); ++s) {
      sentence_of.insert(sentence_of.end(), layout.query_count(s), s);
      counts(s) = static_cast<float>(layout.query_count(s));
    }
    return segment_sum(model_.hidden(tape, batch), sentence_of, layout.sequences()) / tape.constant(counts);
  }

  Tensor<Backend> unit_vectors(Tape<Backend>& tape, const TokenBatch& batch) const {
    const auto x =
        dropout(tape, means(tape, batch), dropout_, Layout::packed(Indices(batch.lengths.size(), 1)));
    return x * pow(sum(x * x, 1) + 1e-12, -0.5);
  }

  static Tensor<Backend> cosines(const Tensor<Backend>& vectors, const Indices& a, const Indices& b) {
    return sum(take_rows(vectors, a) * take_rows(vectors, b), 1);
  }

  const io::Tokenizer& tokenizer_;
  const EncoderSettings& settings_;
  Decoder<LearnedAbsolute, Backend> model_;
  DropoutSite dropout_;
};

}  // namespace attnpos::examples
