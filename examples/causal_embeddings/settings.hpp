#pragma once

#include <string>

#include "runner/training.hpp"

namespace attnpos::examples {

/// Of stage 1.
struct EncoderSettings {
  std::string pairs;
  bool second_phase = false;
  Index seed = 0;
  Index tokens = 0;
  Index validation_pairs = 0;
  Index batch = 0;
  double epochs = 0;
  Index validations = 0;
  Index patience = 0;
  double rate = 0;
  double embedding_factor = 0;
  double dropout = 0;
  double temperature = 0;
  double choice_weight = 0;
  bool standardise = false;

  void add_flags(Flags& flags) {
    flags.data_path("pairs", pairs, "Stage 1: train on this CSV, TSV, JSON or JSONL file in place of e-CARE");
    flags.setting("second-phase", second_phase, {true, false, true},
                  "Then on the Causal News Corpus and ATOMIC, at a fifth of the rate");
    flags.setting("encoder-seed", seed, 1, 0, "Of stage 1, which runs once for all the seeds of stage 2");
    flags.setting("encoder-tokens", tokens, 64, 1, "At most, of a sentence");
    flags.setting("validation-pairs", validation_pairs, {40, 500, 1500}, 2,
                  "Held out of the training pairs; at most a fifth");
    flags.setting("encoder-batch", batch, {16, 32, 128}, 1, "Pairs per step");
    flags.setting("encoder-epochs", epochs, {2, 1, 20}, 0, 1e6, "At most, of each phase");
    flags.setting("encoder-validations", validations, {4, 3, 20}, 1, "In each phase");
    flags.setting("patience", patience, 2, 0,
                  "Validations without a better ROC AUC that end a phase; 0 for no limit");
    flags.setting("encoder-rate", rate, {3e-3, 1e-4, 2e-5}, 0, 1e38, "Peak learning rate");
    flags.setting("embedding-factor", embedding_factor, {1, 15, 1}, 0, 1e6,
                  "On that rate, for the token embeddings");
    flags.setting("encoder-dropout", dropout, 0.2, 0, 0.99, "Of a sentence's mean");
    flags.setting("temperature", temperature, 0.05, 1e-6, 1e6, "Of InfoNCE");
    flags.setting("choice-weight", choice_weight, {1, 1, 0}, 0, 1e6,
                  "Of a further loss between an item's own two choices");
    flags.setting("standardise", standardise, {true, true, false},
                  "Start with sentence features of mean 0 and deviation 1");
  }
};

/// Of stage 2.
struct ComparisonSettings {
  Words arms;
  Index layers = 0;
  Index vocabulary = 0;
  Index context = 0;
  double text_share = 0;
  Index validation_lines = 0;
  Index validations = 0;
  Index steps = 0;
  double dropout = 0;
  double output_gain = 0;
  Recipe recipe;

  void add_flags(Flags& flags) {
    const Words all_arms{"pretrained", "causal", "random"};
    flags.selection("arms", arms, all_arms, all_arms, "Stage 2: the embeddings to start from");
    flags.setting("layers", layers, {2, 2, 12}, 1, "");
    flags.setting("vocabulary", vocabulary, {0, 8000, 0}, 0,
                  "The commonest tokens, with one for all the rest; 0 for all");
    flags.setting("context", context, {32, 64, 64}, 1, "Tokens of each line");
    flags.setting("text-share", text_share, {1, 1, 0.2}, 0, 1, "Of the training lines");
    flags.setting("validation-lines", validation_lines, {20, 400, 0}, 0,
                  "Spread evenly over the validation text; 0 for all");
    flags.setting("validations", validations, {4, 4, 8}, 1, "In each run");
    flags.setting("steps", steps, {40, 500, 1192}, 1, "Of training");
    flags.setting("dropout", dropout, {0, 0, 0.1}, 0, 0.99, "");
    flags.setting("output-gain", output_gain, {1, 0.25, 1}, 0, 1e6,
                  "First gain of the last norm; at 1, GPT-2's embeddings give wild first logits");
    recipe.add_flags(flags, {.batch = {8, 12, 32},
                             .rate = {3e-3, 5e-4, 1e-6},
                             .weight_decay = 0.01,
                             .optimizer = {"adamw"},
                             .schedule = {"cosine", "cosine", "constant"},
                             .warmup = 0.1});
  }
};

}  // namespace attnpos::examples
