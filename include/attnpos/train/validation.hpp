#pragma once

#include <functional>
#include <optional>
#include <utility>

#include "attnpos/core/parameters.hpp"
#include "attnpos/train/callback.hpp"

// Callbacks that go by a score on held-out data.
namespace attnpos {

struct ValidationOptions {
  Index every = 100;  // steps; the last step counts too
  bool higher_is_better = false;
  std::function<bool(Index step)> when = {};  // replaces `every`
};

/// Computes a score now and then, once for all the callbacks that share it. It must outlive them.
class Validation : public TrainingCallback {
 public:
  explicit Validation(std::function<double()> score, ValidationOptions options = {})
      : score_(std::move(score)), options_(std::move(options)) {
    require(options_.every > 0, "Validation: every must be positive, got ", options_.every);
  }

  /// Nothing if no validation is due at this step.
  std::optional<double> at(Index step) {
    if (options_.when ? !options_.when(step) : step % options_.every != 0 && step != steps_) return {};
    if (step != latest_step_) latest_ = score_();
    latest_step_ = step;
    return latest_;
  }
  std::optional<double> latest() const { return latest_; }

  /// A score that is not finite is never better.
  bool better(double score, std::optional<double> than) const {
    return is_finite(score) && (!than || (options_.higher_is_better ? score > *than : score < *than));
  }

  void before_training(Index, Index steps) override {
    steps_ = steps;
    latest_step_ = -1;
  }
  void after_step(const StepReport& report) override { at(report.step); }

 private:
  std::function<double()> score_;
  ValidationOptions options_;
  Index steps_ = 0;
  Index latest_step_ = -1;
  std::optional<double> latest_;
};

/// Stops after `patience` validations in a row without a better score.
class EarlyStopping : public TrainingCallback {
 public:
  EarlyStopping(Validation& validation, Index patience) : validation_(validation), patience_(patience) {
    require(patience > 0, "EarlyStopping: the patience must be positive, got ", patience);
  }

  std::optional<double> best_score;
  Index since_best = 0;  // validations

  void before_training(Index done, Index steps) override { validation_.before_training(done, steps); }
  void after_step(const StepReport& report) override {
    const std::optional<double> score = validation_.at(report.step);
    if (!score) return;
    const bool better = validation_.better(*score, best_score);
    if (better) best_score = score;
    since_best = better ? 0 : since_best + 1;
  }
  bool wants_stop() const override { return since_best >= patience_; }

 private:
  Validation& validation_;
  Index patience_;
};

/// Keeps a copy of the weights that scored best.
template <class Backend>
class BestWeights : public TrainingCallback {
 public:
  BestWeights(Parameters<Backend>& parameters, Validation& validation)
      : model_(parameters.share()), validation_(validation) {}

  std::optional<double> score() const { return score_; }
  Index step() const { return step_; }

  /// The copy. It is empty before the first validation.
  Parameters<Backend>& parameters() { return best_; }
  const Parameters<Backend>& parameters() const { return best_; }

  /// Takes the model's present weights as the best.
  void keep(double score, Index step) {
    const auto scope = Scope<Backend>(best_, 0).shared();
    for (const auto& [name, parameter] : model_) scope.parameter(name, parameter.shape(), init::constant(0));
    scope.describe(model_.settings());
    best_.copy_from(model_);
    score_ = score;
    step_ = step;
  }

  /// Gives the model the best weights.
  void restore() {
    require(score_.has_value(), "BestWeights: there has been no validation with a finite score");
    model_.copy_from(best_);
  }

  void before_training(Index done, Index steps) override { validation_.before_training(done, steps); }
  void after_step(const StepReport& report) override {
    const std::optional<double> score = validation_.at(report.step);
    if (score && validation_.better(*score, score_)) keep(*score, report.step);
  }

 private:
  Parameters<Backend> model_, best_;
  Validation& validation_;
  std::optional<double> score_;
  Index step_ = 0;
};

}  // namespace attnpos
