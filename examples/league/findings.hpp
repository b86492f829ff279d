#pragma once

#include "league/standings.hpp"

namespace attnpos::examples {

/// Ranks the field, writes its table into `folder`, and gives the table, the verdicts and the pictures.
Json league_findings(Field field, const std::vector<Discipline>& tasks, const std::filesystem::path& folder);

}  // namespace attnpos::examples
