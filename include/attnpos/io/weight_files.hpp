#pragma once

#include <charconv>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "attnpos/io/safetensors.hpp"

namespace attnpos::io::detail {

inline constexpr const char* head_tensor = "lm_head.weight";

/// The weights of a Hugging Face folder: model.safetensors, or the shards that its index names.
class WeightFiles {
 public:
  /// Names are given without the `prefix`, which a file may have or lack.
  WeightFiles(const std::filesystem::path& folder, std::string prefix, std::string embeddings)
      : path_(folder / "model.safetensors"), prefix_(std::move(prefix)), embeddings_(std::move(embeddings)) {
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

  /// transformers ties the output to the embeddings only if no other is stored.
  bool ties_output(bool configured) {
    const std::string embeddings = stored_name(embeddings_);
    require(configured || embeddings != head_tensor,
            "tie_word_embeddings is false, but the folder has no tensor named ", embeddings_);
    return configured && (!contains(head_tensor) || embeddings == head_tensor ||
                          file_with(head_tensor).values<float>(head_tensor) ==
                              file_with(embeddings).values<float>(embeddings));
  }

  template <class Scalar>
  std::vector<Scalar> read(const std::string& name, const Indices& shape) {
    const std::string tensor = stored_name(name);
    SafetensorsReader& file = file_with(tensor);
    require(file.shape(tensor) == shape, file.path().string(), ": ", tensor, " is ",
            nlohmann::json(file.shape(tensor)), ", but the configuration asks for ", nlohmann::json(shape));
    used_.insert(tensor);
    return file.values<Scalar>(tensor);
  }

  /// A tensor that was not read would have changed the result, unless `spare` says otherwise of its name.
  void require_all_used(const std::function<bool(const std::string&)>& spare) const {
    for (const auto& [stored, path] : file_of_) {
      const std::string name = stored.starts_with(prefix_) ? stored.substr(prefix_.size()) : stored;
      const std::string module = name.substr(0, name.find('.'));
      const bool other_task = module == "score" || module == "classifier" || module == "v_head" ||
                              module == "qa_outputs" || module == "multiple_choice_head";
      require(used_.contains(stored) || name == head_tensor || other_task || spare(name), path.string(),
              " has the tensor ", stored,
              ", which the model in config.json has no place for; check its model_type and options");
    }
  }

 private:
  bool contains(const std::string& name) const { return file_of_.contains(name); }

  std::string stored_name(const std::string& name) const {
    if (contains(prefix_ + name)) return prefix_ + name;
    // Tied weights may be stored under either name.
    return name == embeddings_ && !contains(name) && contains(head_tensor) ? head_tensor : name;
  }

  SafetensorsReader& file_with(const std::string& name) {
    require(contains(name), path_.string(), " has no tensor named ", name);
    return open(file_of_.at(name));
  }

  SafetensorsReader& open(const std::filesystem::path& path) {
    return files_.try_emplace(path, path).first->second;
  }

  std::filesystem::path path_;
  std::string prefix_, embeddings_;
  std::set<std::string> used_;
  std::map<std::string, std::filesystem::path> file_of_;
  std::map<std::filesystem::path, SafetensorsReader> files_;
};

/// Whether `name` is `blocks` followed by a number of at least `layers`: a model may be cut short.
inline bool in_later_layer(const std::string& name, std::string_view blocks, Index layers) {
  Index layer = -1;
  if (name.starts_with(blocks))
    std::from_chars(name.data() + blocks.size(), name.data() + name.size(), layer);
  return layer >= layers;
}

/// A decoder's parameter "block.3.query.weight" is the module "query" of the block "3.", and ".weight".
struct ParameterName {
  std::string block, module, kind;

  explicit ParameterName(const std::string& name) {
    const std::string_view prefix = "block.";
    const std::size_t begin = name.starts_with(prefix) ? name.find('.', prefix.size()) + 1 : 0;
    const std::size_t end = larger(begin, smaller(name.rfind('.'), name.size()));
    if (begin > 0) block = name.substr(prefix.size(), begin - prefix.size());
    module = name.substr(begin, end - begin);
    kind = name.substr(end);
  }
};

}  // namespace attnpos::io::detail
