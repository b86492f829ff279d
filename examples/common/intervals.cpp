#include "common/intervals.hpp"

#include <algorithm>
#include <cmath>
#include <unsupported/Eigen/SpecialFunctions>

namespace attnpos::examples {
namespace {

/// P(|T| > t) for Student's T.
double student_tails(double t, double degrees) {
  return Eigen::numext::betainc(degrees / 2, 0.5, degrees / (degrees + t * t));
}

/// The t whose tails hold the risk, by bisection. It is 12.7 at one degree of freedom, and falls to 1.96.
double critical_t(double degrees) {
  Interval t{1.9, 13};
  while (t.high - t.low > 1e-9) {
    const double middle = (t.low + t.high) / 2;
    (student_tails(middle, degrees) > risk ? t.low : t.high) = middle;
  }
  return t.high;
}

}  // namespace

// Satterthwaite's (sum w)^2 / sum(w^2 / degrees), where w is the square of the half-width that a sample would
// have alone. With the usual w, the variance itself, three seeds that lie close by chance lose their say in
// the degrees too, and intervals cover as little as 92%.
double degrees_of_freedom(const std::vector<SampleVariance>& samples) {
  double total = 0;
  double squares = 0;
  for (const auto& [variance, size] : samples) {
    if (size < 2) return 0;
    const auto degrees = static_cast<double>(size - 1);
    const double weight = variance * (samples.size() == 1 ? 1 : std::pow(critical_t(degrees), 2));
    total += weight;
    squares += weight * weight / degrees;
  }
  return squares > 0 ? total * total / squares : 1;  // with no spread, any will do
}

std::optional<Interval> Estimate::interval(Interval possible) const {
  if (degrees == 0 || !std::isfinite(value + standard_error)) return std::nullopt;
  const double reach = critical_t(degrees) * standard_error;
  return Interval{std::max(value - reach, possible.low), std::min(value + reach, possible.high)};
}

double Estimate::p_value() const {
  if (degrees == 0 || !std::isfinite(value + standard_error) || seeds < least_seeds_for_a_verdict) return 1;
  return value == 0 ? 1 : student_tails(value / standard_error, degrees);
}

std::string verdict(const Estimate& difference, bool higher_is_better) {
  if (difference.seeds < least_seeds_for_a_verdict) return "too few seeds";
  if (difference.p_value() >= risk) return "no clear difference";
  return (difference.value > 0) == higher_is_better ? "better" : "worse";
}

Rank rank_among(std::vector<Estimate> differences) {
  const auto is_behind = [](const Estimate& difference) { return difference.value > 0; };
  Rank rank{1 + std::ranges::count_if(differences, is_behind), 1, 1 + std::ssize(differences)};
  std::ranges::sort(differences, {}, &Estimate::p_value);
  for (const Estimate& difference : differences) {
    const Index undecided_rivals = rank.worst - rank.best;
    if (difference.p_value() >= risk / static_cast<double>(undecided_rivals)) break;
    is_behind(difference) ? ++rank.best : --rank.worst;
  }
  return rank;
}

}  // namespace attnpos::examples
