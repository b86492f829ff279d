#pragma once

#include "runner/decoders.hpp"

namespace attnpos::examples {

/// A task as the league trains and scores it. Scores are token errors, or perplexities; lower is better.
struct Discipline {
  std::string name;
  bool is_perplexity = false;
  Index vocabulary = 0;
  Index tokens = 0;         // of the longest input
  Index examples = 0;       // for training; 0 for a fresh one each time
  Index longest = 0;        // length in training
  std::string fingerprint;  // of its data
  std::function<void(TokenBatch&, Index example)> add_example;
  /// `validation` and `validation_loss`, from the training distribution; `in` and `out`, from the test data;
  /// and `by_length`, pairs of a length and the score there.
  std::function<Json(const AnyDecoder&)> score;
};

/// A puzzle's name, FILE:FUNCTION, or language-model. Each held-out set has `held_out` sequences.
Discipline make_discipline(const std::string& name, const CommonFlags& flags, Index held_out,
                           Index data_seed);

}  // namespace attnpos::examples
