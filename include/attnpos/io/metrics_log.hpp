#pragma once

#include <functional>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>

#include "attnpos/io/file.hpp"

namespace attnpos::io {

/// A file of JSON lines that grows as training goes.
class MetricsLog {
 public:
  using Record = nlohmann::ordered_json;

  explicit MetricsLog(std::filesystem::path path) : path_(std::move(path)) {}

  void append(const Record& record) const { open().write(record.dump() + '\n'); }

  /// Call it before saving a checkpoint, so that the log is never behind one.
  void sync() const { open().sync(); }

  /// Drops what a resumed run will log again, and a last line that a crash cut short.
  void erase_if(const std::function<bool(const Record&)>& unwanted) const {
    if (!std::filesystem::exists(path_)) return;
    std::ifstream in = open_for_reading(path_);
    std::string kept;
    std::string line;
    for (int number = 1; std::getline(in, line) && !in.eof(); ++number) {
      const Record record = Record::parse(line, nullptr, false);
      require(record.is_object(), path_.string(), ", line ", number,
              ": not a JSON object; mend or remove that line");
      if (!unwanted(record)) kept += line + '\n';
    }
    write_atomically(path_, {kept});
  }

 private:
  detail::OutputFile open() const { return {path_, O_WRONLY | O_CREAT | O_APPEND}; }

  std::filesystem::path path_;
};

}  // namespace attnpos::io
