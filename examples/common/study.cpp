#include "common/study.hpp"

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "attnpos/backend/cpu.hpp"
#include "attnpos/train/trainer.hpp"
#include "common/backend.hpp"
#include "common/table.hpp"

namespace attnpos::examples {
namespace {

namespace fs = std::filesystem;

constexpr int folder_version = 1;
constexpr Index no_more_runs = -1;
volatile std::sig_atomic_t received_signal = 0;

void note_signal(int signal) { received_signal = signal; }

fs::path make_folder(const Flags& flags) {
  if (!flags.common().out.empty()) {
    fs::create_directories(flags.common().out);
    return flags.common().out;
  }
  const std::time_t now = std::time(nullptr);
  const std::string stem = fmt::format("runs/{}-{:%Y%m%d-%H%M%S}", flags.experiment(), *std::localtime(&now));
  fs::path folder = stem;
  for (int n = 2; !fs::create_directories(folder); ++n) folder = fmt::format("{}-{}", stem, n);
  return folder;
}

class FolderLock {
 public:
  explicit FolderLock(const fs::path& folder) : descriptor_(::open(folder.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (descriptor_ < 0) io::throw_file_error("open", folder);
    require(::flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK,
            "another process is running in ", folder.string());
  }
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock() { ::close(descriptor_); }

 private:
  int descriptor_;
};

/// What a study leaves behind, relative to its folder.
Words traces_in(const fs::path& folder) {
  Words traces{"run.json", "results.json", "metrics.jsonl", "embeddings.safetensors"};
  for (const auto& entry : fs::directory_iterator(folder))
    traces.push_back(entry.path().filename() / "checkpoint.safetensors");
  std::erase_if(traces, [&](const std::string& file) { return !fs::exists(folder / file); });
  return traces;
}

class Study {
 public:
  Study(const Flags& flags, const StudyDescription& description)
      : flags_(flags),
        common_(flags.common()),
        description_(description),
        folder_(make_folder(flags)),
        lock_(folder_),
        log_(folder_ / "metrics.jsonl") {
    if (common_.resume && fs::exists(folder_ / "run.json")) {
      reopen();
    } else {
      for (const std::string& file : traces_in(folder_)) {
        throw_error(folder_.string(), " already holds a run (", file, "); ",
                    file == "run.json" ? "continue it with --resume, or" : "it has no run.json, so",
                    " choose another --out");
      }
      if (common_.resume) say("{} holds no run yet; starting one", folder_.string());
    }
    write_json(folder_ / "run.json", {{"version", folder_version},
                                      {"experiment", flags.experiment()},
                                      {"command", commands_},
                                      {"flags", flags.record()},
                                      {"title", description.title},
                                      {"summary", description.summary},
                                      {"tables", description.tables},
                                      {"plain_metrics", description.plain_metrics},
                                      {"baselines", description.baselines},
                                      {"published", description.published},
                                      {"published_note", description.published_note},
                                      {"decoded_images", description.decoded_images},
                                      {"data_fingerprint", std::to_string(description.data_fingerprint)}});
    say("Writing to {}", folder_.string());
  }

  int run(const StudyPlan& plan, const std::function<Outcome(Run&)>& train) {
    Indices waiting;
    for (Index n = 0; n < std::ssize(plan.runs); ++n) {
      const std::string name = run_name(plan.runs[n].first, plan.runs[n].second);
      if (std::none_of(runs_.begin(), runs_.end(), [&](const Json& run) { return run["run"] == name; }))
        waiting.push_back(n);
    }
    bool exported =
        export_finished();  // first, so that a missing package shows before the night and not after
    require(exported, "cannot log to Weights & Biases or TensorBoard, for the reason above");
    try {
      for (Index n = 0; n < std::ssize(waiting); ++n) {
        if (received_signal != 0) throw Interrupted{received_signal};
        const auto& [variant, seed] = plan.runs[ranks().from_first(waiting[n])];
        run_one(variant, seed, std::ssize(waiting) - 1 - n, train);
        exported = export_finished();
      }
      ranks().from_first(no_more_runs);
    } catch (const Interrupted& stop) {
      ranks().from_first(no_more_runs);
      say("\nStopped and saved. Continue with: examples/run {} --out {} --resume", flags_.experiment(),
          shell_quoted(folder_.string()));
      return 128 + stop.signal;
    }
    fmt::print("{}", format_table(description_, runs_));
    if (plan.conclude) {
      const Json findings = plan.conclude(folder_, runs_);
      write_json(folder_ / "findings.json", findings, -1);
      fmt::print("{}", format_findings(findings));
    } else if (!waiting.empty()) {
      fs::remove(folder_ / "findings.json");  // it would leave out the runs just made
    }
    require(std::fflush(stdout) == 0, "cannot write the table to standard output");
    make_report();
    require(exported, "the results are safe, but logging them failed; try again with --resume");
    return std::any_of(runs_.begin(), runs_.end(), [](const Json& run) { return run.contains("error"); }) ? 1
                                                                                                          : 0;
  }

