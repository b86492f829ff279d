#pragma once

#include <map>

#include "common/intervals.hpp"

namespace attnpos::examples {

/// A weighted sum of means over seeds, such as the mean over the tasks, or a difference of two of those.
/// Means over the same seeds are summed seed by seed. So the interval is Student's exact one, however the
/// tasks' spreads differ, and whether or not a seed that is lucky in one is lucky in another.
class SeedMean {
 public:
  /// A value that no seed changes.
  explicit SeedMean(double constant = 0) : value_(constant) {}
  /// The mean of one value for each seed.
  SeedMean(const Indices& seeds, const std::vector<double>& values);

  void add(const SeedMean& other, double factor);
  SeedMean operator-(const SeedMean& other) const;

  double value() const { return value_; }
  Estimate estimate() const;

 private:
  double value_;
  std::map<Indices, std::vector<double>>
      residuals_;  // for each list of seeds, each one's value less their mean
};

}  // namespace attnpos::examples
