#pragma once

#include <map>
#include <vector>

#include "attnpos/train/evaluate.hpp"
#include "runner/decoders.hpp"
#include "runner/scoring.hpp"
#include "support/vocabulary.hpp"
#include "synthetic/examples.hpp"

namespace attnpos::examples {

inline void add_example(TokenBatch& batch, const Example& example) {
  for (const Index row : example.rows) batch.scored_rows.push_back(std::ssize(batch.tokens) + row);
  batch.targets.insert(batch.targets.end(), example.answers.begin(), example.answers.end());
  batch.add(example.tokens);
}

struct Errors {
  double loss = 0;
  double sequences = 0;  // the share with any scored token wrong
  double tokens = 0;
  std::map<Index, double> by_answer = {};
};

/// `predictions` has one entry for each answer of each example.
inline Errors count_errors(const Examples& examples, const Indices& predictions) {
  Errors errors;
  std::map<Index, double> asked;
  auto prediction = predictions.begin();
  for (const Example& example : examples) {
    const double before = errors.tokens;
    for (const Index answer : example.answers) {
      const double wrong = *prediction++ == answer ? 0 : 1;
      errors.tokens += wrong;
      errors.by_answer[answer] += wrong;
      ++asked[answer];
    }
    errors.sequences += errors.tokens > before ? 1 : 0;
  }
  for (auto& [answer, wrong] : errors.by_answer) wrong /= asked[answer];
  errors.sequences /= static_cast<double>(examples.size());
  errors.tokens /= static_cast<double>(predictions.size());
  return errors;
}

/// Each prediction sees the true tokens before it. A sequence is then right just when greedy decoding is.
inline Errors evaluate(const AnyDecoder& model, const Examples& examples, Index at_once) {
  Indices predictions;
  const double loss = mean_over_batches<Backend>(
      std::ssize(examples), at_once, [&](Tape<Backend>& tape, const Indices& chosen) {
        TokenBatch batch;
        for (const Index n : chosen) add_example(batch, examples[n]);
        const auto logits = model.logits(tape, batch);
        for (const Index prediction : likeliest(logits)) predictions.push_back(prediction);
        return ShardLoss<Backend>{cross_entropy(logits, batch.targets), std::ssize(batch.targets)};
      });
  Errors errors = count_errors(examples, predictions);
  errors.loss = loss;
  return errors;
}

inline Json error_by_answer(const std::string& title, const Errors& errors, const Vocabulary& vocabulary) {
  Json answers = Json::array();
  Json shares = Json::array();
  for (const auto& [answer, share] : errors.by_answer) {
    answers.push_back(vocabulary.words()[answer]);
    shares.push_back(100 * share);
  }
  return {{"title", title},
          {"x", answers},
          {"lines", Json::array({shares})},
          {"xlabel", "right answer"},
          {"ylabel", "error %"}};
}

}  // namespace attnpos::examples
