#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "attnpos/backend/arguments.hpp"
#include "attnpos/core/tape.hpp"
#include "attnpos/ops/ops.hpp"
#include "attnpos/train/muon.hpp"

namespace attnpos {

struct AdamOptions {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;
  bool decoupled = true;  // AdamW; false adds weight_decay * w to the gradient, as plain Adam does
  /// The parameters, by name, that Muon updates instead. It suits the matrices inside a model's blocks.
  std::function<bool(const std::string&)> muon = {};
  /// A factor on the rate of each parameter, by name. At 0 it stays as it is, but `Parameter::freeze` also
  /// spares its gradient.
  std::function<double(const std::string&)> rate_factor = {};
  std::optional<double> muon_momentum = {};  // by default beta1
};

/// For `AdamOptions::muon`: the projections and MLP weights in a Transformer's blocks.
inline bool is_block_matrix(const std::string& full_name) {
  const std::size_t block = full_name.rfind(".block.");
  const std::string name = block == std::string::npos ? full_name : full_name.substr(block + 1);
  // A name with more dots, such as block.0.fire.output.weight, belongs to an encoding.
  if (std::count(name.begin(), name.end(), '.') != (name.find(".cross.") == std::string::npos ? 3 : 4))
    return false;
  const auto endings = {".query.weight",  ".key.weight",     ".value.weight",   ".output.weight",
                        ".mlp_in.weight", ".mlp_out.weight", ".mlp_gate.weight"};
  return std::any_of(endings.begin(), endings.end(),
                     [&](const char* ending) { return name.ends_with(ending); });
}

namespace detail {

/// The loss may be absent. A device is waited for once.
template <class Backend>
StepNumbers measure_step(const std::vector<Parameter<Backend>>& parameters, const Tape<Backend>& tape,
                         const Tensor<Backend>& loss) {
  std::vector<ConstView<Backend>> gradients;
  for (const Parameter<Backend>& parameter : parameters) {
    if (tape.reached(parameter)) gradients.push_back(read(tape.gradient(parameter)));
  }
  if constexpr (Backend::host_memory) {
    StepNumbers numbers{0, loss ? static_cast<double>(loss.item()) : 0};
    for (const auto& gradient : gradients)
      numbers.squared_gradient += Backend::sum_squares(detail_workspace(tape), gradient);
    return numbers;
  } else {
    return Backend::measure_step(detail_workspace(tape), gradients, read(loss));
  }
}

template <class Backend>
struct AdamState {
  struct Slot {
    Parameter<Backend> parameter;
    double rate_factor;
    Tensor<Backend> mean = {}, square = {};  // absent while the parameter is frozen
    Index steps = 0;                         // in which it had a gradient

    bool moves() const { return rate_factor > 0 && !parameter.frozen(); }

    void start_afresh() {
      const auto zeros = [shape = parameter.shape()] {
        return constant<Backend>(Workspace<Backend>{}.zeros(shape.rows, shape.cols));
      };
      mean = parameter.frozen() ? Tensor<Backend>{} : zeros();
      square = parameter.frozen() ? Tensor<Backend>{} : zeros();
      steps = 0;
    }
  };

  Index steps = 0;
  std::map<std::string, Slot> slots;  // by parameter name
};

}  // namespace detail

/// The norm of all the parameters' gradients together.
template <class Backend>
double gradient_norm(const Parameters<Backend>& parameters, const Tape<Backend>& tape) {
  require(tape.records(), "gradient_norm: the tape records no gradients");
  std::vector<Parameter<Backend>> all;
  for (const auto& [name, parameter] : parameters) all.push_back(parameter);
  return std::sqrt(detail::measure_step<Backend>(all, tape, {}).squared_gradient);
}

/// Adam and AdamW (Kingma and Ba 2015; Loshchilov and Hutter 2019), with PyTorch's conventions: a parameter
/// that got no gradient is left alone, and each counts its own steps.
template <class Backend>
class Adam {
 public:
  explicit Adam(Parameters<Backend>& parameters, const AdamOptions& options = {})
      : options_(options), parameters_(parameters.share()) {
    require(options.beta1 >= 0 && options.beta1 < 1 && options.beta2 >= 0 && options.beta2 < 1,
            "Adam: the betas must be at least 0 and below 1, got ", options.beta1, " and ", options.beta2);
    require(muon_momentum() >= 0 && muon_momentum() < 1,
            "Adam: muon_momentum must be at least 0 and below 1, got ", muon_momentum());
    require(options.epsilon > 0 && options.weight_decay >= 0,
            "Adam: epsilon must be positive and the decay not negative, got ", options.epsilon, " and ",
            options.weight_decay);
    state();
  }

  Adam(Adam&&) noexcept = default;
  Adam& operator=(Adam&&) noexcept = default;

  /// Updates the parameters from the tape's gradients times `gradient_scale`.
  void step(const Tape<Backend>& tape, double rate, double gradient_scale = 1);

  /// Of the parameters that are not frozen.
  double gradient_norm(const Tape<Backend>& tape) const {
    return std::sqrt(detail_measure(tape, {}).squared_gradient);
  }

