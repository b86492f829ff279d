#pragma once

#include <cstdint>
#include <functional>
#include <utility>

#include "attnpos/train/adam.hpp"
#include "attnpos/train/ranks.hpp"
#include "attnpos/train/schedule.hpp"

namespace attnpos {

struct TrainOptions {
  Index steps = 0;
  Schedule rate = constant_rate(1e-3);
  AdamOptions adam = {};
  double clip = 0;         // the largest gradient norm; 0: no clipping
  std::uint64_t seed = 0;  // of dropout
};

struct StepReport {
  Index step;  // the number of updates so far, this one included
  double loss;
  double gradient_norm;  // before clipping
  double rate;
};

/// Thrown before the update, so the model and the optimiser are as the step before left them.
class NonFiniteLoss : public Error {
 public:
  explicit NonFiniteLoss(const StepReport& report)
      : Error(detail::text("training diverged at step ", report.step, ": the loss is ", report.loss,
                           " and the gradient norm ", report.gradient_norm)),
        step(report.step) {}
  Index step;
};

/// The training loop. Dropout depends only on the seed and the step; if the batch does too, a trainer
/// restored from a checkpoint goes on bit for bit. The parameters must outlive it.
template <class Backend>
class Trainer {
 public:
  /// Gives the loss of the batch for `step`, counted from 0.
  using Loss = std::function<Tensor<Backend>(Tape<Backend>& tape, Index step)>;
  using LossOfShard = std::function<ShardLoss<Backend>(Tape<Backend>& tape, Index step)>;
  /// Logs, evaluates or saves; returns false to stop.
  using AfterStep = std::function<bool(const StepReport&)>;

  Trainer(Parameters<Backend>& parameters, TrainOptions options)
      : parameters_(parameters), options_(std::move(options)), optimizer_(parameters, options_.adam) {
    require(options_.steps >= 0 && options_.clip >= 0, "Trainer: steps and clip must not be negative, got ",
            options_.steps, " and ", options_.clip);
  }

  StepReport step(const Loss& loss_of) {
    const Tensor<Backend> loss = loss_of(fresh_tape(), steps_done());
    tape_.backward(loss);
    return update(static_cast<double>(loss.item()));
  }

  /// One step on a batch that the ranks share. They must hold the same state: see `follow_first`.
  StepReport step(const Ranks& ranks, const LossOfShard& loss_of) {
    const ShardLoss<Backend> loss = loss_of(fresh_tape(), steps_done());
    require(loss.targets >= 0, "Trainer: a shard has ", loss.targets, " targets");
    const auto targets = static_cast<double>(loss.targets);
    double totals[] = {targets, loss.targets > 0 ? targets * static_cast<double>(loss.mean.item()) : 0};
    ranks.sum(totals);
    require(totals[0] > 0, "Trainer: no rank has a target at step ", steps_done() + 1);
    if (loss.targets > 0) tape_.backward(targets / totals[0] * loss.mean);
    if (ranks.count > 1) {
      std::vector<detail::View<Backend>> gradients;
      for (const auto& [name, parameter] : parameters_)
        gradients.push_back(detail::gradient_sum(tape_.use(parameter)));
      detail::sum_over_ranks<Backend>(ranks, gradients, exchanged_);
    }
    return update(totals[1] / totals[0]);
  }

  /// Gives every rank the weights, the optimiser's state and the step of rank 0.
  void follow_first(const Ranks& ranks) {
    if (ranks.count == 1) return;
    auto& state = detail_state(optimizer_);
    state.steps = ranks.from_first(state.steps);
    for (const auto& [name, parameter] : parameters_) {
      const std::vector parts{detail::write(parameter.value()), detail::write(state.mean.at(name)),
                              detail::write(state.square.at(name))};
      for (const auto& part : parts) {
        if (ranks.rank > 0) Backend::zero(part);
      }
      detail::sum_over_ranks<Backend>(ranks, parts, exchanged_);
    }
  }

  /// Steps until `options.steps` are done, or `after_step` says to stop.
  void run(const Loss& loss_of, const AfterStep& after_step = {}) {
    while (steps_done() < options_.steps) {
      const StepReport report = step(loss_of);
      if (after_step && !after_step(report)) return;
    }
  }

  /// The same on all ranks, from rank 0's state. Only rank 0 calls `after_step`.
  void run(const Ranks& ranks, const LossOfShard& loss_of, const AfterStep& after_step = {}) {
    follow_first(ranks);
    for (bool going = true; ranks.from_first(going && steps_done() < options_.steps ? 1 : 0) == 1;) {
      const StepReport report = step(ranks, loss_of);
      going = ranks.rank > 0 || !after_step || after_step(report);
    }
  }

  Index steps_done() const { return optimizer_.steps(); }
  const TrainOptions& options() const { return options_; }
  Parameters<Backend>& parameters() { return parameters_; }
  const Parameters<Backend>& parameters() const { return parameters_; }
  Adam<Backend>& optimizer() { return optimizer_; }
  const Adam<Backend>& optimizer() const { return optimizer_; }

 private:
  Tape<Backend>& fresh_tape() {
    tape_.clear();
    tape_.enable_dropout(options_.seed, steps_done());
    return tape_;
  }

  StepReport update(double loss) {
    const StepReport report{steps_done() + 1, loss, gradient_norm(parameters_, tape_),
                            options_.rate(steps_done())};
    if (!detail::is_finite(report.loss) || !detail::is_finite(report.gradient_norm))
      throw NonFiniteLoss(report);
    const bool clipped = options_.clip > 0 && report.gradient_norm > options_.clip;
    optimizer_.step(tape_, report.rate, clipped ? options_.clip / report.gradient_norm : 1);
    return report;
  }

  Parameters<Backend>& parameters_;
  TrainOptions options_;
  Adam<Backend> optimizer_;
  Tape<Backend> tape_;
  std::vector<typename Backend::Scalar> exchanged_;  // kept, so that a step allocates nothing
};

}  // namespace attnpos
