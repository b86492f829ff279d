#pragma once

#include <cstdint>
#include <functional>
#include <utility>

#include "attnpos/train/adam.hpp"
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
  /// Logs, evaluates or saves; returns false to stop.
  using AfterStep = std::function<bool(const StepReport&)>;

  Trainer(Parameters<Backend>& parameters, TrainOptions options)
      : parameters_(parameters), options_(std::move(options)), optimizer_(parameters, options_.adam) {
    require(options_.steps >= 0 && options_.clip >= 0, "Trainer: steps and clip must not be negative, got ",
            options_.steps, " and ", options_.clip);
  }

  StepReport step(const Loss& loss_of) {
    const Index index = steps_done();
    tape_.clear();
    tape_.enable_dropout(options_.seed, index);
    const Tensor<Backend> loss = loss_of(tape_, index);
    tape_.backward(loss);
    const StepReport report{index + 1, static_cast<double>(loss.item()), gradient_norm(parameters_, tape_),
                            options_.rate(index)};
    if (!detail::is_finite(report.loss) || !detail::is_finite(report.gradient_norm))
      throw NonFiniteLoss(report);
    const bool clipped = options_.clip > 0 && report.gradient_norm > options_.clip;
    optimizer_.step(tape_, report.rate, clipped ? options_.clip / report.gradient_norm : 1);
    return report;
  }

  /// Steps until `options.steps` are done, or `after_step` says to stop.
  void run(const Loss& loss_of, const AfterStep& after_step = {}) {
    while (steps_done() < options_.steps) {
      const StepReport report = step(loss_of);
      if (after_step && !after_step(report)) return;
    }
  }

  Index steps_done() const { return optimizer_.steps(); }
  const TrainOptions& options() const { return options_; }
  Parameters<Backend>& parameters() { return parameters_; }
  const Parameters<Backend>& parameters() const { return parameters_; }
  Adam<Backend>& optimizer() { return optimizer_; }
  const Adam<Backend>& optimizer() const { return optimizer_; }

 private:
  Parameters<Backend>& parameters_;
  TrainOptions options_;
  Adam<Backend> optimizer_;
  Tape<Backend> tape_;
};

}  // namespace attnpos
