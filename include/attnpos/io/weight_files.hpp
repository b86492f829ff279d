#pragma once

#include <map>
#include <string>

#include "attnpos/io/safetensors.hpp"

namespace attnpos::io::detail {

/// The weights of a Hugging Face folder: model.safetensors, or the shards that its index names.
class WeightFiles {
 public:
  explicit WeightFiles(const std::filesystem::path& folder) : path_(folder / "model.safetensors") {
    require(!std::filesystem::exists(folder / "adapter_config.json"), folder.string(),
            " has an adapter_config.json, but adapters are not applied; merge it into the weights first");
    if (std::filesystem::exists(path_)) {
      for (const std::string& name : open(path_).names()) file_of_[name] = path_;
      return;
    }
    path_ += ".index.json";
    require(std::filesystem::exists(path_), folder.string(),
            " has no model.safetensors, whole or in shards. ",
            "pytorch_model.bin is not read: save the model as safetensors");
    read_json_object(path_, [&](const nlohmann::json& index) {
      for (const auto& item : index.at("weight_map").items()) {
        const std::filesystem::path shard = item.value().get<std::string>();
        require(shard == shard.filename(), "the shard ", shard, " lies outside the folder");
        file_of_[item.key()] = folder / shard;
      }
    });
  }

  bool contains(const std::string& name) const { return file_of_.contains(name); }

  SafetensorsReader& file_with(const std::string& name) {
    require(contains(name), path_.string(), " has no tensor named ", name);
    return open(file_of_.at(name));
  }

 private:
  SafetensorsReader& open(const std::filesystem::path& path) {
    return files_.try_emplace(path, path).first->second;
  }

  std::filesystem::path path_;
  std::map<std::string, std::filesystem::path> file_of_;
  std::map<std::filesystem::path, SafetensorsReader> files_;
};

}  // namespace attnpos::io::detail
