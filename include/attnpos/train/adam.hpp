#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "attnpos/backend/arguments.hpp"
#include "attnpos/core/tape.hpp"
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
  /// A factor on the rate of each parameter, by name; 0 freezes it.
  std::function<double(const std::string&)> rate_factor = {};
};

/// For `AdamOptions::muon`: the projections and MLP weights of a Decoder or VisionTransformer.
inline bool is_block_matrix(const std::string& name) {
  // A name with more dots, such as block.0.fire.output.weight, belongs to an encoding.
  if (std::count(name.begin(), name.end(), '.') != 3) return false;
  const auto endings = {".query.weight",  ".key.weight",    ".value.weight",
                        ".output.weight", ".mlp_in.weight", ".mlp_out.weight"};
  return std::any_of(endings.begin(), endings.end(),
                     [&](const char* ending) { return name.ends_with(ending); });
}

/// The norm of all the parameters' gradients together.
template <class Backend>
double gradient_norm(const Parameters<Backend>& parameters, const Tape<Backend>& tape) {
  double squares = 0;
  for (const auto& [name, parameter] : parameters) {
    const auto gradient = tape.gradient(parameter);
    squares += Backend::sum_squares(detail_workspace(tape), detail::read(gradient));
  }
  return std::sqrt(squares);
}

namespace detail {

template <class Backend>
struct AdamState {
  Index steps = 0;
  std::map<std::string, Tensor<Backend>> mean, square;  // by parameter name
};

}  // namespace detail

/// Adam and AdamW (Kingma and Ba 2015; Loshchilov and Hutter 2019), with PyTorch's conventions.
template <class Backend>
class Adam {
 public:
  explicit Adam(Parameters<Backend>& parameters, const AdamOptions& options = {}) : options_(options) {
    require(options.beta1 >= 0 && options.beta1 < 1 && options.beta2 >= 0 && options.beta2 < 1,
            "Adam: the betas must be at least 0 and below 1, got ", options.beta1, " and ", options.beta2);
    require(options.epsilon > 0 && options.weight_decay >= 0,
            "Adam: epsilon must be positive and the decay not negative, got ", options.epsilon, " and ",
            options.weight_decay);
    for (const auto& [name, parameter] : parameters) {
      const double factor = options.rate_factor ? options.rate_factor(name) : 1;
      require(detail::is_finite(factor) && factor >= 0, "Adam: the rate factor of ", name,
              " must be finite and not negative, got ", factor);
      parameters_.emplace_back(parameter, factor);
      for (auto* moments : {&state_.mean, &state_.square}) {
        (*moments)[name] = detail::constant<Backend>(
            detail::Workspace<Backend>{}.zeros(parameter.shape().rows, parameter.shape().cols));
      }
    }
  }

  Adam(Adam&&) noexcept = default;
  Adam& operator=(Adam&&) noexcept = default;

  /// Updates the parameters from the tape's gradients times `gradient_scale`.
  void step(const Tape<Backend>& tape, double rate, double gradient_scale = 1) {
    require(detail::is_finite(rate) && rate >= 0, "Adam: the rate must be finite and not negative, got ",
            rate);
    ++state_.steps;
    std::vector<std::function<void()>> small_updates;
    Index small_numbers = 0;
    for (const auto& [p, factor] : parameters_) {
      auto update = update_of(p, tape, factor * rate, gradient_scale);
      if (p.value().size() > most_numbers_alone) {
        update();
      } else {
        small_updates.push_back(std::move(update));
        small_numbers += p.value().size();
      }
    }
    const Index count = std::ssize(small_updates);
    const Index adam_cycles = detail::AdamStep<typename Backend::Scalar>::cycles_per_number * small_numbers /
                              detail::larger<Index>(count, 1);
    Backend::side_by_side(count, options_.muon ? muon_cycles : adam_cycles,
                          [&](Index n) { small_updates[n](); });
  }

  Index steps() const { return state_.steps; }

  friend detail::AdamState<Backend>& detail_state(Adam& adam) { return adam.state_; }
  friend const detail::AdamState<Backend>& detail_state(const Adam& adam) { return adam.state_; }

 private:
  /// A larger parameter's update can keep several threads busy by itself.
  static constexpr Index most_numbers_alone = Index{128} * 128;
  /// Roughly what Muon's 15 products cost for a smaller one.
  static constexpr Index muon_cycles = 100'000;

  std::function<void()> update_of(const Parameter<Backend>& p, const Tape<Backend>& tape, double rate,
                                  double gradient_scale) const {
    const auto gradient = tape.gradient(p);
    const auto& mean = state_.mean.at(p.name());
    if (options_.muon && options_.muon(p.name())) {
      return [=, &o = options_, &p, &tape] {
        detail::muon_update(tape.constant(p.value()), gradient_scale * tape.constant(gradient),
                            tape.constant(mean), o.beta1, 1 - rate * o.weight_decay, rate);
      };
    }
    return [=, &p, step = coefficients(rate, gradient_scale), &square = state_.square.at(p.name())] {
      Backend::adam(step, detail::write(p.value()), detail::read(gradient), detail::write(mean),
                    detail::write(square));
    };
  }

  detail::AdamStep<typename Backend::Scalar> coefficients(double rate, double gradient_scale) const {
    using S = typename Backend::Scalar;
    const AdamOptions& o = options_;
    const auto t = static_cast<double>(state_.steps);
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
  std::vector<std::pair<Parameter<Backend>, double>> parameters_;  // with the factor on their rate
  detail::AdamState<Backend> state_;
};

}  // namespace attnpos
