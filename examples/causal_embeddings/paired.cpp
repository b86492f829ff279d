#include "causal_embeddings/paired.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "causal_embeddings/stages.hpp"

namespace attnpos::examples {
namespace {

/// For each label and seed, how much higher each unit's sum is than in the pretrained arm.
std::map<std::string, std::vector<Numbers>> differences_by_label(const Json& runs, const Measure& measure) {
  std::map<std::string, std::vector<Numbers>> all;
  for (const Json& run : runs) {
    const Json twin = pretrained_twin(run, runs);
    if (twin.is_null() || twin == run) continue;
    Numbers& own = all[run["label"]].emplace_back(measure.sums.at(run["run"]));
    std::ranges::transform(own, measure.sums.at(twin["run"]), own.begin(), std::minus<>());
  }
  return all;
}

}  // namespace

Numbers read_losses(const std::filesystem::path& file, std::size_t count, const std::string& units) {
  Numbers losses;
  read_json(file, [&](const Json& json) { losses = json.get<Numbers>(); });
  require(losses.size() == count, file.string(), " has ", losses.size(), " losses for ", count, " ", units);
  return losses;
}

std::string interval_text(const Estimate& estimate, Interval possible, const char* number) {
  const std::optional<Interval> interval = estimate.interval(possible);
  if (!interval) return "-";
  return fmt::format(fmt::runtime(to_text(number, " to ", number)), interval->low, interval->high);
}

std::vector<Words> paired_differences(const Json& runs, const Measure& measure) {
  const double count = std::accumulate(measure.counts.begin(), measure.counts.end(), 0.0);
  std::vector<Words> rows;
  for (const auto& [label, seeds] : differences_by_label(runs, measure)) {
    Numbers by_seed;
    for (const Numbers& sums : seeds)
      by_seed.push_back(std::accumulate(sums.begin(), sums.end(), 0.0) / count);
    const Estimate difference = ratio_over_seeds_and_units(seeds, measure.counts);
    rows.push_back({label, fmt::format("{:+.4f}", difference.value),
                    interval_text(difference, {-measure.most, measure.most}, "{:+.4f}"),
                    fmt::format("{:+.4f}", fmt::join(by_seed, " ")),
                    verdict(difference, measure.higher_is_better)});
  }
  return rows;
}

}  // namespace attnpos::examples
