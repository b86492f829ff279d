#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "attnpos/io/model_config.hpp"
#include "attnpos/io/safetensors.hpp"

// Writes a Hugging Face folder, and changes only what has changed in the model since it was loaded.
namespace attnpos::io::detail {

struct ConfigWriter {
  nlohmann::json ours;
  /// What `ours` would be for the model that a stored config.json describes.
  std::function<nlohmann::json(const nlohmann::json&)> as_ours;
  /// Keys that say one thing in several ways. If one of them changes, none of the stored ones may stay.
  std::vector<std::vector<std::string>> groups;

  nlohmann::json over(nlohmann::json stored) const {
    const nlohmann::json before = as_ours(stored);
    const auto changed = [&](const std::string& key) { return field_of(before, key) != field_of(ours, key); };
    for (const auto& item : ours.items()) {
      if (changed(item.key()) || item.key() == "model_type") stored[item.key()] = item.value();
    }
    for (const std::vector<std::string>& group : groups) {
      if (std::none_of(group.begin(), group.end(), changed)) continue;
      for (const std::string& key : group) {
        stored.erase(key);
        if (ours.contains(key)) stored[key] = ours[key];
      }
    }
    for (const char* key : {"dtype", "torch_dtype"}) {  // transformers would round the weights to that
      if (stored.contains(key)) stored[key] = "float32";
    }
    return stored;
  }
};

inline void write_model_folder(const std::filesystem::path& folder,
                               const std::map<std::string, StoredArray<float>>& arrays,
                               const ConfigWriter& writer, FolderFiles files) {
  const std::string generation_name = "generation_config.json";
  const auto stored = [&](const std::string& name) {
    return files.contains(name) ? parse_json<nlohmann::json>(files[name]) : nlohmann::json();
  };
  const Indices ends = token_ids(writer.ours, "eos_token_id");
  nlohmann::json config = writer.ours;
  if (const nlohmann::json source = stored("config.json");
      source.is_object() && source.value("model_type", config["model_type"]) == config["model_type"]) {
    config = writer.over(source);
    // The model's end tokens may have come from generation_config.json, which has the last word on them.
    const nlohmann::json generation = stored(generation_name);
    if (source.contains("eos_token_id") && generation.contains("eos_token_id") &&
        token_ids(generation, "eos_token_id") == ends)
      config["eos_token_id"] = source["eos_token_id"];
  }
  std::erase_if(files, [&](const auto& file) { return std::filesystem::exists(folder / file.first); });
  nlohmann::json generation = stored(generation_name);
  if (std::filesystem::exists(folder / generation_name))
    generation = read_json_object(folder / generation_name, [](const nlohmann::json& json) { return json; });
  if (generation.is_object() &&
      token_ids(generation.contains("eos_token_id") ? generation : config, "eos_token_id") != ends) {
    generation["eos_token_id"] = writer.ours["eos_token_id"];
    files[generation_name] = generation.dump(2) + "\n";
  }
  files["config.json"] = config.dump(2) + "\n";
  std::filesystem::create_directories(folder);
  write_arrays(folder / "model.safetensors", arrays, {{"format", "pt"}});
  for (const auto& [name, bytes] : files) write_atomically(folder / name, {bytes});
}

}  // namespace attnpos::io::detail
