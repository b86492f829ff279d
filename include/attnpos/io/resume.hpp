#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "attnpos/io/checkpoint.hpp"
#include "attnpos/train/validation.hpp"

namespace attnpos::io {

struct CheckpointOptions {
  double seconds = 30;                   // between checkpoints, for each second that one takes to write
  std::function<Metadata()> notes = {};  // the caller's own state, asked for before each
};

/// Resumes a trainer from `path` if that file exists, then saves it there now and then, and at the end. The
/// EarlyStopping and BestWeights of the same run are saved and resumed with it.
template <class Backend>
class Checkpoints : public TrainingCallback {
 public:
  Checkpoints(std::filesystem::path path, Trainer<Backend>& trainer, CheckpointOptions options = {})
      : path_(std::move(path)), trainer_(trainer), options_(std::move(options)) {
    require(options_.seconds >= 0, "Checkpoints: seconds must not be negative, got ", options_.seconds);
    if (std::filesystem::exists(path_)) resumed_ = load(path_, trainer_);
    resumed_step_ = trainer_.steps_done();
    for (const auto& [key, note] : resumed_.value_or(Metadata{})) {
      if (key.starts_with("attnpos.")) of_callbacks_[key] = note;
    }
  }

  /// The notes of the checkpoint that it resumed from, if any.
  const std::optional<Metadata>& resumed() const { return resumed_; }

  /// Resumes a callback at once, and saves it from now on: for a loop of one's own, or to name the file of
  /// the best weights, which loads into the model. By default "run.safetensors" has them in
  /// "run.best.safetensors".
  void keep(EarlyStopping& stopping) { add(stopping, true); }
  void keep(BestWeights<Backend>& best, std::filesystem::path path) { add(best, std::move(path), true); }

  void meet(TrainingCallback& other) override {
    const auto known = [&](const auto& kept) { return kept.callback == &other; };
    if (std::any_of(stoppings_.begin(), stoppings_.end(), known) ||
        std::any_of(bests_.begin(), bests_.end(), known))
      return;
    if (auto* stopping = dynamic_cast<EarlyStopping*>(&other)) add(*stopping, false);
    if (auto* best = dynamic_cast<BestWeights<Backend>*>(&other)) {
      const std::string ending = numbered(".best", bests_.size()) + path_.extension().string();
      add(*best, std::filesystem::path(path_).replace_extension(ending), false);
    }
  }
  void part() noexcept override {
    std::erase_if(stoppings_, [](const auto& kept) { return !kept.lasting; });
    std::erase_if(bests_, [](const auto& kept) { return !kept.lasting; });
  }

  /// Skipped if a weight is not finite: an update can overflow one a step before the loss shows it.
  void save() {
    const auto began = Clock::now();
    for (const auto& [name, parameter] : trainer_.parameters()) {
      if (!is_finite(sum(parameter.value() * 0.0).item())) return;
    }
    for (auto& kept : bests_) {
      const BestWeights<Backend>& best = *kept.callback;
      if (!best.score() || kept.saved_step == best.step()) continue;
      io::save(kept.path, best,
               {{"score", nlohmann::json(best.score().value_or(0)).dump()}, {"step", to_text(best.step())}});
      of_callbacks_[kept.key] = to_text(kept.saved_step = best.step());
    }
    for (const auto& kept : stoppings_) {
      const std::optional<double> score = kept.callback->best_score;
      of_callbacks_[kept.key] =
          nlohmann::json::array({kept.callback->since_best, score ? nlohmann::json(*score) : nullptr}).dump();
    }
    Metadata notes = options_.notes ? options_.notes() : Metadata{};
    notes.insert(of_callbacks_.begin(), of_callbacks_.end());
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

  template <class Callback>
  struct Kept {
    Callback* callback;
    std::string key;  // of its note
    bool lasting;     // beyond the present run
    std::filesystem::path path = {};
    Index saved_step = -1;
  };

  static std::string numbered(const char* name, std::size_t earlier) {
    return earlier == 0 ? name : to_text(name, earlier + 1);
  }

  /// Once the trainer has gone on, a callback that joins begins afresh.
  bool resumes(const std::string& key) const {
    return resumed_ && resumed_->contains(key) && trainer_.steps_done() == resumed_step_;
  }

  void add(EarlyStopping& stopping, bool lasting) {
    const std::string key = numbered("attnpos.early_stopping", stoppings_.size());
    stoppings_.push_back({&stopping, key, lasting});
    if (!resumes(key)) return;
    const auto state = nlohmann::json::parse(of_callbacks_.at(key), nullptr, false);
    require(state.is_array() && state.size() == 2 && state[0].is_number_integer(), path_.string(),
            " is damaged: its ", key, " is ", of_callbacks_.at(key));
    stopping.since_best = state[0].template get<Index>();
    if (state[1].is_number()) stopping.best_score = state[1].template get<double>();
  }

  void add(BestWeights<Backend>& best, std::filesystem::path path, bool lasting) {
    require(std::filesystem::weakly_canonical(path) != std::filesystem::weakly_canonical(path_),
            "Checkpoints: the best weights need another file than ", path_.string());
    const std::string key = numbered("attnpos.best_step", bests_.size());
    bests_.push_back({&best, key, lasting, std::move(path)});
    if (!resumes(key)) return;
    const SafetensorsReader file = detail::open_checkpoint(bests_.back().path);
    const char* const missing = " was not saved as the best weights";
    bests_.back().saved_step = detail::stored_number<Index>(file, "note.step", missing);
    best.keep(detail::stored_number<double>(file, "note.score", missing), bests_.back().saved_step);
    load(file.path(), best);
  }

  std::filesystem::path path_;
  Trainer<Backend>& trainer_;
  CheckpointOptions options_;
  std::optional<Metadata> resumed_;
  Index resumed_step_ = 0;
  std::vector<Kept<EarlyStopping>> stoppings_;
  std::vector<Kept<BestWeights<Backend>>> bests_;
  Metadata of_callbacks_;  // their latest notes, which outlast them
  Clock::time_point saved_at_ = Clock::now();
  double cost_ = 1;
};

}  // namespace attnpos::io
