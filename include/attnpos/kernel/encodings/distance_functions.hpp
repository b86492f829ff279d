#pragma once

#include <vector>

#include "attnpos/kernel/rules/functions.hpp"
#include "attnpos/kernel/rules/one_lane.hpp"

// The learned functions of a distance x. They run on tensors, and within `value_and_slopes`.
namespace attnpos {

/// exp(-softplus(rate) x)
auto decay_at(const auto& x, const auto& rate) { return exp(-softplus(rate) * x); }

/// ln(1 + softplus(shape) x)
auto log_kernel_at(const auto& x, const auto& shape) { return log(1 + softplus(shape) * x); }

/// x^p, with p = 2 sigmoid(shape). As x x^(p - 1), it has a gradient at 0.
auto power_kernel_at(const auto& x, const auto& shape) {
  return x * exp((2 * sigmoid(shape) - 1) * log(maximum(x, 1e-20)));
}

/// (a_0 + a_1 x + ...) / (1 + softplus(b_1) x + ...). Both lists go from the highest power down.
template <class Number>
Number ratio_at(const Number& x, const std::vector<Number>& numerator,
                const std::vector<Number>& denominator) {
  Number top = x * 0, bottom = top;
  for (const Number& a : numerator) top = top * x + a;
  for (const Number& b : denominator) bottom = (bottom + softplus(b)) * x;
  return top / (1 + bottom);
}

struct ValueAndSlopes {
  double value = 0;
  std::vector<double> slopes;  // by each of the numbers
};

/// `function(numbers)` and its derivatives, for a host that fills a table and sends the table's gradient on.
/// The function gets a vector of numbers that take a rule's functions.
template <class Function>
ValueAndSlopes value_and_slopes(const std::vector<double>& numbers, const Function& function) {
  using Number = detail::rules::Dual<detail::OneLane<double>, 1>;
  ValueAndSlopes found;
  for (std::size_t variable = 0; variable < numbers.size(); ++variable) {
    std::vector<Number> given;
    for (std::size_t n = 0; n < numbers.size(); ++n)
      given.emplace_back(numbers[n]).slopes[0] = n == variable ? 1 : 0;
    const Number result = function(given);
    found.value = result.value.value;
    found.slopes.push_back(result.slopes[0].value);
  }
  return found;
}

}  // namespace attnpos
