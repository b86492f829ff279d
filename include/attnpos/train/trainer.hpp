#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <utility>

#include "attnpos/ops/ops.hpp"
#include "attnpos/train/adam.hpp"
#include "attnpos/train/callback.hpp"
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

/// Thrown before the update, so the model and the optimiser are as the step before left them.
class NonFiniteLoss : public Error {
 public:
  explicit NonFiniteLoss(const StepReport& report)
      : Error(to_text("training diverged at step ", report.step, ": the loss is ", report.loss,
                      " and the gradient norm ", report.gradient_norm)),
        step(report.step) {}
  Index step;
};

/// The training loop. Dropout depends only on the seed and the step; if the batch does too, a trainer
/// restored from a checkpoint goes on bit for bit. It follows a model that is moved.
template <class Backend>
class Trainer {
 public:
  /// Gives the loss of the batch for `step`, counted from 0.
  using Loss = std::function<Tensor<Backend>(Tape<Backend>& tape, Index step)>;
  using LossOfShard = std::function<ShardLoss<Backend>(Tape<Backend>& tape, Index step)>;

  Trainer(Parameters<Backend>& parameters, TrainOptions options)
      : parameters_(parameters.share()), options_(std::move(options)), optimizer_(parameters, options_.adam) {
    require(options_.steps >= 0 && options_.clip >= 0, "Trainer: steps and clip must not be negative, got ",
            options_.steps, " and ", options_.clip);
  }

  StepReport step(const Loss& loss_of) {
    const Tensor<Backend> loss = loss_of(fresh_tape(), steps_done());
    tape_.backward(loss);
    return update(loss);
  }

  /// One step on a batch that the ranks share. They must hold the same state: see `follow_first`.
  StepReport step(const Ranks& ranks, const LossOfShard& loss_of) {
    const ShardLoss<Backend> loss = loss_of(fresh_tape(), steps_done());
    require(loss.targets >= 0, "Trainer: a shard has ", loss.targets, " targets");
    if (!Backend::host_memory && ranks.count == 1 && loss.targets > 0) {  // spares a device a second wait
      tape_.backward(loss.mean);
      return update(loss.mean);
    }
    const auto targets = static_cast<double>(loss.targets);
    double totals[] = {targets, loss.targets > 0 ? targets * static_cast<double>(loss.mean.item()) : 0};
    ranks.sum(totals);
    require(totals[0] > 0, "Trainer: no rank has a target at step ", steps_done() + 1);
    if (loss.targets > 0) tape_.backward(targets / totals[0] * loss.mean);
    if (ranks.count > 1) sum_gradients(ranks);
    return update({}, totals[1] / totals[0]);
  }

  /// Gives every rank the weights, the optimiser's state and the step of rank 0.
  void follow_first(const Ranks& ranks) {
    if (ranks.count == 1) return;
    auto& state = detail_state(optimizer_);
    state.steps = ranks.from_first(state.steps);
    for (auto& [name, slot] : state.slots) {
      slot.steps = ranks.from_first(slot.steps);
      std::vector parts{detail::revise(slot.parameter.value())};
      if (slot.mean) parts.insert(parts.end(), {detail::write(slot.mean), detail::write(slot.square)});
      for (const auto& part : parts) {
        if (ranks.rank > 0) Backend::zero(part);
      }
      detail::sum_over_ranks<Backend>(ranks, parts, exchanged_);
    }
  }

  /// Steps until `options.steps` are done. A callback is a TrainingCallback, or a function of the StepReport
  /// that may return false to stop. They are called in their order.
  template <class... Callbacks>
  void run(const Loss& loss_of, Callbacks&&... callbacks) {
    loop({}, [&] { return step(loss_of); }, {detail::address(detail::as_callback(callbacks))...});
  }

  /// The same on all ranks, from rank 0's state. Only rank 0 calls the callbacks.
  template <class... Callbacks>
  void run(const Ranks& ranks, const LossOfShard& loss_of, Callbacks&&... callbacks) {
    loop(ranks, [&] { return step(ranks, loss_of); }, {detail::address(detail::as_callback(callbacks))...});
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

  void loop(const Ranks& ranks, const std::function<StepReport()>& next,
            std::vector<TrainingCallback*> callbacks) {
    if (ranks.rank > 0) callbacks.clear();
    const auto ended = [&] {
      return steps_done() >= options_.steps ||
             std::any_of(callbacks.begin(), callbacks.end(),
                         [](const auto* callback) { return callback->wants_stop(); });
    };
    struct Meeting {
      const std::vector<TrainingCallback*>& all;
      ~Meeting() {
        for (auto* callback : all) callback->part();
      }
    } const meeting{callbacks};
    for (auto* callback : callbacks) {
      for (auto* other : callbacks) callback->meet(*other);
    }
    follow_first(ranks);
    for (auto* callback : callbacks) callback->before_training(steps_done(), options_.steps);
    for (bool last = ended(); ranks.from_first(last ? 0 : 1) == 1;) {
      const StepReport report = next();
      for (auto* callback : callbacks) callback->after_step(report);
      last = ended();
      for (auto* callback : callbacks) callback->between_steps(last);
    }
  }

  /// Of the parameters that any rank's loss has reached.
  void sum_gradients(const Ranks& ranks) {
    std::vector<double> reached;
    for (const auto& [name, parameter] : parameters_) reached.push_back(tape_.reached(parameter) ? 1 : 0);
    ranks.sum(reached);
    std::vector<detail::View<Backend>> gradients;
    auto anywhere = reached.begin();
    for (const auto& [name, parameter] : parameters_) {
      if (*anywhere++ > 0) gradients.push_back(detail::gradient_sum(tape_.use(parameter)));
    }
    detail::sum_over_ranks<Backend>(ranks, gradients, exchanged_);
  }

  /// `known_loss` counts if `loss` is absent.
  StepReport update(const Tensor<Backend>& loss, double known_loss = 0) {
    require(
        std::any_of(parameters_.begin(), parameters_.end(),
                    [&](const auto& entry) { return tape_.reached(entry.second); }),
        "Trainer: the loss depends on none of its ", parameters_.count(),
        " learned numbers. It is another model's loss, or the model was replaced after the trainer was made");
    const detail::StepNumbers numbers = optimizer_.detail_measure(tape_, loss);
    const StepReport report{steps_done() + 1, loss ? numbers.loss : known_loss,
                            std::sqrt(numbers.squared_gradient), options_.rate(steps_done())};
    if (!is_finite(report.loss) || !is_finite(report.gradient_norm)) throw NonFiniteLoss(report);
    const bool clipped = options_.clip > 0 && report.gradient_norm > options_.clip;
    optimizer_.step(tape_, report.rate, clipped ? options_.clip / report.gradient_norm : 1);
    return report;
  }

  Parameters<Backend> parameters_;
  TrainOptions options_;
  Adam<Backend> optimizer_;
  Tape<Backend> tape_;
  std::vector<typename Backend::Scalar> exchanged_;  // kept, so that a step allocates nothing
};

ATTNPOS_PRECOMPILE_CLASS(Trainer);

}  // namespace attnpos
