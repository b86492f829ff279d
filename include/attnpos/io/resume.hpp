#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <optional>
#include <utility>

#include "attnpos/io/checkpoint.hpp"
#include "attnpos/train/validation.hpp"

namespace attnpos::io {

struct CheckpointOptions {
  double seconds = 30;                   // between checkpoints, for each second that one takes to write
  std::function<Metadata()> notes = {};  // the caller's own state, asked for before each
};

/// Resumes a trainer from `path` if that file exists, then saves it there now and then, and at the end.
template <class Backend>
class Checkpoints : public TrainingCallback {
 public:
  Checkpoints(std::filesystem::path path, Trainer<Backend>& trainer, CheckpointOptions options = {})
      : path_(std::move(path)), trainer_(trainer), options_(std::move(options)) {
    require(options_.seconds >= 0, "Checkpoints: seconds must not be negative, got ", options_.seconds);
    if (std::filesystem::exists(path_)) resumed_ = load(path_, trainer_);
  }

  /// The notes of the checkpoint that it resumed from, if any.
  const std::optional<Metadata>& resumed() const { return resumed_; }

  /// Resumes the callback, and saves its state with each checkpoint.
  void keep(EarlyStopping& stopping) {
    stopping_ = &stopping;
    if (!resumed_ || !resumed_->contains(stopping_key)) return;
    const auto state = nlohmann::json::parse(resumed_->at(stopping_key), nullptr, false);
    require(state.is_array() && state.size() == 2 && state[0].is_number_integer(), path_.string(),
            " is damaged: its ", stopping_key, " is ", resumed_->at(stopping_key));
    stopping.since_best = state[0].template get<Index>();
    if (state[1].is_number()) stopping.best_score = state[1].template get<double>();
  }

  /// Likewise. The weights go into a file of their own, which loads into the model.
  void keep(BestWeights<Backend>& best, std::filesystem::path path) {
    require(std::filesystem::weakly_canonical(path) != std::filesystem::weakly_canonical(path_),
            "Checkpoints: the best weights need another file than ", path_.string());
    best_ = &best;
    best_path_ = std::move(path);
    if (!resumed_ || !resumed_->contains(best_key)) return;
    const SafetensorsReader file = detail::open_checkpoint(best_path_);
    const char* const missing = " was not saved as the best weights";
    saved_best_ = detail::stored_number<Index>(file, "note.step", missing);
    best.keep(detail::stored_number<double>(file, "note.score", missing), *saved_best_);
    load(best_path_, best);
  }

  /// Skipped if a weight is not finite: an update can overflow one a step before the loss shows it.
  void save() {
    const auto began = Clock::now();
    for (const auto& [name, parameter] : trainer_.parameters()) {
      if (!is_finite(sum(parameter.value() * 0.0).item())) return;
    }
    Metadata notes = options_.notes ? options_.notes() : Metadata{};
    if (best_ != nullptr && best_->score()) {
      notes[best_key] = to_text(best_->step());
      if (saved_best_ != best_->step())
        io::save(best_path_, *best_,
                 {{"score", nlohmann::json(best_->score().value_or(0)).dump()}, {"step", notes[best_key]}});
      saved_best_ = best_->step();
    }
    if (stopping_ != nullptr) {
      const std::optional<double> score = stopping_->best_score;
      notes[stopping_key] =
          nlohmann::json::array({stopping_->since_best, score ? nlohmann::json(*score) : nullptr}).dump();
    }
    io::save(path_, trainer_, notes);
    saved_at_ = Clock::now();
    cost_ = (std::max)(1.0, Seconds(saved_at_ - began).count());
  }

  /// So that a path that cannot be written shows before the work, not after.
  void before_training(Index, Index) override {
    if (!resumed_) save();
  }
  void between_steps(bool last) override {
    if (last || Seconds(Clock::now() - saved_at_).count() >= options_.seconds * cost_) save();
  }

 private:
  using Clock = std::chrono::steady_clock;
  using Seconds = std::chrono::duration<double>;
  static constexpr const char* stopping_key = "attnpos.early_stopping";
  static constexpr const char* best_key = "attnpos.best_step";

  std::filesystem::path path_, best_path_;
  Trainer<Backend>& trainer_;
  CheckpointOptions options_;
  std::optional<Metadata> resumed_;
  EarlyStopping* stopping_ = nullptr;
  BestWeights<Backend>* best_ = nullptr;
  std::optional<Index> saved_best_;
  Clock::time_point saved_at_ = Clock::now();
  double cost_ = 1;
};

}  // namespace attnpos::io
