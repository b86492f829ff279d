#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "support/files.hpp"

namespace attnpos::examples {

/// A UTF-8 file of at most 2 GiB, zipped or not, without its byte-order mark and with "\n" line ends.
std::string read_text(const std::filesystem::path& path);

/// Without their line ends.
std::vector<std::string_view> lines_of(std::string_view text);

/// Split on white space, with the no-break, thin and ideographic spaces that pasted text brings.
Words words_of(std::string_view text);

std::string trimmed(std::string_view text);
std::string lower_case(std::string text);

/// Calls `read` with each object of a JSONL file. Its errors get the file and the line.
void read_json_lines(const std::filesystem::path& path, const std::function<void(const Json&)>& read);

/// The "train", "valid" or "test" split of WikiText-2 under `data`, or downloaded. With `raw`, the text
/// that keeps its rare words is preferred.
std::filesystem::path wikitext_file(const std::filesystem::path& data, const std::string& split, bool raw);

}  // namespace attnpos::examples
