#include "common/study.hpp"

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <sys/file.h>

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

class Study {
 public:
  Study(const Flags& flags, const StudyDescription& description)
      : flags_(flags),
        common_(flags.common()),
        description_(description),
        folder_(make_folder(flags)),
        lock_(folder_, O_RDONLY),
        log_(folder_ / "metrics.jsonl") {
    require(::flock(lock_.descriptor(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK,
            "another process is running in ", folder_.string());
    if (common_.resume && fs::exists(folder_ / "run.json")) {
      reopen();
    } else {
      for (const char* file : {"run.json", "results.json", "metrics.jsonl"}) {
        require(!fs::exists(folder_ / file), folder_.string(), " already holds a run (", file, "); ",
                common_.resume ? "it has no run.json, so" : "continue it with --resume, or",
                " choose another --out");
      }
      if (common_.resume) fmt::print(stderr, "{} holds no run yet; starting one\n", folder_.string());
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
                                      {"data_fingerprint", std::to_string(description.data_fingerprint)}});
    fmt::print(stderr, "Writing to {}\n", folder_.string());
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
      fmt::print(stderr, "\nStopped and saved. Continue with: examples/run {} --out {} --resume\n",
                 flags_.experiment(), shell_quoted(folder_.string()));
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
    const Json earlier = read_json(folder_ / "run.json");
    require(earlier.at("version") <= folder_version, folder_.string(),
            " was written by a newer attnpos, in format ", earlier.at("version"));
    require(earlier.at("data_fingerprint") == std::to_string(description_.data_fingerprint),
            "the data is not what the run in ", folder_.string(),
            " began with; give the same --data, or choose another --out");
    // Lists that changed add a line, so that the lines together repeat all that the folder holds.
    const auto before = earlier.at("command").get<std::string>();
    commands_ = ("\n" + before + "\n").find("\n" + commands_ + "\n") == std::string::npos
                    ? before + "\n" + commands_
                    : before;
    if (fs::exists(folder_ / "results.json")) runs_ = read_json(folder_ / "results.json").at("runs");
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
      Json last = run.record(outcome.steps);
      last["final"] = result["metrics"] = outcome.metrics;
      log_.append(last);
      write_json(run.folder / "pictures.json", outcome.pictures, -1);
    } catch (const NonFiniteLoss& error) {
      result["error"] = error.what();
      fmt::print(stderr, "\nerror: {}: {}. The last good checkpoint is {}\n", run.name(), error.what(),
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
    fmt::print(
        stderr,
        "No report was made; it needs Python 3 with matplotlib. Make it later with: examples/run report {}\n",
        shell_quoted(folder_.string()));
  }

  const Flags& flags_;
  const CommonFlags& common_;
  const StudyDescription& description_;
  fs::path folder_;
  io::detail::OutputFile lock_;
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
  Json record = flags.record();
  record.erase("data");  // it may lie elsewhere on each machine
  const std::string text = record.dump(-1, ' ', false, Json::error_handler_t::replace);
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
  std::signal(SIGXFSZ, SIG_IGN);  // a file size limit becomes a write error, like a full disk
  require_same_job(flags, description);
  return ranks().rank > 0 ? follow_study(flags, plan, train) : Study(flags, description).run(plan, train);
}

}  // namespace attnpos::examples
