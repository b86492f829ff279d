#pragma once

#include <filesystem>

#include "attnpos/io/metrics_log.hpp"
#include "support/files.hpp"

namespace attnpos::examples {

/// A study's metrics.jsonl, which several processes write.
class StudyLog {
 public:
  explicit StudyLog(const std::filesystem::path& folder) : folder_(folder), log_(folder / "metrics.jsonl") {}

  void append(const Json& line) const;
  void sync() const { log_.sync(); }

  /// Drops what a run that resumes after `step` will log again, and a last line that a crash cut short.
  void rewind(const std::string& run, Index step) const;

  /// Puts each run's lines together, in this order, so that the file does not depend on the number of cores.
  void sort(const Words& runs) const;

 private:
  std::filesystem::path folder_;
  io::MetricsLog log_;
};

}  // namespace attnpos::examples
