#include "league/seed_mean.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "attnpos/core/error.hpp"

namespace attnpos::examples {

SeedMean::SeedMean(const Indices& seeds, const std::vector<double>& values)
    : value_(std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size())) {
  require(!seeds.empty() && seeds.size() == values.size(), "a mean over ", seeds.size(), " seeds got ",
          values.size(), " values");
  for (const double value : values) residuals_[seeds].push_back(value - value_);
}

void SeedMean::add(const SeedMean& other, double factor) {
  value_ += factor * other.value_;
  for (const auto& [seeds, theirs] : other.residuals_) {
    std::vector<double>& own = residuals_.try_emplace(seeds, seeds.size()).first->second;
    for (std::size_t n = 0; n < seeds.size(); ++n) own[n] += factor * theirs[n];
  }
}

SeedMean SeedMean::operator-(const SeedMean& other) const {
  SeedMean difference = *this;
  difference.add(other, -1);
  return difference;
}

// A mean of n seeds has the variance sum(e^2), with e = residual / sqrt(n (n - 1)). Where lists share a seed,
// its e are added before they are squared, which counts their covariance.
Estimate SeedMean::estimate() const {
  std::map<Index, double> e_by_seed;
  std::vector<SampleVariance> samples;
  Index fewest_seeds = std::numeric_limits<Index>::max();
  for (const auto& [seeds, residuals] : residuals_) {
    const Index count = std::ssize(seeds);
    SampleVariance& sample = samples.emplace_back(SampleVariance{0, count});
    for (Index n = 0; n < count && count > 1; ++n) {
      const double e = residuals[n] / std::sqrt(static_cast<double>(count * (count - 1)));
      sample.variance += e * e;
      e_by_seed[seeds[n]] += e;
    }
    fewest_seeds = std::min(fewest_seeds, count);
  }
  double variance = 0;
  for (const auto& [seed, e] : e_by_seed) variance += e * e;
  return {value_, std::sqrt(variance), degrees_of_freedom(samples), fewest_seeds};
}

}  // namespace attnpos::examples
