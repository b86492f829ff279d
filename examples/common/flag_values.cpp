// The values of parsed flags: their sweeps, their later defaults, and what a run records of them.
#include <fmt/format.h>

#include <algorithm>

#include "common/flags_state.hpp"

namespace attnpos::examples {
namespace {

Json absolute_paths(const Json& value) {
  if (value.is_string())
    return value.get<std::string>().empty()
               ? value
               : Json(std::filesystem::absolute(value.get<std::string>()).string());
  Json all = Json::array();
  for (const Json& item : value) all.push_back(absolute_paths(item));
  return all;
}

/// Each of the `points` with each value of one more flag.
std::vector<SweepPoint> combined(const std::vector<SweepPoint>& points, const StoredFlag& flag) {
  std::vector<SweepPoint> all;
  for (const SweepPoint& point : points) {
    for (const Json& value : flag.values) {
      SweepPoint& next = all.emplace_back(point);
      next.values[flag.name] = value;
      std::string& label = flag.is_condition ? next.condition : next.label;
      label += fmt::format("{}{} {}", label.empty() ? "" : " ", flag.name, as_argument(value));
    }
  }
  return all;
}

}  // namespace

void Flags::refuse_lists(const std::string& when, const Words& allowed) const {
  for (const StoredFlag& flag : state_->stored) {
    require(!flag.values.is_array() || std::count(allowed.begin(), allowed.end(), flag.name) > 0, "--",
            flag.name, " takes one value ", when, ", got ", as_argument(flag.values));
  }
}

std::vector<SweepPoint> Flags::points() const {
  std::vector<SweepPoint> all(1);
  for (const StoredFlag& flag : state_->stored) {
    if (flag.values.is_array()) all = combined(all, flag);
  }
  return all;
}

void Flags::select(const SweepPoint& point) {
  for (StoredFlag& flag : state_->stored) {
    if (flag.typed) flag.set(point.values.value(flag.name, flag.values));
    if (!flag.typed && !flag.chosen && !flag.preferred.is_null()) flag.set(state_->default_of(flag));
    flag.preferred = nullptr;
  }
}

void Flags::add_encodings(const Words& names) {
  Words& encodings = state_->common.encodings;
  auto place = encodings.begin();
  for (const std::string& name : names) {
    if (std::count(encodings.begin(), encodings.end(), name) == 0) place = encodings.insert(place, name) + 1;
  }
}

void Flags::prefer(const Json& given_defaults, bool of_saved_model) {
  const Json defaults = of_saved_model ? migrate_settings(given_defaults) : given_defaults;
  for (StoredFlag& flag : state_->stored) {
    if ((flag.selects_runs && of_saved_model) || !defaults.contains(flag.name)) continue;
    if (!flag.chosen) flag.set(defaults[flag.name]);
    flag.preferred = defaults[flag.name];
  }
}

const CommonFlags& Flags::common() const { return state_->common; }

const std::string& Flags::experiment() const { return state_->experiment; }

Json Flags::settings() const {
  Json all;
  for (const StoredFlag& flag : state_->stored) {
    if (!flag.selects_runs) all[flag.name] = flag.get();
  }
  return all;
}

Json Flags::record() const {
  Json all;
  for (const StoredFlag& flag : state_->stored)
    all[flag.name] = flag.is_path ? absolute_paths(flag.get()) : flag.recorded();
  return all;
}

Json Flags::apart_from_paths() const {
  Json all = record();
  for (const StoredFlag& flag : state_->stored) {
    if (flag.is_path) all.erase(flag.name);
  }
  return all;
}

std::string Flags::command() const {
  std::string command = "examples/run " + state_->experiment;
  for (const StoredFlag& flag : state_->stored) {
    const Json value = flag.recorded();
    if (value == (flag.preferred.is_null() ? state_->default_of(flag) : flag.preferred)) continue;
    // Paths may hold commas, so their flag repeats.
    const bool repeats = flag.is_path && value.is_array();
    for (const Json& item : repeats ? value : Json::array({value})) {
      command += item.is_boolean() ? (item == true ? " --" : " --no-") + flag.name
                                   : " --" + flag.name + " " + shell_quoted(as_argument(item));
    }
  }
  if (state_->common.bfloat16) command += " --bfloat16";
  return state_->common.backend == "cpu" ? command : command + " --backend " + state_->common.backend;
}

}  // namespace attnpos::examples
