#include "common/migration.hpp"

#include <algorithm>
#include <cctype>
#include <cstring>
#include <map>
#include <sstream>
#include <string>
#include <utility>

#include "attnpos/io/safetensors.hpp"

namespace attnpos::examples {
namespace {

namespace fs = std::filesystem;

/// A safetensors file is the length of its header, the header, and bytes that can stay as they are.
void add_notes(const fs::path& checkpoint, const io::Metadata& notes) {
  io::Metadata metadata = io::SafetensorsReader(checkpoint).metadata();
  for (const auto& [key, note] : notes) metadata["note." + key] = note;
  std::ifstream in = io::open_for_reading(checkpoint);
  const std::string bytes(std::istreambuf_iterator<char>(in), {});
  std::uint64_t length = 0;
  std::memcpy(&length, bytes.data(), sizeof length);
  const std::string_view data = std::string_view(bytes).substr(sizeof length + length);
  Json header = Json::parse(bytes.substr(sizeof length, length));
  header["__metadata__"] = metadata;
  const std::string text = header.dump();
  length = text.size();
  io::write_atomically(checkpoint, {{reinterpret_cast<const char*>(&length), sizeof length}, text, data});
}

/// The first checkpoints kept the best score in their progress, where io::Checkpoints does not look.
void move_best_score(const fs::path& run) {
  const fs::path checkpoint = run / "checkpoint.safetensors";
  if (!fs::exists(checkpoint)) return;
  io::Metadata metadata = io::SafetensorsReader(checkpoint).metadata();
  Json progress = Json::parse(metadata["note.progress"], nullptr, false);
  if (!progress.contains("best")) return;
  const Json best = progress["best"];
  const Json stopping = Json::array({progress.at("since_best"), best});
  progress.erase("best");
  add_notes(run / "best.safetensors", {{"score", best.dump()}, {"step", "0"}});
  add_notes(checkpoint, {{"progress", progress.dump()},
                         {"attnpos.best_step", "0"},
                         {"attnpos.early_stopping", stopping.dump()}});
}

/// The first release had another JPEG decoder, whose pixels differ a little.
bool was_decoded_otherwise(const Json& stored, const Json& present) {
  const fs::path data = present["flags"].value("data", "");
  if (stored["experiment"] != "vit" || stored.contains("decoded_images") || !fs::is_directory(data))
    return false;
  return std::ranges::any_of(fs::recursive_directory_iterator(data), [](const fs::directory_entry& entry) {
    std::string ending = entry.path().extension();
    for (char& letter : ending) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    return ending == ".jpg" || ending == ".jpeg";
  });
}

/// Version 1 described all the points of a sweep together: a row or a line of the summary carried its point's
/// label, unless it held for all.
Json point_of(const Json& stored, const Json& fingerprints, const std::string& condition,
              const std::string& label) {
  Json point{{"condition", condition},
             {"sweep", label},
             {"summary", stored.at("summary")},
             {"tables", stored.value("tables", Json::array({stored.value("metrics", Json::array())}))},
             {"plain_metrics", stored.value("plain_metrics", Json::array())},
             {"data_fingerprint", fingerprints[label]}};
  std::istringstream lines(stored["summary"].get<std::string>());
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(label + ": ")) point["summary"] = line.substr(label.size() + 2);
  }
  const std::string prefix = condition.empty() ? "" : condition + " ";
  for (const char* part : {"baselines", "published"}) {
    point[part] = Json::object();
    for (const auto& row : stored.at(part).items()) {
      if (!row.key().starts_with(prefix)) continue;
      std::string name = row.key().substr(prefix.size());
      std::string carried;
      for (const auto& other : fingerprints.items()) {
        if (name.ends_with(" " + other.key()) && other.key().size() > carried.size()) carried = other.key();
      }
      if (!carried.empty()) name.resize(name.size() - carried.size() - 1);
      if (carried.empty() || carried == label) point[part][name] = row.value();
    }
  }
  return point;
}

Json points_of(const Json& stored, const Json& present) {
  const Json& fingerprint = stored.at("data_fingerprint");
  const Json fingerprints = fingerprint.is_object() ? fingerprint : Json{{"", fingerprint}};
  Words conditions{""};
  for (const char* name : {"programs", "sequences", "variables"}) {
    const Json values = stored["flags"].value(name, Json());
    if (!values.is_array()) continue;
    for (const std::string& earlier : std::exchange(conditions, {})) {
      for (const Json& value : values)
        conditions.push_back(to_text(earlier, earlier.empty() ? "" : " ", name, " ", value));
    }
  }
  Json points = Json::object();
  for (const auto& sweep : fingerprints.items()) {
    for (const std::string& condition : conditions) {
      const std::string name =
          to_text(condition, condition.empty() || sweep.key().empty() ? "" : " ", sweep.key());
      Json& point = points[name] = point_of(stored, fingerprints, condition, sweep.key());
      // Conditions shared one fingerprint. Their data is generated from the flags, which are compared.
      if (!condition.empty()) point["data_fingerprint"] = nullptr;
      if (present["points"].contains(name) && was_decoded_otherwise(stored, present) &&
          point["summary"] == present["points"][name]["summary"]) {
        say("This run began with another image decoder, so only the images' number and size are compared");
        point["data_fingerprint"] = nullptr;
      }
    }
  }
  return points;
}

}  // namespace

Json migrate_settings(Json stored) {
  const Json as_it_was{{"kv-heads", 0},         {"short-share", 0},   {"stand-ins", 0},
                       {"plain-quotes", false}, {"fit-sizes", false}, {"other-layers", 0}};
  for (const auto& setting : as_it_was.items()) {
    if (!stored.contains(setting.key())) stored[setting.key()] = setting.value();
  }
  return stored;
}

bool is_league_of_first_method(const fs::path& folder) {
  return fs::exists(folder / "run.json") && read_json(folder / "run.json")["flags"].contains("tuning-seed");
}

Json findings_of_first_method(const fs::path& folder) {
  say("{} holds a league of an earlier method. It is shown as it is; new runs need another --out",
      folder.string());
  if (fs::exists(folder / "findings.json")) return read_json(folder / "findings.json");
  std::vector<Words> rows{{"run", "in", "out"}};
  if (!fs::exists(folder / "results.json")) return Json::array();
  read_json(folder / "results.json", [&](const Json& results) {
    for (const Json& run : results.at("runs")) {
      const Json& scores = run.at("metrics");
      rows.push_back({run.at("run"), scores.value("in", Json()).dump(), scores.value("out", Json()).dump()});
    }
  });
  return Json::array({{{"text", "It was not finished. These runs were:"}, {"rows", rows}}});
}

Json migrate_run_folder(const fs::path& folder, Json stored, const Json& present) {
  require(stored.at("version") <= folder_version, folder.string(),
          " was written by a newer attnpos, in format ", stored.at("version"));
  if (stored["version"] == folder_version) return stored;
  stored["points"] = points_of(stored, present);
  stored["has_findings"] = fs::exists(folder / "findings.json");
  stored["model_fingerprint"] = present["model_fingerprint"];
  if (!present["model_fingerprint"].get<std::string>().empty())
    say("This run did not record its model's weights; those of --model count from now on");
  if (!stored.contains("order")) {
    const Json results =
        fs::exists(folder / "results.json") ? read_json(folder / "results.json") : Json::object();
    stored["order"] = Json::array();
    for (const Json& run : results.value("runs", Json::array())) stored["order"].push_back(run.at("run"));
  }
  for (const auto& entry : fs::directory_iterator(folder)) move_best_score(entry.path());
  return stored;
}

}  // namespace attnpos::examples
