#pragma once

#include <string>

#include "common/study.hpp"

namespace attnpos::examples {

/// One row per variant: its mean over the seeds, their range, and the published figures.
std::string format_table(const StudyDescription& description, const Json& runs);

/// The findings' sentences and tables.
std::string format_findings(const Json& findings);

}  // namespace attnpos::examples
