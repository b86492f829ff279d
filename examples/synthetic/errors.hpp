#pragma once

#include <map>
#include <span>
#include <vector>

#include "common/decoders.hpp"
#include "common/scoring.hpp"
#include "common/vocabulary.hpp"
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
  Tape<Backend> tape(Gradients::off);
  Indices predictions;
  double loss = 0;
  for (Index first = 0; first < std::ssize(examples); first += at_once) {
    TokenBatch batch;
    for (const Example& example :
         std::span(examples).subspan(first, std::min(at_once, std::ssize(examples) - first)))
      add_example(batch, example);
    const auto logits = model.logits(tape, batch);
    loss += sum(cross_entropy_per_row(logits, batch.targets)).item();
    for (const Index prediction : likeliest(logits)) predictions.push_back(prediction);
  }
  Errors errors = count_errors(examples, predictions);
  errors.loss = loss / static_cast<double>(predictions.size());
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
