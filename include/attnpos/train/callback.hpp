#pragma once

#include <functional>
#include <type_traits>
#include <utility>

#include "attnpos/core/config.hpp"

namespace attnpos {

struct StepReport {
  Index step;  // the number of updates so far, this one included
  double loss;
  double gradient_norm;  // before clipping, and without frozen parameters
  double rate;
};

/// What `Trainer::run` calls. It takes callbacks by reference, so their results can be read afterwards.
class TrainingCallback {
 public:
  virtual ~TrainingCallback() = default;

  /// Called with each callback of a run before it begins. They last until `part`, however the run ends.
  virtual void meet(TrainingCallback& /*other*/) {}
  virtual void part() noexcept {}

  virtual void before_training(Index /*steps_done*/, Index /*steps*/) {}
  virtual void after_step(const StepReport& /*report*/) {}
  /// Asked before every step, so a run that is resumed after its end takes none.
  virtual bool wants_stop() const { return false; }
  /// Once all callbacks have seen the step, whatever their order: the moment to save.
  virtual void between_steps(bool /*last*/) {}
};

namespace detail {

/// Calls a function of the report, which may return false to stop.
class CallFunction final : public TrainingCallback {
 public:
  explicit CallFunction(std::function<bool(const StepReport&)> function) : function_(std::move(function)) {}
  void after_step(const StepReport& report) override { stop_ = function_ && !function_(report); }
  bool wants_stop() const override { return stop_; }

 private:
  std::function<bool(const StepReport&)> function_;
  bool stop_ = false;
};

template <class T>
concept IsCallback = std::is_base_of_v<TrainingCallback, std::remove_cvref_t<T>>;
template <class T>
concept ReturnsNothing = std::is_void_v<std::invoke_result_t<T&, const StepReport&>>;

template <class T>
decltype(auto) as_callback(T& given) {
  if constexpr (IsCallback<T>) {
    return given;
  } else if constexpr (ReturnsNothing<T>) {
    return CallFunction([&given](const StepReport& report) { return given(report), true; });
  } else {
    return CallFunction(given);
  }
}

template <class T>
TrainingCallback* address(T&& callback) {
  return &callback;
}

}  // namespace detail
}  // namespace attnpos
