#include "common/training.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "attnpos/io/checkpoint.hpp"
#include "attnpos/train/batch_order.hpp"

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

std::string clock_time(double seconds) {
  const auto whole = static_cast<Index>(std::ceil(seconds));
  return whole < 3600 ? fmt::format("{}:{:02}", whole / 60, whole % 60)
                      : fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

class Training {
 public:
  Training(Run& run, const Recipe& recipe, const TrainingJob& job)
      : run_(run),
        job_(job),
        trainer_(job.parameters, train_options(recipe, job, run.seed)),
        order_(job.examples, recipe.batch, run.seed) {}

  Index run() {
    if (ranks().rank == 0) prepare_folder();
    trainer_.follow_first(ranks());
    while (ranks().from_first(finished() || signal_ != 0 ? 0 : 1) == 1) {
      const StepReport report = trainer_.step(ranks(), [&](Tape<Backend>& tape, Index step) {
        const Shard shard = ranks().shard(order_.at(step));
        return shard.examples.empty() ? ShardLoss<Backend>{} : job_.loss(tape, shard, step);
      });
      if (ranks().rank == 0) after_step(report);
    }
    if (ranks().rank > 0) throw TrainingEnded{};
    if (signal_ != 0) throw Interrupted{signal_};
    Weights weights{job_.parameters};
    if (best_) io::load(run_.best_weights(), weights);
    return trainer_.steps_done();
  }

 private:
  void prepare_folder() {
    const bool resumed = std::filesystem::exists(run_.checkpoint());
    if (resumed) restore();
    run_.log->erase_if([&](const Json& line) {
      return line.value("run", "") == run_.name() &&
             (line.value("step", Index{0}) > trainer_.steps_done() || line.contains("final"));
    });
    if (!resumed) save();
    shown_at_ = first_second_ = run_.seconds();
    if (resumed) next_save_ = first_second_ + run_.checkpoint_seconds;
    first_step_ = trainer_.steps_done();
  }

  /// The model without its optimiser, as io::save and io::load take it.
  struct Weights {
    Parameters<Backend>& values;
    Parameters<Backend>& parameters() const { return values; }
  };

  bool finished() const {
    return trainer_.steps_done() >= job_.steps || (job_.patience > 0 && since_best_ >= job_.patience);
  }

  void keep_if_best(double score) {
    ++since_best_;
    if (best_ && !(score > *best_)) return;
    io::save(run_.best_weights(), Weights{job_.parameters});
    best_ = score;
    since_best_ = 0;
  }

  void restore() {
    const Json progress = Json::parse(io::load(run_.checkpoint(), trainer_).at("progress"));
    run_.earlier_seconds = progress.at("seconds");
    loss_sum_ = progress.at("loss_sum");
    loss_count_ = progress.at("loss_count");
    if (progress.contains("best")) best_ = progress["best"].get<double>();
    since_best_ = progress.value("since_best", Index{0});
    fmt::print(stderr, "{}: resuming at step {}\n", run_.name(), trainer_.steps_done());
  }

  void save() {
    const double began = run_.seconds();
    // An update can overflow a weight one step before the loss shows it.
    for (const auto& [name, parameter] : job_.parameters) {
      const std::vector<float> values = parameter.value().to_vector();
      if (!std::all_of(values.begin(), values.end(), detail::is_finite)) return;
    }
    const Index step = trainer_.steps_done();
    Json progress{{"seconds", run_.seconds()},
                  {"loss_sum", loss_sum_},
                  {"loss_count", loss_count_},
                  {"epoch", step / order_.steps_per_epoch()},
                  {"batch", step % order_.steps_per_epoch()}};
    if (best_) progress.update({{"best", *best_}, {"since_best", since_best_}});
    const auto dump = [](const Json& json) {
      return json.dump(-1, ' ', false, Json::error_handler_t::replace);
    };
    run_.log->sync();
    io::save(run_.checkpoint(), trainer_,
             {{"encoding", run_.variant.encoding},
              {"settings", dump(run_.settings)},
              {"progress", dump(progress)},
              {"task", dump(job_.notes)}});
    next_save_ = run_.seconds() + run_.checkpoint_seconds * std::max(1.0, run_.seconds() - began);
  }

  /// Whether `step` ends one of `times` equal stretches of the run.
  bool due(Index step, Index times) const {
    return step * times / job_.steps != (step - 1) * times / job_.steps;
  }

  void after_step(const StepReport& report) {
    loss_sum_ += report.loss;
    ++loss_count_;
    const double loss = loss_sum_ / static_cast<double>(loss_count_);
    const bool validate = due(report.step, job_.validations);
    if (validate || due(report.step, log_lines)) {
      Json line = run_.record(report.step);
      line.update({{"loss", loss}, {"gradient_norm", report.gradient_norm}, {"rate", report.rate}});
      if (validate) line.update(job_.validate());
      if (validate && !job_.best_by.empty()) keep_if_best(line.at(job_.best_by));
      run_.log->append(line);
      loss_sum_ = 0;
      loss_count_ = 0;
    }
    show_progress(report.step, loss);
    signal_ = pending_signal();
    if (signal_ != 0 || finished() || run_.seconds() >= next_save_) save();
  }

  void show_progress(Index step, double loss) {
    const double now = run_.seconds();
    const bool last = finished();
    if (!last && now - shown_at_ < (terminal_ ? 0.2 : 5)) return;
    shown_at_ = now;
    const double per_step = (now - first_second_) / static_cast<double>(step - first_step_);
    const double left = per_step * static_cast<double>(job_.steps - step);
    std::string timing = last ? "took " + clock_time(now) : clock_time(left) + " left";
    if (!last && run_.runs_after > 0)
      timing += fmt::format(", about {} in all",
                            clock_time(left + per_step * static_cast<double>(job_.steps * run_.runs_after)));
    fmt::print(stderr, "{}{}: step {}/{}, loss {:.4f}, {}{}", terminal_ ? "\r\033[K" : "", run_.name(), step,
               job_.steps, loss, timing, last || !terminal_ ? "\n" : "");
  }

  Run& run_;
  const TrainingJob& job_;
  Trainer<Backend> trainer_;
  BatchOrder order_;
  double loss_sum_ = 0;  // since the last line of the log
  Index loss_count_ = 0;
  std::optional<double> best_;
  Index since_best_ = 0;  // validations
  int signal_ = 0;
  bool terminal_ = ::isatty(STDERR_FILENO) != 0;
  Index first_step_ = 0;  // of this process
  double first_second_ = 0;
  double next_save_ = 0;
  double shown_at_ = 0;
};

}  // namespace

void Recipe::add_flags(Flags& flags, const Defaults& defaults) {
  flags.setting("batch", batch, defaults.batch, 1, "Examples per step");
  flags.setting("rate", rate, defaults.rate, 0, 1e38, "Peak learning rate");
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
  return Training(run, recipe, job).run();
}

}  // namespace attnpos::examples
