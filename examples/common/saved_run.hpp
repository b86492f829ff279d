#pragma once

#include <filesystem>

#include "attnpos/io/checkpoint.hpp"
#include "common/study.hpp"

namespace attnpos::examples {

/// A run's checkpoint, opened for use alone. Its settings become the defaults of the flags.
struct SavedRun {
  std::filesystem::path checkpoint;
  Json task;  // the TrainingJob's notes
  Variant variant;

  /// `path` is the checkpoint or its folder.
  SavedRun(const std::filesystem::path& path, Flags& flags, bool over_flags = false)
      : checkpoint(std::filesystem::is_directory(path) ? path / "checkpoint.safetensors" : path) {
    require(ranks().count == 1, "--model uses one process; start it without mpirun");
    require(!std::filesystem::exists(path / "run.json"), "--model: ", path.string(),
            " holds a whole study; name one of the folders in it");
    io::Metadata notes = io::read_notes(checkpoint);
    task = Json::parse(notes["task"], nullptr, false);
    const Json settings = Json::parse(notes["settings"], nullptr, false);
    require(task.is_object() && settings.is_object(), checkpoint.string(), " was not saved by an experiment");
    flags.prefer(settings, over_flags);
    use_backend(flags.common());
    variant = {notes["encoding"], settings.value("sharing", ""), settings.value("form", "")};
  }
};

}  // namespace attnpos::examples
