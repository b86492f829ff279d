#pragma once

#include <functional>
#include <string>

#include "attnpos/train/trainer.hpp"
#include "runner/study.hpp"
#include "support/backend.hpp"

namespace attnpos::examples {

/// How to optimise. Each experiment gives these flags its own presets.
struct Recipe {
  Index batch = 0;
  double rate = 0;
  double weight_decay = 0;
  std::string optimizer;
  std::string schedule;
  double warmup = 0;  // as a share of the steps
  double beta2 = 0;
  double clip = 0;

  struct Defaults {
    Presets<Index> batch;
    Presets<double> rate;
    Presets<double> weight_decay;
    Presets<std::string> optimizer;
    Presets<std::string> schedule;
    Presets<double> warmup;
    bool has_rate = true;  // false: the experiment sets it
  };
  void add_flags(Flags& flags, const Defaults& defaults);
};

struct TrainingJob {
  Parameters<Backend>& parameters;
  Index examples;
  Index steps;
  std::function<ShardLoss<Backend>(Tape<Backend>&, const Shard&, Index step)>
      loss;                        // never of an empty shard
  std::function<Json()> validate;  // gives named numbers
  Index validations = 10;
  Json notes = Json::object();  // what else a checkpoint needs to be used alone
  std::function<double(const std::string&)> rate_factor = {};  // by parameter name
  /// If named, training ends with the weights at which this number of `validate` was highest, and it
  /// ends early after `patience` validations without a higher one.
  std::string best_by = {};
  Index patience = 0;
};

/// Trains from the run's checkpoint if it has one, with a progress line, the log and further checkpoints.
/// Returns the number of steps taken; on a rank but the first it throws TrainingEnded.
Index train(Run& run, const Recipe& recipe, const TrainingJob& job);

}  // namespace attnpos::examples
