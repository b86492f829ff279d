#include "runner/training.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <ctime>
#include <iostream>

#include "attnpos/io/resume.hpp"
#include "attnpos/train/batch_order.hpp"
#include "attnpos/train/progress.hpp"

namespace attnpos::examples {
namespace {

constexpr Index log_lines = 100;  // per run

TrainOptions train_options(const Recipe& recipe, const TrainingJob& job, std::uint64_t seed) {
  const Index steps = job.steps;
  const auto warmup = static_cast<Index>(recipe.warmup * static_cast<double>(steps));
  const Schedule rate = recipe.schedule == "constant" ? constant_rate(recipe.rate)
                        : recipe.schedule == "linear" ? linear_rate(recipe.rate, steps, warmup)
                                                      : cosine_rate(recipe.rate, steps, warmup);
  AdamOptions adam{
      .beta2 = recipe.beta2, .weight_decay = recipe.weight_decay, .decoupled = recipe.optimizer != "adam"};
  if (recipe.optimizer == "muon") adam.muon = is_block_matrix;
  adam.rate_factor = job.rate_factor;
  return {steps, rate, adam, recipe.clip, seed};
}

/// Whether `step` ends one of `times` equal stretches of `steps`.
bool due(Index step, Index times, Index steps) { return step * times / steps != (step - 1) * times / steps; }

/// Writes metrics.jsonl, and ends training on a signal.
struct Logger : TrainingCallback {
  Logger(const Run& of, const TrainingJob& with) : run(of), job(with) {}

  const Run& run;
  const TrainingJob& job;
  Json metrics;  // of the latest validation
  Validation validation{[this] {
                          metrics = job.validate();
                          return job.best_by.empty() ? 0 : metrics.at(job.best_by).get<double>();
                        },
                        {.higher_is_better = true,
                         .when = [this](Index step) { return due(step, job.validations, job.steps); }}};
  double loss_sum = 0;  // since the last line
  Index loss_count = 0;

  void after_step(const StepReport& report) override {
    loss_sum += report.loss;
    ++loss_count;
    const bool validated = validation.at(report.step).has_value();
    if (!validated && !due(report.step, log_lines, job.steps)) return;
    Json line = run.record(report.step);
    line.update({{"loss", std::exchange(loss_sum, 0) / static_cast<double>(std::exchange(loss_count, 0))},
                 {"gradient_norm", report.gradient_norm},
                 {"rate", report.rate}});
    if (validated) line.update(metrics);
    run.log->append(line);
  }

  bool wants_stop() const override { return pending_signal() != 0; }
};

/// Rank 0's part: the library's callbacks, with the notes that make a checkpoint one of a run.
Index lead(Run& run, const TrainingJob& job, Trainer<Backend>& trainer,
           const Trainer<Backend>::LossOfShard& loss, Index steps_per_epoch) {
  Logger logger(run, job);
  BestWeights best(job.parameters, logger.validation);
  EarlyStopping stopping(logger.validation, job.patience > 0 ? job.patience : job.validations + 1);
  const auto notes = [&] {
    run.log->sync();  // so that the log is never behind a checkpoint
    const Json progress{{"seconds", run.seconds()},
                        {"loss_sum", logger.loss_sum},
                        {"loss_count", logger.loss_count},
                        {"epoch", trainer.steps_done() / steps_per_epoch},
                        {"batch", trainer.steps_done() % steps_per_epoch}};
    const auto dump = [](const Json& json) {
      return json.dump(-1, ' ', false, Json::error_handler_t::replace);
    };
    return io::Metadata{{"encoding", run.variant.encoding},
                        {"settings", dump(run.settings)},
                        {"progress", dump(progress)},
                        {"task", dump(job.notes)}};
  };
  io::Checkpoints checkpoints(run.checkpoint(), trainer, {run.checkpoint_seconds, notes});
  if (!job.best_by.empty()) checkpoints.keep(best, run.best_weights());
  if (const auto& resumed = checkpoints.resumed()) {
    const Json progress = Json::parse(resumed->at("progress"));
    run.earlier_seconds = progress.at("seconds");
    logger.loss_sum = progress.at("loss_sum");
    logger.loss_count = progress.at("loss_count");
    say("{}: resuming at step {}", run.name(), trainer.steps_done());
  }
  if (run.begun_before) run.log->rewind(run.name(), trainer.steps_done());

  const bool terminal = ::isatty(STDERR_FILENO) != 0 && !run.side_by_side;
  Progress progress(std::cerr,
                    {run.name(), terminal ? 0.2 : 5, terminal, run.seconds(), job.steps * run.runs_after});
  const Index first_step = trainer.steps_done();
  const std::clock_t first_tick = std::clock();
  if (job.best_by.empty()) {
    trainer.run(ranks(), loss, logger, progress, checkpoints);
  } else {
    trainer.run(ranks(), loss, logger, best, stopping, progress, checkpoints);
  }
  if (const int signal = pending_signal()) throw Interrupted{signal};
  if (const Index steps = trainer.steps_done() - first_step; steps > 0)
    run.step_seconds =
        static_cast<double>(std::clock() - first_tick) / CLOCKS_PER_SEC / static_cast<double>(steps);
  if (best.score()) best.restore();
  return trainer.steps_done();
}

}  // namespace

void Recipe::add_flags(Flags& flags, const Defaults& defaults) {
  flags.setting("batch", batch, defaults.batch, 1, "Examples per step");
  if (defaults.has_rate) flags.setting("rate", rate, defaults.rate, 0, 1e38, "Peak learning rate");
  flags.setting("weight-decay", weight_decay, defaults.weight_decay, 0, 1e3, "Of all parameters");
  flags.setting("optimizer", optimizer, defaults.optimizer, {"adam", "adamw", "muon"},
                "muon serves the blocks' matrices, and AdamW the rest");
  flags.setting("schedule", schedule, defaults.schedule, {"constant", "cosine", "linear"}, "Of the rate");
  flags.setting("warmup", warmup, defaults.warmup, 0, 1,
                "Share of the steps in which a decaying rate first rises");
  flags.setting("beta2", beta2, {0.98, 0.98, 0.999}, 0, 0.999999, "Adam's second decay");
  flags.setting("clip", clip, {1, 1, 0}, 0, 1e38, "Largest gradient norm; 0 for none");
}

Index train(Run& run, const Recipe& recipe, const TrainingJob& job) {
  Trainer<Backend> trainer(job.parameters, train_options(recipe, job, run.seed));
  BatchOrder order(job.examples, recipe.batch, run.seed);
  const auto loss = [&](Tape<Backend>& tape, Index step) {
    const Shard shard = ranks().shard(order.at(step));
    return shard.examples.empty() ? ShardLoss<Backend>{} : job.loss(tape, shard, step);
  };
  if (ranks().rank == 0) return lead(run, job, trainer, loss, order.steps_per_epoch());
  trainer.run(ranks(), loss);
  throw TrainingEnded{};
}

}  // namespace attnpos::examples
