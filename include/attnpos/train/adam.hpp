#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <string>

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
    const AdamOptions& o = options_;
    ++state_.steps;
    for (const auto& [p, factor] : parameters_) {
      const double own_rate = factor * rate;
      if (o.muon && o.muon(p.name())) {
        const auto pooled = [&](const Tensor<Backend>& x) { return tape.constant(x); };
        detail::muon_update(pooled(p.value()), gradient_scale * pooled(tape.gradient(p)),
                            pooled(state_.mean.at(p.name())), o.beta1, 1 - own_rate * o.weight_decay,
                            own_rate);
        continue;
      }
      Backend::adam(coefficients(own_rate, gradient_scale), detail::write(p.value()),
                    detail::read(tape.gradient(p)), detail::write(state_.mean.at(p.name())),
                    detail::write(state_.square.at(p.name())));
    }
  }

  Index steps() const { return state_.steps; }

  friend detail::AdamState<Backend>& detail_state(Adam& adam) { return adam.state_; }
  friend const detail::AdamState<Backend>& detail_state(const Adam& adam) { return adam.state_; }

 private:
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
