#pragma once

#include <charconv>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "attnpos/io/safetensors.hpp"
#include "attnpos/train/trainer.hpp"

// Models and trainers as safetensors files. docs/checkpoints.md describes the format.
namespace attnpos::io {

inline constexpr int checkpoint_version = 1;

struct LoadOptions {
  /// Settings that may differ from the stored ones, such as "rope.scaling" to stretch a context.
  std::set<std::string> ignore = {};
};

namespace detail {

inline constexpr std::string_view setting_prefix = "setting.";
inline constexpr std::string_view note_prefix = "note.";

inline Metadata with_prefix(const Metadata& metadata, std::string_view prefix) {
  Metadata found;
  for (const auto& [key, value] : metadata) {
    if (key.starts_with(prefix)) found[key.substr(prefix.size())] = value;
  }
  return found;
}

template <class Number>
Number stored_number(const SafetensorsReader& file, const std::string& key, const char* if_missing) {
  const auto found = file.metadata().find(key);
  require(found != file.metadata().end(), file.path().string(), if_missing);
  const std::string& text = found->second;
  Number number{};
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), number);
  require(parsed.ec == std::errc{} && parsed.ptr == text.data() + text.size(), file.path().string(),
          " is damaged: its ", key, " is \"", text, "\"");
  return number;
}

inline SafetensorsReader open_checkpoint(const std::filesystem::path& path) {
  SafetensorsReader file(path);
  const int version = stored_number<int>(
      file, "attnpos.version",
      " is a safetensors file, but attnpos did not save it; read it with SafetensorsReader");
  require(version <= checkpoint_version, path.string(), " has format version ", version,
          ", but this attnpos reads up to ", checkpoint_version, "; update attnpos");
  return file;
}

/// Only stored settings count, so an option added in a later release does not shut out old files.
inline void compare_settings(const SafetensorsReader& file, const Settings& settings,
                             const LoadOptions& options) {
  std::string differences;
  for (const auto& [name, stored] : with_prefix(file.metadata(), setting_prefix)) {
    const auto ours = settings.find(name);
    if (ours == settings.end() || ours->second.text == stored || options.ignore.contains(name)) continue;
    differences += text(differences.empty() ? "" : "; ", name, " is ", stored, " in the file and ",
                        ours->second.text, " in the model");
  }
  require(differences.empty(), file.path().string(), " belongs to another model: ", differences);
}

template <class Backend>
struct Contents {
  std::map<std::string, Tensor<Backend>> tensors;
  Metadata metadata;

  Contents(const Parameters<Backend>& parameters, const Metadata& notes)
      : metadata{{"attnpos.version", text(checkpoint_version)}} {
    for (const auto& [name, parameter] : parameters) tensors[name] = parameter.value();
    for (const auto& [name, value] : parameters.settings()) metadata[text(setting_prefix, name)] = value.text;
    for (const auto& [name, value] : notes) metadata[text(note_prefix, name)] = value;
  }

  Contents(const Trainer<Backend>& trainer, const Metadata& notes) : Contents(trainer.parameters(), notes) {
    const auto& state = detail_state(trainer.optimizer());
    for (const auto& [name, tensor] : state.mean) tensors["optimizer.mean." + name] = tensor;
    for (const auto& [name, tensor] : state.square) tensors["optimizer.square." + name] = tensor;
    metadata["trainer.step"] = text(trainer.steps_done());
    metadata["trainer.seed"] = text(trainer.options().seed);
  }

  /// Reads everything before it changes anything, so a bad file leaves the model as it was.
  void fill_from(SafetensorsReader& file) const {
    for (const std::string& name : file.names()) {
      require(tensors.contains(name) || name.starts_with("optimizer."), file.path().string(),
              " holds the parameter ", name, ", which the model lacks");
    }
    std::vector<std::vector<typename Backend::Scalar>> loaded;
    for (const auto& [name, tensor] : tensors) {
      std::string stored;
      for (const Index extent : file.shape(name)) stored += text(stored.empty() ? "" : " x ", extent);
      require(stored == text(tensor.shape()), file.path().string(), ": ", name, " is ", stored,
              " in the file and ", tensor.shape(), " in the model");
      loaded.push_back(file.values<typename Backend::Scalar>(name));
    }
    auto values = loaded.begin();
    for (const auto& [name, tensor] : tensors) {
      Backend::upload(write(tensor).data, values->data(), values->size() * sizeof(typename Backend::Scalar));
      ++values;
    }
  }
};

}  // namespace detail

/// Saves a model's weights and settings, atomically. `notes` are the caller's own.
template <class Model>
void save(const std::filesystem::path& path, const Model& model, const Metadata& notes = {}) {
  const detail::Contents contents(model.parameters(), notes);
  write_safetensors(path, contents.tensors, contents.metadata);
}

/// Also saves the optimiser, the step and the seed.
template <class Backend>
void save(const std::filesystem::path& path, const Trainer<Backend>& trainer, const Metadata& notes = {}) {
  const detail::Contents<Backend> contents(trainer, notes);
  write_safetensors(path, contents.tensors, contents.metadata);
}

/// Loads the weights of a saved model or trainer, from any backend, and returns the notes.
template <class Model>
Metadata load(const std::filesystem::path& path, Model& model, const LoadOptions& options = {}) {
  SafetensorsReader file = detail::open_checkpoint(path);
  detail::compare_settings(file, model.parameters().settings(), options);
  detail::Contents(model.parameters(), {}).fill_from(file);
  return detail::with_prefix(file.metadata(), detail::note_prefix);
}

/// Restores the trainer and its model.
template <class Backend>
Metadata load(const std::filesystem::path& path, Trainer<Backend>& trainer, const LoadOptions& options = {}) {
  SafetensorsReader file = detail::open_checkpoint(path);
  detail::compare_settings(file, trainer.parameters().settings(), options);
  const char* const only_model = " holds a model without its trainer; load it into the model";
  const auto step = detail::stored_number<Index>(file, "trainer.step", only_model);
  const auto seed = detail::stored_number<std::uint64_t>(file, "trainer.seed", only_model);
  require(step >= 0, path.string(), " is damaged: its step is ", step);
  require(seed == trainer.options().seed, path.string(), " was trained with seed ", seed,
          ", but the trainer has seed ", trainer.options().seed);
  detail::Contents<Backend>(trainer, {}).fill_from(file);
  detail_state(trainer.optimizer()).steps = step;
  return detail::with_prefix(file.metadata(), detail::note_prefix);
}

/// A checkpoint's notes, without a model to load it into.
inline Metadata read_notes(const std::filesystem::path& path) {
  return detail::with_prefix(detail::open_checkpoint(path).metadata(), detail::note_prefix);
}

}  // namespace attnpos::io
