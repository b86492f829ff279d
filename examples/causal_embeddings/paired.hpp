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
  double most = unbounded;                   // of a sum per count; the least is 0
  bool higher_is_better = false;
};

/// Refuses a file without one loss for each of `count` `units`.
Numbers read_losses(const std::filesystem::path& file, std::size_t count, const std::string& units);

/// The 95% interval with each end in the format `number`, or a dash if there is none.
std::string interval_text(const Estimate& estimate, Interval possible, const char* number);

/// For each arm but the pretrained one: its label, its difference from that one, paired by seed and by unit,
/// the interval, each seed's difference and a verdict.
std::vector<Words> paired_differences(const Json& runs, const Measure& measure);

}  // namespace attnpos::examples