  detail::StepNumbers detail_measure(const Tape<Backend>& tape, const Tensor<Backend>& loss) const {
    std::vector<Parameter<Backend>> moving;
    for (const auto& [name, slot] : state().slots) {
      if (slot.moves()) moving.push_back(slot.parameter);
    }
    return detail::measure_step(moving, tape, loss);
  }

  Index steps() const { return state_.steps; }

  friend detail::AdamState<Backend>& detail_state(Adam& adam) { return adam.state(); }
  friend const detail::AdamState<Backend>& detail_state(const Adam& adam) { return adam.state(); }

 private:
  /// A larger parameter's update can keep several threads busy by itself.
  static constexpr Index most_numbers_alone = Index{128} * 128;
  /// Roughly what Muon's 15 products cost for a smaller one.
  static constexpr Index muon_cycles = 100'000;

  using Slot = typename detail::AdamState<Backend>::Slot;

  double muon_momentum() const { return options_.muon_momentum.value_or(options_.beta1); }

  /// With a slot for every parameter, those made, frozen or thawed after the optimiser included.
  detail::AdamState<Backend>& state() const {
    if (state_.slots.size() != detail_state(parameters_).by_name.size()) add_slots();
    for (auto& [name, slot] : state_.slots) {
      if (slot.parameter.frozen() == static_cast<bool>(slot.mean)) slot.start_afresh();
    }
    return state_;
  }

  void add_slots() const {
    for (const auto& [name, parameter] : parameters_) {
      if (state_.slots.contains(name)) continue;
      const double factor = options_.rate_factor ? options_.rate_factor(name) : 1;
      require(is_finite(factor) && factor >= 0, "Adam: the rate factor of ", name,
              " must be finite and not negative, got ", factor);
      state_.slots.emplace(name, Slot{parameter, factor});
    }
  }

  /// On a device, Adam's updates join `together` instead, for one launch.
  std::function<void()> update_of(const Slot& slot, const Tape<Backend>& tape, double rate,
                                  double gradient_scale,
                                  [[maybe_unused]] std::vector<detail::AdamJob<Backend>>& together) const {
    const auto gradient = tape.gradient(slot.parameter);
    const auto weights = detail::revise(slot.parameter.value());
    if (options_.muon && options_.muon(slot.parameter.name())) {
      return [=, &slot, &tape, momentum = muon_momentum(), keep = 1 - rate * options_.weight_decay] {
        detail::muon_update(tape.constant(slot.parameter.value()), gradient_scale * tape.constant(gradient),
                            tape.constant(slot.mean), momentum, keep, rate);
      };
    }
    const detail::AdamJob<Backend> job{coefficients(slot.steps, rate, gradient_scale), weights,
                                       detail::read(gradient), detail::write(slot.mean),
                                       detail::write(slot.square)};
    if constexpr (Backend::host_memory) {
      return [job] { Backend::adam(job.step, job.weights, job.gradient, job.mean, job.square); };
    } else {
      together.push_back(job);
      return [] {};
    }
  }

  detail::AdamStep<typename Backend::Scalar> coefficients(Index steps, double rate,
                                                          double gradient_scale) const {
    using S = typename Backend::Scalar;
    const AdamOptions& o = options_;
    const auto t = static_cast<double>(steps);
    return {S(gradient_scale),
            S(o.decoupled ? 0 : o.weight_decay),
            S(o.beta1),
            S(o.beta2),
            S(o.decoupled ? 1 - rate * o.weight_decay : 1),
            S(rate / (1 - std::pow(o.beta1, t))),
            S(1 / std::sqrt(1 - std::pow(o.beta2, t))),
            S(o.epsilon)};
  }

  AdamOptions options_;
  Parameters<Backend> parameters_;
  mutable detail::AdamState<Backend> state_;
};

template <class Backend>
void Adam<Backend>::step(const Tape<Backend>& tape, double rate, double gradient_scale) {
  require(is_finite(rate) && rate >= 0, "Adam: the rate must be finite and not negative, got ", rate);
  require(tape.records(), "Adam: the tape records no gradients");
  require(!detail_state(parameters_).replaced,
          "the model was assigned another after its optimiser or trainer was made; make a new one");
  ++state().steps;
  std::vector<std::function<void()>> small_updates;
  std::vector<detail::AdamJob<Backend>> together;
  Index small_numbers = 0;
  for (auto& [name, slot] : state_.slots) {
    if (!slot.moves() || !tape.reached(slot.parameter)) continue;
    ++slot.steps;
    auto update = update_of(slot, tape, slot.rate_factor * rate, gradient_scale, together);
    if (const Index size = slot.parameter.value().size(); size > most_numbers_alone) {
      update();
    } else {
      small_updates.push_back(std::move(update));
      small_numbers += size;
    }
  }
  const Index count = std::ssize(small_updates);
  const Index adam_cycles = detail::AdamStep<typename Backend::Scalar>::cycles_per_number * small_numbers /
                            detail::larger<Index>(count, 1);
  Backend::side_by_side(count, options_.muon ? muon_cycles : adam_cycles,
                        [&](Index n) { small_updates[n](); });
  if constexpr (!Backend::host_memory) Backend::adam(detail_workspace(tape), together);
}

ATTNPOS_PRECOMPILE_CLASS(Adam);

}  // namespace attnpos
