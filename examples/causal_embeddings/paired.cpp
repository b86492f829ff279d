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

std::string verdict(const Interval& interval, const Numbers& by_seed, bool higher_is_better) {
  const auto [least, most] = std::minmax_element(by_seed.begin(), by_seed.end());
  const bool higher = interval.low > 0 && *least > 0;
  const bool clear = higher || (interval.high < 0 && *most < 0);
  const std::string found = !clear ? "no clear difference" : higher == higher_is_better ? "better" : "worse";
  return by_seed.size() == 1 ? found + ", in one seed" : found;
}

}  // namespace

Numbers read_losses(const std::filesystem::path& file, std::size_t count, const std::string& units) {
  Numbers losses;
  read_json(file, [&](const Json& json) { losses = json.get<Numbers>(); });
  require(losses.size() == count, file.string(), " has ", losses.size(), " losses for ", count, " ", units);
  return losses;
}

Interval mean_of_seeds(const std::vector<Numbers>& seeds, const Numbers& counts) {
  Numbers mean(counts.size());
  for (const Numbers& sums : seeds) {
    for (std::size_t n = 0; n < mean.size(); ++n) mean[n] += sums[n] / static_cast<double>(seeds.size());
  }
  return bootstrap_ratio(mean, counts, Random(0).fork("bootstrap"));
}

std::vector<Words> paired_differences(const Json& runs, const Measure& measure) {
  const double count = std::accumulate(measure.counts.begin(), measure.counts.end(), 0.0);
  std::vector<Words> rows;
  for (const auto& [label, seeds] : differences_by_label(runs, measure)) {
    Numbers by_seed;
    for (const Numbers& sums : seeds)
      by_seed.push_back(std::accumulate(sums.begin(), sums.end(), 0.0) / count);
    const Interval interval = mean_of_seeds(seeds, measure.counts);
    rows.push_back({label, fmt::format("{:+.4f}", interval.estimate),
                    fmt::format("{:+.4f} to {:+.4f}", interval.low, interval.high),
                    fmt::format("{:+.4f}", fmt::join(by_seed, " ")),
                    verdict(interval, by_seed, measure.higher_is_better)});
  }
  return rows;
}

}  // namespace attnpos::examples
