#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <ostream>
#include <string>

#include "attnpos/attention/attention.hpp"
#include "attnpos/ops/ops.hpp"

namespace attnpos {

struct GradientCheck {
  double error = 0;  // relative, of the worst parameter; a NaN counts as 1
  std::string worst;

  bool passed() const { return error < 1e-5; }
  explicit operator bool() const { return passed(); }
  friend std::ostream& operator<<(std::ostream& out, const GradientCheck& check) {
    return out << (check.passed() ? "gradients agree" : "gradients DIFFER")
               << " with finite differences: relative error " << check.error << " in " << check.worst;
  }
};

namespace detail {

/// The steepest entries, and as many at random, which would show a gradient that is missing.
inline Indices entries_to_check(const HostMatrix<double>& gradient, Random& random) {
  constexpr Index each = 12;
  Indices entries(static_cast<std::size_t>(gradient.size()));
  std::iota(entries.begin(), entries.end(), 0);
  // Not Eigen's sum, about which GCC 12 warns with AVX-512.
  const double* const end = gradient.data() + gradient.size();
  if (gradient.size() <= 2 * each || !is_finite(std::accumulate(gradient.data(), end, 0.0)))
    return {entries.begin(), entries.begin() + smaller(gradient.size(), 2 * each)};
  std::partial_sort(entries.begin(), entries.begin() + each, entries.end(),
                    [&](Index a, Index b) { return std::abs(gradient(a)) > std::abs(gradient(b)); });
  for (Index n = each; n < 2 * each; ++n)
    std::swap(entries[n], entries[n + random.below(gradient.size() - n)]);
  entries.resize(2 * each);
  return entries;
}

inline HostMatrix<double> normal_noise(Index rows, Index cols, Random& random) {
  HostMatrix<double> noise(rows, cols);
  for (Index n = 0; n < noise.size(); ++n) noise.data()[n] = random.normal();
  return noise;
}

/// The given layer, or else the first in which every part of an encoding with periods acts.
template <class Backend>
Index layer_with_every_part(const AnyEncoding<Backend>& encoding, AttentionOptions options) {
  if (options.layer >= 0) return options.layer;
  options.layer = 0;
  const Attention<AnyEncoding<Backend>, Backend> first(options, encoding);
  Index period = 1;
  for (const auto& [name, value] : first.parameters().settings()) {
    if (name.ends_with(".period")) period = std::lcm(period, static_cast<Index>(std::stoll(value.text)));
  }
  return period - 1;
}

/// Moves every parameter at random, since a table of zeros would hide errors.
template <class Backend>
void shake(Parameters<Backend>& parameters, Random& random) {
  for (auto& entry : parameters) {
    auto values = entry.second.value().to_matrix();
    for (Index n = 0; n < values.size(); ++n)
      values.data()[n] += static_cast<typename Backend::Scalar>(0.3 * random.normal());
    entry.second.assign(values);
  }
}

}  // namespace detail

/// Compares the gradients of `loss` with central differences. The parameters end as they began.
template <class Backend, class Loss>
GradientCheck check_gradients(Parameters<Backend>& parameters, const Loss& loss) {
  static_assert(std::is_same_v<typename Backend::Scalar, double>,
                "attnpos: finite differences need a backend in double");
  constexpr double step = 1e-6;
  Tape<Backend> tape;
  const Tensor<Backend> value = loss(tape);
  tape.backward(value);
  // A difference has a rounding error of about 1e-10 times the loss; gradients near that prove nothing.
  const double floor = 1e-2 * (1 + std::abs(value.item()));
  Random random(1);
  GradientCheck check;
  for (auto& entry : parameters) {
    Parameter<Backend>& parameter = entry.second;
    if (parameter.frozen()) continue;
    const HostMatrix<double> gradient = tape.gradient(parameter).to_matrix();
    const HostMatrix<double> original = parameter.value().to_matrix();
    const auto loss_at = [&](Index place, double shift) {
      HostMatrix<double> moved = original;
      moved(place) += shift;
      parameter.assign(moved);
      Tape<Backend> forward_only(Gradients::off);
      return loss(forward_only).item();
    };
    double difference = 0;
    double size = floor;
    for (const Index place : detail::entries_to_check(gradient, random)) {
      const double numeric = (loss_at(place, step) - loss_at(place, -step)) / (2 * step);
      difference = std::hypot(difference, numeric - gradient(place));
      size = std::hypot(size, numeric);
    }
    parameter.assign(original);
    const double error = is_finite(difference / size) ? difference / size : 1;
    if (error >= check.error) check = {error, entry.first};
  }
  return check;
}

/// Checks an encoding inside a small attention layer: its own parameters, and what it passes on to the
/// projections. `check_encoding` checks more.
template <class Encoding>
GradientCheck check_gradients(const Encoding& encoding, AttentionOptions options = {.width = 8, .heads = 2}) {
  options.layer = detail::layer_with_every_part<Cpu<double>>(encoding, options);
  Attention<Encoding, Cpu<double>> attention(options, encoding);
  Random random = Random(options.seed).fork("check_gradients");
  detail::shake(attention.parameters(), random);
  const Layout layout =
      Layout::packed(options.grid ? Indices{options.grid->tokens(), options.grid->tokens()} : Indices{9, 5});
  const HostMatrix<double> x = detail::normal_noise(layout.key_rows(), attention.options().width, random);
  const HostMatrix<double> direction = detail::normal_noise(x.rows(), x.cols(), random);
  return check_gradients(attention.parameters(), [&](Tape<Cpu<double>>& tape) {
    tape.enable_dropout(options.seed, 0);
    return sum(attention.forward(tape, tape.constant(x), layout) * tape.constant(direction));
  });
}

}  // namespace attnpos
