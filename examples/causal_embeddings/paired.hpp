#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "causal_embeddings/statistics.hpp"
#include "support/files.hpp"

// Comparing the arms on held-out units, such as lines or items.
namespace attnpos::examples {

using Numbers = std::vector<double>;

struct Measure {
  std::map<std::string, Numbers> sums = {};  // by the name of a finished run, for each unit
  Numbers counts;                            // what each unit's sum is over
  bool higher_is_better = false;
};

/// Refuses a file without one loss for each of `count` `units`.
Numbers read_losses(const std::filesystem::path& file, std::size_t count, const std::string& units);

/// The mean per count over the seeds' sums. The interval resamples the units.
Interval mean_of_seeds(const std::vector<Numbers>& seeds, const Numbers& counts);

/// For each arm but the pretrained one: its label, its difference from that one, paired by seed and by unit,
/// the interval, each seed's difference and a verdict.
std::vector<Words> paired_differences(const Json& runs, const Measure& measure);

}  // namespace attnpos::examples