 private:
  void reopen() {
    read_json(folder_ / "run.json", [&](const Json& earlier) { follow(earlier); });
    if (!fs::exists(folder_ / "results.json")) return;
    read_json(folder_ / "results.json", [&](const Json& results) {
      for (const Json& run : results.at("runs").get<Json::array_t>()) {
        require(run.at("run").is_string() && run.at("label").is_string() && run.at("metrics").is_object(),
                (folder_ / "results.json").string(), " is damaged: a run lacks its name, label or metrics");
        runs_.push_back(run);
      }
    });
  }

  void follow(const Json& earlier) {
    require(earlier.at("version") <= folder_version, folder_.string(),
            " was written by a newer attnpos, in format ", earlier.at("version"));
    const bool same = earlier.at("data_fingerprint") == std::to_string(description_.data_fingerprint);
    const bool other_decoder = !same && description_.decoded_images && !earlier.contains("decoded_images") &&
                               earlier.at("summary") == description_.summary;
    if (other_decoder)
      say("This run began with another image decoder, so only the images' number and size are compared");
    require(same || other_decoder, "the data is not what the run in ", folder_.string(),
            " began with; give the same --data, or choose another --out");
    // Lists that changed add a line, so that the lines together repeat all that the folder holds.
    const auto before = earlier.at("command").get<std::string>();
    commands_ = ("\n" + before + "\n").find("\n" + commands_ + "\n") == std::string::npos
                    ? before + "\n" + commands_
                    : before;
  }

  void run_one(const Variant& variant, Index seed, Index runs_after,
               const std::function<Outcome(Run&)>& train) {
    Run run{variant, static_cast<std::uint64_t>(seed), flags_.settings(), folder_ / run_name(variant, seed),
            &log_,   common_.checkpoint_seconds,       runs_after};
    if (!variant.sharing.empty()) run.settings["sharing"] = variant.sharing;
    if (!variant.form.empty()) run.settings["form"] = variant.form;
    run.settings.update(variant.settings);
    fs::create_directories(run.folder);
    Json result{{"encoding", variant.encoding},
                {"seed", seed},
                {"settings", run.settings},
                {"seconds", 0},
                {"metrics", Json::object()},
                {"label", variant.label()},
                {"run", run.name()}};
    try {
      const Outcome outcome = train(run);
      for (const auto& metric : outcome.metrics.items()) {
        if (!metric.value().is_number() || is_finite(metric.value().get<double>())) continue;
        result["error"] =
            fmt::format("training diverged: {} is {}", metric.key(), metric.value().get<double>());
        say("error: {}: {}", run.name(), result["error"].get<std::string>());
      }
      Json last = run.record(outcome.steps);
      last["final"] = outcome.metrics;
      if (!result.contains("error")) result["metrics"] = outcome.metrics;
      log_.append(last);
      write_json(run.folder / "pictures.json", outcome.pictures, -1);
    } catch (const NonFiniteLoss& error) {
      result["error"] = error.what();
      say("\nerror: {}: {}. The last good checkpoint is {}", run.name(), error.what(),
          run.checkpoint().string());
    }
    result["seconds"] = run.seconds();
    runs_.push_back(result);
    log_.sync();
    write_json(folder_ / "results.json", {{"runs", runs_}});
  }

