#include "runner/sweep.hpp"

#include <algorithm>

namespace attnpos::examples {

Sweep::Sweep(Flags& flags, std::function<Study()> prepare)
    : flags_(flags), prepare_(std::move(prepare)), points_(flags.points()) {
  std::vector<StudyDescription> each;
  for (std::size_t point = 0; point < points_.size(); ++point) {
    const Study& study = at(point);
    if (point == 0) {
      add_jobs(jobs, point, study.groundwork, false);
      record = flags.record();
      command = flags.command();
    }
    if (point == 0 || study.cores == Cores::all) cores = study.cores;
    add_jobs(jobs, point, study.runs, true);
    each.push_back(study.description);
    fingerprints[points_[point].label] = std::to_string(study.description.data_fingerprint);
    const Json here = flags.record();
    for (const auto& flag : here.items()) {
      if (record[flag.key()] != flag.value()) record[flag.key()] = nullptr;
    }
  }
  describe(each);
}

const Study& Sweep::at(std::size_t point) {
  if (study_ && point == selected_) return *study_;
  study_.reset();
  flags_.select(points_[point]);
  selected_ = point;
  return study_.emplace(prepare_());
}

void Sweep::add_jobs(std::vector<Job>& to, std::size_t point, const RunList& runs, bool labelled) const {
  for (auto [variant, seed] : runs) {
    if (labelled && !points_[point].label.empty()) variant.sweep = points_[point].label;
    to.push_back({point, variant, seed});
  }
}

void Sweep::describe(const std::vector<StudyDescription>& each) {
  description = each.front();
  if (points_.front().label.empty()) return;
  const auto differs = [&](auto part) {
    return std::ranges::any_of(each,
                               [&](const StudyDescription& one) { return one.*part != each.front().*part; });
  };
  if (differs(&StudyDescription::summary)) description.summary.clear();
  if (differs(&StudyDescription::baselines)) description.baselines.clear();
  description.published.clear();
  for (std::size_t point = 0; point < each.size(); ++point) {
    const std::string& label = points_[point].label;
    if (differs(&StudyDescription::summary))
      description.summary += to_text(point == 0 ? "" : "\n", label, ": ", each[point].summary);
    for (const auto& row : each[point].baselines.items()) {
      if (differs(&StudyDescription::baselines)) description.baselines[row.key() + " " + label] = row.value();
    }
    for (const auto& row : each[point].published.items())
      description.published[row.key() + " " + label] = row.value();
    for (std::size_t table = 0; table < description.tables.size(); ++table) {
      for (const std::string& metric : each[point].tables[table]) {
        if (std::ranges::count(description.tables[table], metric) == 0)
          description.tables[table].push_back(metric);
      }
    }
  }
}

std::vector<Job> Sweep::follow_up(const Json& runs) {
  std::vector<Job> more;
  for (std::size_t point = 0; point < points_.size() && at(selected_).follow_up; ++point)
    add_jobs(more, point, at(point).follow_up(runs), true);
  return more;
}

Json Sweep::findings(const std::filesystem::path& folder, const Json& runs) {
  if (!at(selected_).conclude) return {};
  if (points_.front().label.empty()) return at(0).conclude(folder, runs);
  Json all = Json::array();
  for (std::size_t point = 0; point < points_.size(); ++point) {
    const std::string& label = points_[point].label;
    Json own = Json::array();
    for (const Json& run : runs) {
      if (run.value("sweep", label) == label) own.push_back(run);
    }
    all.push_back({{"text", "With " + label + ":"}});
    for (const Json& finding : at(point).conclude(folder, own)) all.push_back(finding);
  }
  return all;
}

}  // namespace attnpos::examples
