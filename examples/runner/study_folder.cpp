#include "runner/study_folder.hpp"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "attnpos/io/checkpoint.hpp"

namespace attnpos::examples {
namespace {

namespace fs = std::filesystem;

constexpr int folder_version = 1;

fs::path make_folder(const Flags& flags) {
  if (!flags.common().out.empty()) {
    fs::create_directories(flags.common().out);
    return flags.common().out;
  }
  const std::time_t now = std::time(nullptr);
  const std::string stem =
      fmt::format("runs/{}-{:%Y%m%d-%H%M%S}", flags.experiment().substr(0, flags.experiment().find(' ')),
                  *std::localtime(&now));
  fs::path folder = stem;
  for (int n = 2; !fs::create_directories(folder); ++n) folder = fmt::format("{}-{}", stem, n);
  return folder;
}

/// What a study leaves behind, relative to its folder.
Words traces_in(const fs::path& folder) {
  Words traces{"run.json", "results.json", "metrics.jsonl", "embeddings.safetensors"};
  for (const auto& entry : fs::directory_iterator(folder))
    traces.push_back(entry.path().filename() / "checkpoint.safetensors");
  traces.insert(traces.end(), {"results.csv", "results.md", "results.tex", "league.json"});
  std::erase_if(traces, [&](const std::string& file) { return !fs::exists(folder / file); });
  return traces;
}

}  // namespace

StudyFolder::StudyFolder(const Flags& flags, const Sweep& sweep)
    : path_(make_folder(flags)),
      lock_(path_, "another process is running in " + path_.string()),
      log_(path_) {
  const StudyDescription& description = sweep.description;
  about_ = {{"version", folder_version},
            {"experiment", flags.experiment()},
            {"command", sweep.command},
            {"flags", sweep.record},
            {"title", description.title},
            {"summary", description.summary},
            {"tables", description.tables},
            {"plain_metrics", description.plain_metrics},
            {"baselines", description.baselines},
            {"published", description.published},
            {"published_note", description.published_note},
            {"decoded_images", description.decoded_images},
            {"data_fingerprint", sweep.fingerprints.value("", sweep.fingerprints)},
            {"order", Json::array()}};
  if (flags.common().resume && fs::exists(path_ / "run.json")) {
    read_results();
    read_json(path_ / "run.json", [&](const Json& earlier) { follow(earlier, description); });
    log_.rewind("", 0);
  } else {
    for (const std::string& file : traces_in(path_)) {
      throw_error(path_.string(), " already holds a run (", file, "); ",
                  file == "run.json" ? "continue it with --resume, or" : "it has no run.json, so",
                  " choose another --out");
    }
    if (flags.common().resume) say("{} holds no run yet; starting one", path_.string());
  }
}

void StudyFolder::read_results() {
  if (!fs::exists(path_ / "results.json")) return;
  read_json(path_ / "results.json", [&](const Json& results) {
    for (const Json& run : results.at("runs").get<Json::array_t>()) {
      require(run.at("run").is_string() && run.at("label").is_string() && run.at("metrics").is_object(),
              (path_ / "results.json").string(), " is damaged: a run lacks its name, label or metrics");
      runs_.push_back(run);
      about_["order"].push_back(run["run"]);
    }
  });
}

void StudyFolder::follow(const Json& earlier, const StudyDescription& description) {
  require(earlier.at("version") <= folder_version, path_.string(),
          " was written by a newer attnpos, in format ", earlier.at("version"));
  // A sweep has one fingerprint for each point, and may gain points.
  Json& now = about_["data_fingerprint"];
  const Json& before = earlier.at("data_fingerprint");
  bool same = now == before;
  if (now.is_object() && before.is_object()) {
    same = true;
    for (const auto& point : before.items()) {
      if (!now.contains(point.key())) now[point.key()] = point.value();
      same = same && now[point.key()] == point.value();
    }
  }
  const bool other_decoder = !same && description.decoded_images && !earlier.contains("decoded_images") &&
                             earlier.at("summary") == description.summary;
  if (other_decoder)
    say("This run began with another image decoder, so only the images' number and size are compared");
  require(same || other_decoder, "the data is not what the run in ", path_.string(),
          " began with; give the same --data, or choose another --out");
  // Lists that changed add a line, so that the lines together repeat all that the folder holds.
  const auto commands = earlier.at("command").get<std::string>();
  const auto command = about_["command"].get<std::string>();
  about_["command"] = ("\n" + commands + "\n").find("\n" + command + "\n") == std::string::npos
                          ? commands + "\n" + command
                          : commands;
  about_["order"] = earlier.value("order", about_["order"].get<Words>());
}

void StudyFolder::require_same_sources(const Job& job) const {
  const auto require_same = [&](const Json& settings) {
    require(settings.value("sources", "") == job.variant.sources, "the runs of ", job.variant.label(), " in ",
            path_.string(), " were made from other source code or data; restore it, or choose another --out");
  };
  const std::string label = job.variant.label();
  for (const Json& run : runs_) {
    if (run["label"].get_ref<const std::string&>() == label)
      return require_same(run.value("settings", Json::object()));
  }
  if (const fs::path checkpoint = path_ / job.name() / "checkpoint.safetensors"; fs::exists(checkpoint))
    require_same(Json::parse(io::read_notes(checkpoint)["settings"]));
}

Indices StudyFolder::enlist(const std::vector<Job>& jobs) {
  auto listed = about_["order"].get<std::set<std::string>>();
  std::set<std::string> finished;
  for (const Json& run : runs_) finished.insert(run["run"].get<std::string>());
  Indices waiting;
  for (Index n = 0; n < std::ssize(jobs); ++n) {
    require_same_sources(jobs[n]);
    if (listed.insert(jobs[n].name()).second) about_["order"].push_back(jobs[n].name());
    if (finished.insert(jobs[n].name()).second) waiting.push_back(n);
  }
  write_json(path_ / "run.json", about_);
  return waiting;
}

void StudyFolder::add_result(const Json& result) {
  const Json& order = about_["order"];
  const auto place = [&](const Json& run) { return std::find(order.begin(), order.end(), run["run"]); };
  auto before = runs_.end();
  while (before != runs_.begin() && place(*(before - 1)) > place(result)) --before;
  runs_.insert(before, result);
  log_.sync();
  write_json(path_ / "results.json", {{"runs", runs_}});
}

}  // namespace attnpos::examples
