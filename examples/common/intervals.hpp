#pragma once

#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "attnpos/core/config.hpp"

// Student's t intervals, and the verdicts that follow from them.
namespace attnpos::examples {

inline constexpr double unbounded = std::numeric_limits<double>::infinity();
/// The chance that an interval misses.
inline constexpr double risk = 0.05;
/// Two seeds often agree by chance, and then their interval has no width.
inline constexpr Index least_seeds_for_a_verdict = 3;

struct Interval {
  double low, high;
};

/// What one sample, such as the seeds, adds to the variance of an estimate.
struct SampleVariance {
  double variance;
  Index size;
};

/// The degrees of freedom of a sum of such variances; 0 if a sample has one member.
double degrees_of_freedom(const std::vector<SampleVariance>& samples);

struct Estimate {
  double value;
  double standard_error;
  double degrees;  // of freedom; 0 where the spread is unknown
  Index seeds;     // the fewest on which any part of it rests

  /// The 95% interval, cut to what is `possible`. There is none for an unknown spread or an infinite value.
  std::optional<Interval> interval(Interval possible = {-unbounded, unbounded}) const;
  /// Two-sided, against a true value of 0. It is 1 where there is no interval, or too few seeds for a
  /// verdict.
  double p_value() const;
};

/// "better", "worse", "no clear difference" or "too few seeds".
std::string verdict(const Estimate& difference, bool higher_is_better = false);

/// 1 for the lowest. Those that tie share the best of their places.
struct Rank {
  Index place, best, worst;
};

/// One's rank, from one's difference from each rival. `best` to `worst` holds the true place at least 95% of
/// the time, since Holm's method shares the risk among the rivals.
Rank rank_among(std::vector<Estimate> differences);

}  // namespace attnpos::examples
