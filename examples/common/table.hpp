#pragma once

#include <string>

#include "common/study.hpp"

namespace attnpos::examples {

/// One row per variant: its mean over the seeds, their range, and the published figures.
std::string format_table(const StudyDescription& description, const Json& runs);

/// The findings' sentences and tables.
std::string format_findings(const Json& findings);

/// "1 layer", "2 layers"
inline std::string counted(Index count, const std::string& noun) {
  return std::to_string(count) + " " + noun + (count == 1 ? "" : "s");
}

}  // namespace attnpos::examples
