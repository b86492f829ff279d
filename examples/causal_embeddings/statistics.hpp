#pragma once

#include <string>
#include <vector>

#include "common/intervals.hpp"

namespace attnpos::examples {

/// The scores that a method gave to the right and to the wrong choice of each item.
struct Choices {
  std::vector<double> right;
  std::vector<double> wrong;

  /// A tie counts half, and a NaN as wrong.
  double accuracy() const;
  /// The chance that a right choice scores above a wrong one, of any item.
  double roc_auc() const;
};

/// The share of the two texts' distinct words that both have.
double word_overlap(const std::string& a, const std::string& b);

/// sum(totals) / sum(counts), as the mean over the seeds, for totals[seed][unit] and counts[unit]. Its
/// standard error covers other seeds and other units alike.
Estimate ratio_over_seeds_and_units(const std::vector<std::vector<double>>& totals,
                                    const std::vector<double>& counts);

}  // namespace attnpos::examples
