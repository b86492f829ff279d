#include "causal_embeddings/statistics.hpp"

#include <Eigen/Core>
#include <algorithm>
#include <cctype>
#include <cmath>
#include <numeric>
#include <set>

#include "attnpos/core/error.hpp"
#include "support/text_file.hpp"

namespace attnpos::examples {
namespace {

double wins(double right, double wrong) { return right > wrong ? 1 : right == wrong ? 0.5 : 0; }

std::set<std::string> distinct_words(std::string text) {
  std::replace_if(
      text.begin(), text.end(), [](unsigned char c) { return std::ispunct(c) != 0; }, ' ');
  const Words words = words_of(lower_case(text));
  return {words.begin(), words.end()};
}

}  // namespace

double Choices::accuracy() const {
  return std::inner_product(right.begin(), right.end(), wrong.begin(), 0.0, std::plus<>(), wins) /
         static_cast<double>(right.size());
}

double Choices::roc_auc() const {
  double total = 0;
  for (const double r : right) {
    for (const double w : wrong) total += wins(r, w);
  }
  return total / static_cast<double>(right.size() * wrong.size());
}

double word_overlap(const std::string& a, const std::string& b) {
  std::set<std::string> either = distinct_words(a);
  std::set<std::string> both = distinct_words(b);
  either.merge(both);  // leaves behind what is there already
  return either.empty() ? 0 : static_cast<double>(both.size()) / static_cast<double>(either.size());
}

// To first order, the ratio's error is the mean of z = (total - ratio count) / mean count. Each z is the sum
// of its seed's effect, its unit's and a residual, which a two-way analysis of variance tells apart.
Estimate ratio_over_seeds_and_units(const std::vector<std::vector<double>>& totals,
                                    const std::vector<double>& counts) {
  const Index seeds = std::ssize(totals);
  const Index units = std::ssize(counts);
  require(seeds > 0 && units > 0, "a ratio needs seeds and units, but got ", seeds, " and ", units);
  Eigen::ArrayXXd z(units, seeds);
  for (Index seed = 0; seed < seeds; ++seed) {
    require(std::ssize(totals[seed]) == units, "a ratio over ", units, " units got ", totals[seed].size(),
            " totals");
    z.col(seed) = Eigen::ArrayXd::Map(totals[seed].data(), units);
  }
  const auto count = Eigen::ArrayXd::Map(counts.data(), units);
  const double ratio = z.mean() / count.mean();
  if (seeds == 1 || units == 1) return {ratio, 0, 0, seeds};
  z = (z.colwise() - ratio * count) / count.mean();

  const Eigen::ArrayXd by_seed = z.colwise().mean().transpose();
  const Eigen::ArrayXd by_unit = z.rowwise().mean();
  const auto pairs = [](Index size) { return static_cast<double>(size * (size - 1)); };
  const double of_seeds = by_seed.square().sum() / pairs(seeds);
  const double of_residuals = ((z.colwise() - by_unit).rowwise() - by_seed.transpose()).square().sum() /
                              (pairs(seeds) * pairs(units));
  // The seeds' means hold the residuals' variance already, and so do the units'.
  const double of_units = std::max(by_unit.square().sum() / pairs(units) - of_residuals, 0.0);
  return {ratio, std::sqrt(of_seeds + of_units), degrees_of_freedom({{of_seeds, seeds}, {of_units, units}}),
          seeds};
}

}  // namespace attnpos::examples
