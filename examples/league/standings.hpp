#pragma once

#include "league/field.hpp"
#include "league/seed_mean.hpp"

namespace attnpos::examples {

/// A seed solves a task with at most this token error at the training's lengths.
inline constexpr double most_error_when_solved = 0.05;

/// One encoding on one task, as means over its seeds. Shares are in %. A seed that diverged has every token
/// of a puzzle wrong, and an infinite perplexity.
struct Showing {
  Showing(const Record& of, const Discipline& task);

  const Record* record;
  std::vector<SeedMean> scores, exact;  // for each test
  Index solved = 0;
  Index diverged = 0;

  /// The mean of all tests but the first.
  static SeedMean beyond(const std::vector<SeedMean>& tests);
};

struct Standing {
  const Contestant* contestant;
  std::map<std::string, Showing> showings = {};  // by task
  /// The mean over the ranked tasks of half the first test and half those beyond it.
  SeedMean error = SeedMean(), exact = SeedMean();
  Rank rank = {};

  const Showing* on(const Discipline& task) const {
    return showings.contains(task.name) ? &showings.at(task.name) : nullptr;
  }
};

struct Standings {
  /// Both arguments must outlive this.
  Standings(const Field& field, const std::vector<Discipline>& all_tasks);

  const std::vector<Discipline>& tasks;
  std::vector<const Discipline*> ranked;  // the puzzles that all have played
  std::vector<Standing> rows;             // by their error
};

}  // namespace attnpos::examples
