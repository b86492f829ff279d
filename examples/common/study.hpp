#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "attnpos/io/metrics_log.hpp"
#include "common/errors.hpp"
#include "common/flags.hpp"
#include "common/ranks.hpp"
#include "common/variant.hpp"

// A study is every variant with every seed, in one folder that survives being stopped.
namespace attnpos::examples {

/// What the table and the report say beside the results.
struct StudyDescription {
  std::string title;
  std::string summary;
  std::vector<Words> tables;           // the metrics in each table's columns
  Words plain_metrics = {};            // all others are fractions, and shown in %
  Json baselines = Json::object();     // label: {metric: value}, for what needs no training
  Json published = Json::object();     // likewise
  std::string published_note = {};     // whose figures those are, and for which set-up
  std::uint64_t data_fingerprint = 0;  // a resumed run must find the same
  /// The data passes through an image decoder. attnpos 0.1 had another, whose JPEG pixels differ a little, so
  /// its runs are compared by their summary.
  bool decoded_images = false;
};

/// One variant with one seed.
struct Run {
  Variant variant;
  std::uint64_t seed;
  Json settings;
  std::filesystem::path folder;
  const io::MetricsLog* log;  // only rank 0 has it, and the folder
  double checkpoint_seconds;
  Index runs_after;            // for the time estimate
  double earlier_seconds = 0;  // before it was resumed
  std::chrono::steady_clock::time_point start = std::chrono::steady_clock::now();

  std::string name() const { return folder.filename().string(); }
  std::filesystem::path checkpoint() const { return folder / "checkpoint.safetensors"; }
  std::filesystem::path best_weights() const { return folder / "best.safetensors"; }
  double seconds() const {
    return earlier_seconds + std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  /// The fields that begin each of its lines in metrics.jsonl.
  Json record(Index step) const {
    return {{"run", name()},
            {"label", variant.label()},
            {"encoding", variant.encoding},
            {"seed", seed},
            {"step", step}};
  }
};

struct Outcome {
  Index steps;
  Json metrics;
  Json pictures = Json::array();  // as examples/tools/pictures.py draws them
};

/// Thrown after a signal, once the checkpoint is safe.
struct Interrupted {
  int signal;
};

/// Thrown on every rank but the first when a run's training ends: the rest of the run is not theirs.
struct TrainingEnded {};

/// Checks --backend and applies --threads.
void use_backend(const CommonFlags& flags);

/// The SIGINT, SIGTERM or SIGHUP that arrived during `run_study`, or 0.
int pending_signal();

/// Runs what the folder does not hold yet, prints the table and makes the report. Returns the exit code.
int run_study(const Flags& flags, const StudyDescription& description, const std::vector<Variant>& variants,
              const std::function<Outcome(Run&)>& train);

/// For a study whose runs depend on each other, or that draws conclusions from all of them.
struct StudyPlan {
  std::vector<std::pair<Variant, Index>> runs;  // with their seeds, in order
  /// Gets the folder and its finished runs, and gives what examples/tools/report.py shows as findings.
  std::function<Json(const std::filesystem::path&, const Json& runs)> conclude = {};

  void add(const std::vector<Variant>& variants, const Indices& seeds);
};

int run_study(const Flags& flags, const StudyDescription& description, const StudyPlan& plan,
              const std::function<Outcome(Run&)>& train);

/// The name of a run's folder.
std::string run_name(const Variant& variant, Index seed);

/// Folds `values` into `fingerprint` (FNV-1a).
template <class T>
void add_to_fingerprint(std::uint64_t& fingerprint, const std::vector<T>& values) {
  for (const T value : values)
    fingerprint = (fingerprint ^ static_cast<std::uint64_t>(value)) * 0x100000001b3;
}

}  // namespace attnpos::examples
