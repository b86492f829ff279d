#pragma once

#include <type_traits>
#include <vector>

#include "attnpos/kernel/rules/functions.hpp"
#include "attnpos/kernel/rules/one_lane.hpp"

// The learned functions of a distance x. They run on tensors, on doubles, and within `value_and_slopes`.
namespace attnpos {
namespace detail {

using SlopedNumber = rules::Dual<OneLane<double>, 1>;

/// A plain number becomes one that takes a rule's functions.
template <class Number>
auto lifted(const Number& x) {
  if constexpr (std::is_arithmetic_v<Number>) {
    SlopedNumber number(static_cast<double>(x));
    number.slopes[0] = 0;
    return number;
  } else {
    return x;
  }
}

/// Plain parameters give a plain result.
template <class Parameter>
auto as_given(const auto& result) {
  if constexpr (std::is_arithmetic_v<Parameter>)
    return result.value.value;
  else
    return result;
}

}  // namespace detail

/// exp(-softplus(rate) x)
template <class Number>
auto decay_at(const auto& x, const Number& rate) {
  return detail::as_given<Number>(exp(-softplus(detail::lifted(rate)) * detail::lifted(x)));
}

/// ln(1 + softplus(shape) x)
template <class Number>
auto log_kernel_at(const auto& x, const Number& shape) {
  return detail::as_given<Number>(log(1 + softplus(detail::lifted(shape)) * detail::lifted(x)));
}

/// x^p, with p = 2 sigmoid(shape). As x x^(p - 1), it has a gradient at 0.
template <class Number>
auto power_kernel_at(const auto& distance, const Number& shape) {
  const auto x = detail::lifted(distance);
  return detail::as_given<Number>(x * exp((2 * sigmoid(detail::lifted(shape)) - 1) * log(maximum(x, 1e-20))));
}

/// (a_0 + a_1 x + ...) / (1 + softplus(b_1) x + ...). Both lists go from the highest power down.
template <class Number>
auto ratio_at(const auto& distance, const std::vector<Number>& numerator,
              const std::vector<Number>& denominator) {
  const auto x = detail::lifted(distance);
  auto top = x * 0, bottom = top;
  for (const Number& a : numerator) top = top * x + detail::lifted(a);
  for (const Number& b : denominator) bottom = (bottom + softplus(detail::lifted(b))) * x;
  return detail::as_given<Number>(top / (1 + bottom));
}

struct ValueAndSlopes {
  double value = 0;
  std::vector<double> slopes;  // by each of the numbers
};

/// `function(numbers)` and its derivatives, for a host that fills a table and sends the table's gradient on.
/// The function gets a vector of numbers that take a rule's functions.
template <class Function>
ValueAndSlopes value_and_slopes(const std::vector<double>& numbers, const Function& function) {
  ValueAndSlopes found;
  for (std::size_t variable = 0; variable < numbers.size(); ++variable) {
    std::vector<detail::SlopedNumber> given;
    given.reserve(numbers.size());
    for (const double number : numbers) given.push_back(detail::lifted(number));
    given[variable].slopes[0] = 1;
    const detail::SlopedNumber result = function(given);
    found.value = result.value.value;
    found.slopes.push_back(result.slopes[0].value);
  }
  return found;
}

}  // namespace attnpos
