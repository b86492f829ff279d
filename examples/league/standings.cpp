#include "league/standings.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

namespace attnpos::examples {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Record, rate, seeds, in, out, by_length, step_seconds, diverged)

namespace {

bool belongs_to(const Json& run, const std::string& label, const std::string& task) {
  const Json& settings = run["settings"];
  return settings["contestant"].get_ref<const std::string&>() == label &&
         settings["task"].get_ref<const std::string&>() == task;
}

Record record_of(const Json& runs, const std::string& label, const std::string& task, Index tuning_seed) {
  Record record;
  record.rate = best_rate(runs, label, task, tuning_seed);
  for (const Json& run : runs) {
    if (!belongs_to(run, label, task) || (record.rate > 0 && run["settings"]["rate"] != record.rate))
      continue;
    record.diverged += run.contains("error") ? 1 : 0;
    if (run.contains("error") || record.rate == 0) continue;
    const Json& scores = run["metrics"];
    record.seeds.push_back(run["seed"]);
    record.in.push_back(scores["in"]);
    record.out.push_back(scores["out"]);
    const auto keep_mean = [&](double& mean, double next) {
      mean += (next - mean) / static_cast<double>(record.seeds.size());
    };
    keep_mean(record.step_seconds, run.value("processor_seconds_per_step", record.step_seconds));
    record.by_length.resize(scores["by_length"].size());
    for (std::size_t n = 0; n < record.by_length.size(); ++n) {
      record.by_length[n].first = scores["by_length"][n][0];
      keep_mean(record.by_length[n].second, scores["by_length"][n][1]);
    }
  }
  return record;
}

/// The first setting in which the recipes differ, in words, or nothing.
std::string difference(const Json& stored, const Json& recipe) {
  for (const auto& setting : recipe.items()) {
    if (const Json theirs = stored.value(setting.key(), Json()); theirs != setting.value())
      return fmt::format("--{} {}, not {}", setting.key(), theirs.dump(), setting.value().dump());
  }
  return "";
}

}  // namespace

Variant league_variant(Variant encoding, const Discipline& task, double rate) {
  encoding.settings = {{"task", task.name}, {"contestant", encoding.label()}, {"rate", rate}};
  encoding.condition = task.name;
  encoding.sweep = "rate " + Json(rate).dump();
  encoding.sources += " " + task.fingerprint;
  return encoding;
}

double best_rate(const Json& runs, const std::string& label, const std::string& task, Index tuning_seed) {
  std::pair best{std::numeric_limits<double>::infinity(), 0.0};
  double rate = 0;
  for (const Json& run : runs) {
    if (!belongs_to(run, label, task) || run["seed"] != tuning_seed || run.contains("error")) continue;
    const std::pair score{run["metrics"]["validation"].get<double>(),
                          run["metrics"]["validation_loss"].get<double>()};
    if (score < best) std::tie(best, rate) = std::pair{score, run["settings"]["rate"].get<double>()};
  }
  return rate;
}

Field contestants_in(const Json& runs, Index tuning_seed) {
  Field field;
  for (const Json& run : runs) {
    const std::string label = run["settings"]["contestant"];
    const std::string task = run["settings"]["task"];
    auto contestant = std::ranges::find(field, label, &Contestant::label);
    if (contestant == field.end()) contestant = field.insert(contestant, {label});
    if (!contestant->records.contains(task))
      contestant->records[task] = record_of(runs, label, task, tuning_seed);
  }
  return field;
}

Json field_as_json(const Field& field, const Json& recipe, const std::vector<Discipline>& tasks) {
  Json all{{"version", 1}, {"recipe", recipe}, {"data", Json::object()}, {"results", Json::object()}};
  for (const Discipline& task : tasks) {
    all["data"][task.name] = task.fingerprint;
    for (const Contestant& contestant : field) {
      if (contestant.records.contains(task.name))
        all["results"][contestant.label][task.name] = nlohmann::json(contestant.records.at(task.name));
    }
  }
  return all;
}

Field stored_field(const Json& recipe, const std::vector<Discipline>& tasks) {
  const std::string preset = recipe["preset"];
  const std::filesystem::path path = ATTNPOS_EXAMPLES_FOLDER "/league/stored/" + preset + ".json";
  if (!std::filesystem::exists(path)) {
    say("No results are stored for --preset {}; name the rivals with --encoding", preset);
    return {};
  }
  Field field;
  read_json(path, [&](const Json& stored) {
    if (const std::string other = difference(stored.at("recipe"), recipe); !other.empty())
      return say("The stored rows are refused: their recipe has {}. Name the rivals with --encoding", other);
    for (const auto& row : stored.at("results").items()) field.push_back({row.key(), true});
    for (const Discipline& task : tasks) {
      if (stored.at("data").value(task.name, "") != task.fingerprint) {
        say("The stored rows have no results on this data of {}", task.name);
        continue;
      }
      for (Contestant& contestant : field)
        contestant.records[task.name] = nlohmann::json(stored["results"][contestant.label].at(task.name));
    }
  });
  std::erase_if(field, [](const Contestant& contestant) { return contestant.records.empty(); });
  return field;
}

}  // namespace attnpos::examples
