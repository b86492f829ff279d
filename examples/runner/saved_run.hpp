#pragma once

#include <filesystem>

#include "attnpos/io/checkpoint.hpp"
#include "common/catalogue.hpp"
#include "runner/study.hpp"

namespace attnpos::examples {

/// A run's checkpoint, opened for use alone. Its settings become the defaults of the flags, and its
/// own encodings join the catalogue.
struct SavedRun {
  std::filesystem::path checkpoint;
  Json task;  // the TrainingJob's notes
  Variant variant;

  /// `path` is the checkpoint or its folder.
  SavedRun(const std::filesystem::path& path, Flags& flags, Catalogue& catalogue)
      : checkpoint(std::filesystem::is_directory(path) ? path / "checkpoint.safetensors" : path) {
    require(ranks().count == 1, "--model uses one process; start it without mpirun");
    require(!std::filesystem::exists(path / "run.json"), "--model: ", path.string(),
            " holds a whole study; name one of the folders in it");
    io::Metadata notes = io::read_notes(checkpoint);
    task = Json::parse(notes["task"], nullptr, false);
    const Json settings = Json::parse(notes["settings"], nullptr, false);
    require(task.is_object() && settings.is_object(), checkpoint.string(), " was not saved by an experiment");
    flags.refuse_lists("with --model");
    flags.prefer(settings, true);
    use_backend(flags.common());
    variant = {notes["encoding"], settings.value("sharing", ""), settings.value("form", "")};

    const CommonFlags& common = flags.common();
    if (!flags.given("with")) catalogue.add_own(settings.value("with", Words{}));
    const std::string sources = catalogue.fingerprint(variant.encoding);
    require(sources.empty() == !settings.contains("with"), "--with: this model's ", variant.encoding, " is ",
            sources.empty() ? "a user's" : "built in", "; leave the flag out");
    if (!sources.empty() && sources != settings.value("sources", ""))
      say("The source of {} has changed since this model was trained", variant.encoding);
    const auto agree = [&](const char* name, const Words& given, const std::string& own) {
      require(!flags.given(name) || given == Words{own}, "--", name, " cannot change a saved model, whose ",
              name, " is ", own.empty() ? "fixed" : own, "; leave it out");
    };
    for (const Variant& named : flags.given("encoding") ? catalogue.variants(common) : std::vector<Variant>{})
      agree("encoding", {named.encoding}, variant.encoding);
    agree("sharing", common.sharings, variant.sharing);
    agree("form", common.forms, variant.form);
    flags.refuse({"seeds", "out", "checkpoint-seconds", "wandb", "tensorboard", "write-data"},
                 "with --model");
    // Repeating what the model was trained with does no harm.
    Words of_training{"preset",   "steps",  "rate",  "weight-decay", "optimizer",
                      "schedule", "warmup", "beta2", "clip",         "dropout"};
    for (const auto& setting : settings.items()) {
      if (task.contains("classes")) of_training.push_back(setting.key());  // --classify takes no setting
    }
    const Json now = flags.settings();
    for (const std::string& name : of_training) {
      if (settings.contains(name) && now.contains(name) && settings[name] != now[name])
        flags.refuse({name}, "with --model");
    }
  }
};

}  // namespace attnpos::examples
