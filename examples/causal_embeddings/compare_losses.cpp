// Stage 3: each arm's validation loss against the pretrained arm's, paired by seed and by line.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <numeric>

#include "causal_embeddings/stages.hpp"
#include "causal_embeddings/statistics.hpp"

namespace attnpos::examples {
namespace {

using Numbers = std::vector<double>;

/// For each seed, how much higher each unit's sum is than in the pretrained arm.
using Differences = std::vector<Numbers>;

std::map<std::string, Differences> differences_by_label(const Json& runs, const UnitSums& sums) {
  std::map<std::string, Differences> all;
  for (const Json& run : runs) {
    const Json twin = pretrained_twin(run, runs);
    if (twin.is_null() || twin == run) continue;
    Numbers& own = all[run["label"]].emplace_back(sums(run));
    std::transform(own.begin(), own.end(), sums(twin).begin(), own.begin(), std::minus<>());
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

std::vector<Words> paired_differences(const Json& runs, const Measure& measure) {
  const double count = std::accumulate(measure.counts.begin(), measure.counts.end(), 0.0);
  std::vector<Words> rows;
  for (const auto& [label, seeds] : differences_by_label(runs, measure.sums)) {
    Numbers mean(measure.counts.size());
    Numbers by_seed;
    for (const Numbers& units : seeds) {
      for (std::size_t n = 0; n < units.size(); ++n) mean[n] += units[n] / static_cast<double>(seeds.size());
      by_seed.push_back(std::accumulate(units.begin(), units.end(), 0.0) / count);
    }
    const Interval interval = bootstrap_ratio(mean, measure.counts, Random(0).fork("bootstrap"));
    rows.push_back({label, fmt::format("{:+.4f}", interval.estimate),
                    fmt::format("{:+.4f} to {:+.4f}", interval.low, interval.high),
                    fmt::format("{:+.4f}", fmt::join(by_seed, " ")),
                    verdict(interval, by_seed, measure.higher_is_better)});
  }
  return rows;
}

Json compare_losses(const Setup& setup, const std::filesystem::path& folder, const Json& runs) {
  Numbers tokens;
  for (const Indices& line : setup.data.corpus.validation)
    tokens.push_back(static_cast<double>(line.size() - 1));
  const auto losses = [&](const Json& run) {
    const std::filesystem::path file = folder / run["run"].get<std::string>() / "line_losses.json";
    Numbers stored;
    read_json(file, [&](const Json& json) { stored = json.get<Numbers>(); });
    require(stored.size() == tokens.size(), file.string(), " has ", stored.size(), " losses for ",
            tokens.size(), " lines");
    return stored;
  };
  std::vector<Words> rows = paired_differences(runs, {losses, tokens});
  rows.insert(rows.begin(), {"arm", "difference", "95% interval", "by seed", "verdict"});
  if (rows.size() == 1)
    return Json::array({{{"text", "No arm has a pretrained run of the same seed to be compared with."}}});
  return Json::array({{{"text", fmt::format("Validation loss minus the pretrained arm's, in nats per token. "
                                            "The interval resamples the {} lines; a "
                                            "verdict needs it and every seed on one side of 0.",
                                            tokens.size())},
                       {"rows", rows}}});
}

}  // namespace attnpos::examples
