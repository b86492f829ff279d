#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace attnpos::examples {

using Json = nlohmann::ordered_json;
using Words = std::vector<std::string>;

Json read_json(const std::filesystem::path& path);
/// Atomically.
void write_json(const std::filesystem::path& path, const Json& json, int indent = 2);

std::string shell_quoted(const std::string& word);

/// Runs a script of the examples folder, with its output on standard error. True if it succeeded.
bool run_script(const std::string& script, const Words& arguments);

}  // namespace attnpos::examples
