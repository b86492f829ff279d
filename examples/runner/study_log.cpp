#include "runner/study_log.hpp"

#include <map>

#include "support/file_lock.hpp"

namespace attnpos::examples {

// The log itself is replaced when it is rewritten, so the lock is on run.json.
void StudyLog::append(const Json& line) const {
  const FileLock lock(folder_ / "run.json");
  log_.append(line);
}

void StudyLog::rewind(const std::string& run, Index step) const {
  const FileLock lock(folder_ / "run.json");
  log_.erase_if([&](const Json& line) {
    return line.value("run", "") == run && (line.value("step", Index{0}) > step || line.contains("final"));
  });
}

void StudyLog::sort(const Words& runs) const {
  if (!std::filesystem::exists(folder_ / "metrics.jsonl")) return;
  std::map<std::string, std::size_t> places;  // by how a run's lines begin
  for (const std::string& run : runs) places.emplace("{\"run\":" + Json(run).dump(), places.size());
  Words lines_of(runs.size() + 1);
  std::ifstream in = io::open_for_reading(folder_ / "metrics.jsonl");
  for (std::string line; std::getline(in, line);) {
    const auto place = places.find(line.substr(0, line.find(",\"label\":")));
    lines_of[place == places.end() ? 0 : place->second + 1] += line + '\n';
  }
  io::write_atomically(folder_ / "metrics.jsonl", {lines_of.begin(), lines_of.end()});
}

}  // namespace attnpos::examples
