#pragma once

#include <fmt/core.h>

#include <filesystem>
#include <functional>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace attnpos::examples {

using Json = nlohmann::ordered_json;
using Words = std::vector<std::string>;

/// A line on standard error. If nobody can read it, the work goes on.
void say_text(const std::string& text);
template <class... Values>
void say(fmt::format_string<Values...> format, Values&&... values) {
  say_text(fmt::format(format, std::forward<Values>(values)...) + "\n");
}

Json read_json(const std::filesystem::path& path);
/// If `read` finds a field missing or of the wrong type, the error names the file.
void read_json(const std::filesystem::path& path, const std::function<void(const Json&)>& read);
/// Atomically.
void write_json(const std::filesystem::path& path, const Json& json, int indent = 2);

std::string shell_quoted(const std::string& word);

/// Runs a script of the examples folder, with its output on standard error. True if it succeeded.
bool run_script(const std::string& script, const Words& arguments);

/// A file of this process's own, which goes when this object does.
struct TemporaryFile {
  TemporaryFile();
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;
  ~TemporaryFile();
  std::string path;
};

/// Writes `file` and no other, in the format of its ending. `picture` is as examples/tools/pictures.py takes
/// it.
void draw_picture(const Json& picture, const std::filesystem::path& file);

}  // namespace attnpos::examples
