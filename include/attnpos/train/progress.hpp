#pragma once

#include <chrono>
#include <cmath>
#include <functional>
#include <iomanip>
#include <ostream>
#include <string>
#include <utility>

#include "attnpos/core/error.hpp"
#include "attnpos/train/callback.hpp"

namespace attnpos {

struct ProgressOptions {
  std::string label = {};
  double seconds = 5;          // between lines
  bool in_place = false;       // for a terminal: each line replaces the one before
  double earlier_seconds = 0;  // of a run that is resumed
  Index later_steps = 0;       // of the runs that follow, for an estimate of the whole
};

/// Writes the step, the mean loss since the line before and the time left. A failing stream stops nothing.
class Progress : public TrainingCallback {
 public:
  explicit Progress(std::ostream& out, ProgressOptions options = {})
      : out_(out), options_(std::move(options)) {}

  void before_training(Index steps_done, Index steps) override {
    start_ = std::chrono::steady_clock::now();
    shown_at_ = loss_sum_ = 0;
    first_step_ = shown_step_ = steps_done;
    steps_ = steps;
  }

  void after_step(const StepReport& report) override {
    loss_sum_ += report.loss;
    step_ = report.step;
  }

  void between_steps(bool last) override {
    const double now = std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
    if (!last && now - shown_at_ < options_.seconds) return;
    const auto time_of = [&](Index steps) {
      return clock_time(now / static_cast<double>(step_ - first_step_) * static_cast<double>(steps));
    };
    std::string timing =
        last ? "took " + clock_time(options_.earlier_seconds + now) : time_of(steps_ - step_) + " left";
    if (!last && options_.later_steps > 0)
      timing += ", about " + time_of(steps_ - step_ + options_.later_steps) + " in all";
    const double loss =
        std::exchange(loss_sum_, 0) / static_cast<double>(step_ - std::exchange(shown_step_, step_));
    out_ << to_text(options_.in_place ? "\r\033[K" : "", options_.label, options_.label.empty() ? "" : ": ",
                    "step ", step_, "/", steps_, ", loss ", std::fixed, std::setprecision(4), loss, ", ",
                    timing, last || !options_.in_place ? "\n" : "")
         << std::flush;
    shown_at_ = now;
  }

 private:
  static std::string clock_time(double seconds) {
    const auto whole = static_cast<Index>(std::ceil(seconds));
    const auto two_digits = [](Index n) { return to_text(":", n / 10, n % 10); };
    return (whole < 3600 ? to_text(whole / 60) : to_text(whole / 3600, two_digits(whole / 60 % 60))) +
           two_digits(whole % 60);
  }

  std::ostream& out_;
  ProgressOptions options_;
  std::chrono::steady_clock::time_point start_;
  double shown_at_ = 0;
  double loss_sum_ = 0;
  Index first_step_ = 0, shown_step_ = 0, step_ = 0, steps_ = 0;
};

}  // namespace attnpos