  bool export_finished() const {
    const std::string folder = fs::absolute(folder_).string();
    return (common_.wandb.empty() ||
            run_script("tools/run", {"wandb", folder, "--project=" + common_.wandb})) &&
           (!common_.tensorboard || run_script("tools/run", {"tensorboard", folder}));
  }

  void make_report() const {
    if (!common_.report || run_script("tools/run", {"report", fs::absolute(folder_).string()})) return;
    say("No report was made; it needs Python 3 with matplotlib. Make it later with: examples/run report {}",
        shell_quoted(folder_.string()));
  }

  const Flags& flags_;
  const CommonFlags& common_;
  const StudyDescription& description_;
  fs::path folder_;
  FolderLock lock_;
  io::MetricsLog log_;
  std::string commands_ = flags_.command();
  Json runs_ = Json::array();
};

/// The part of every rank but the first: it joins the training of each run that the first announces.
int follow_study(const Flags& flags, const StudyPlan& plan, const std::function<Outcome(Run&)>& train) {
  for (Index n = ranks().from_first(0); n != no_more_runs; n = ranks().from_first(0)) {
    const auto& [variant, seed] = plan.runs.at(n);
    Run run{variant, static_cast<std::uint64_t>(seed), flags.settings(), {}, nullptr, 0, 0};
    try {
      train(run);
    } catch (const TrainingEnded&) {
      continue;
    } catch (const NonFiniteLoss&) {  // every rank gets it, and the first reports it
      continue;
    }
  }
  return 0;
}

void require_same_job(const Flags& flags, const StudyDescription& description) {
  const std::string text = flags.apart_from_paths().dump(-1, ' ', false, Json::error_handler_t::replace);
  std::uint64_t fingerprint = description.data_fingerprint;
  add_to_fingerprint(fingerprint, std::vector<char>(text.begin(), text.end()));
  const auto own = static_cast<Index>(fingerprint >> 12);
  require(ranks().from_first(own) == own,
          "it has other settings or data than rank 0; give all the same flags");
}

}  // namespace

std::string run_name(const Variant& variant, Index seed) {
  std::string name = fmt::format("{} seed{}", variant.label(), seed);
  std::replace(name.begin(), name.end(), ' ', '_');
  return name;
}

void StudyPlan::add(const std::vector<Variant>& variants, const Indices& seeds) {
  for (const Variant& variant : variants) {
    for (const Index seed : seeds) {
      if (std::find(runs.begin(), runs.end(), std::pair{variant, seed}) == runs.end())
        runs.emplace_back(variant, seed);
    }
  }
}

void use_backend(const CommonFlags& flags) {
  require(flags.backend == backend_name, "this program is built for --backend ", backend_name, ", not ",
          flags.backend, "; start it through examples/run");
  set_threads(static_cast<int>(flags.threads));
}

int pending_signal() { return received_signal; }

int run_study(const Flags& flags, const StudyDescription& description, const std::vector<Variant>& variants,
              const std::function<Outcome(Run&)>& train) {
  StudyPlan plan;
  plan.add(variants, flags.common().seeds);
  return run_study(flags, description, plan, train);
}

int run_study(const Flags& flags, const StudyDescription& description, const StudyPlan& plan,
              const std::function<Outcome(Run&)>& train) {
  use_backend(flags.common());
  std::signal(SIGINT, note_signal);
  std::signal(SIGTERM, note_signal);
  if (std::signal(SIGHUP, note_signal) == SIG_IGN) std::signal(SIGHUP, SIG_IGN);  // as under nohup
  std::signal(SIGPIPE, SIG_IGN);  // whoever reads the progress may go away
  std::signal(SIGXFSZ, SIG_IGN);  // a file size limit becomes a write error, like a full disk
  require_same_job(flags, description);
  return ranks().rank > 0 ? follow_study(flags, plan, train) : Study(flags, description).run(plan, train);
}

}  // namespace attnpos::examples
