#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "support/files.hpp"

namespace attnpos::examples {

/// Trimmed values by the lower-cased name of their field.
using Record = std::map<std::string, std::string>;

/// Calls `read` with each record of a JSONL file, or of a table whose fields are separated by commas,
/// semicolons or tabs. A table's header is its first line with all the names of one of the `layouts`.
/// Errors get the file and the line.
void read_records(const std::filesystem::path& path, const std::vector<Words>& layouts,
                  const std::function<void(const Record&)>& read);

}  // namespace attnpos::examples
