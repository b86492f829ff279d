#include "league/findings.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "language_model/text.hpp"

namespace attnpos::examples {
namespace {

constexpr Interval percentages{0, 100};
constexpr Interval differences_of_percentages{-100, 100};
constexpr Interval perplexities{1, unbounded};

Cell with_interval(const SeedMean& mean, Interval possible = percentages, const char* number = "{:.1f}") {
  const auto shown = [&](double x) { return fmt::format(fmt::runtime(number), x); };
  const std::optional<Interval> interval = mean.estimate().interval(possible);
  if (!interval) return {shown(mean.value())};
  return {fmt::format("{} ({} to {})", shown(mean.value()), shown(interval->low), shown(interval->high))};
}

std::string rank_of(const Standing& row) {
  return fmt::format("{} ({} to {})", row.rank.place, row.rank.best, row.rank.worst);
}

std::string test_name(std::size_t test) { return test == 0 ? "in" : fmt::format("{}x", stretches[test]); }

Cell on_task(const Showing* showing) {
  if (showing == nullptr) return {"-"};
  return {fmt::format("{:.1f} / {:.1f} [{}]{}", showing->scores[0].value(),
                      Showing::beyond(showing->scores).value(), showing->solved,
                      showing->diverged > 0 ? fmt::format(" ({} diverged)", showing->diverged) : "")};
}

Table of_puzzles(const Standings& standings) {
  Table table{{"encoding", "rank", "error", "exact", "seeds"}};
  for (const Discipline& task : standings.tasks) {
    if (!task.is_perplexity) table.head.push_back(task.name);
  }
  for (const Standing& row : standings.rows) {
    std::vector<Cell> cells{
        {row.contestant->shown()}, {rank_of(row)}, with_interval(row.error), with_interval(row.exact)};
    if (standings.ranked.empty()) std::fill(cells.begin() + 1, cells.end(), Cell{"-"});
    std::vector<Cell> by_task;
    std::size_t seeds = 0;
    for (const Discipline& task : standings.tasks) {
      if (task.is_perplexity) continue;
      by_task.push_back(on_task(row.on(task)));
      if (row.on(task) != nullptr) seeds = std::max(seeds, row.on(task)->record->seeds.size());
    }
    cells.push_back({std::to_string(seeds)});
    cells.insert(cells.end(), by_task.begin(), by_task.end());
    if (seeds > 0) table.rows.push_back(cells);
  }
  return table;
}

std::string key_to_puzzles(const Standings& standings) {
  Words ranked;
  for (const Discipline* task : standings.ranked) ranked.push_back(task->name);
  return fmt::format(
      "A task's cell has the token error in % at the training's lengths / beyond them, and [the seeds that "
      "solve it], with at most {:g}% in the first.\n"
      "Rows are ranked by `error`, the mean of both over {}. `exact` is the like mean of the sequences "
      "with no wrong token.\n"
      "Round brackets hold 95% intervals, by Student's t over the seeds. One seed gives none, and it takes "
      "{} to tell rows apart. results.csv has every test.",
      100 * most_error_when_solved,
      ranked.size() == standings.tasks.size() ? "all tasks"
      : ranked.empty()                        ? "no task"
                                              : fmt::format("{}", fmt::join(ranked, ", ")),
      least_seeds_for_a_verdict);
}

Table of_text(const Standings& standings, const Discipline& task) {
  Table table{{"encoding", "seeds"}};
  for (const Index stretch : stretches)
    table.head.push_back(fmt::format("{} letters", stretch * task.tokens.trained));
  std::multimap<double, const Standing*> by_perplexity;
  for (const Standing& row : standings.rows) {
    if (row.on(task) != nullptr) by_perplexity.emplace(row.on(task)->scores[0].value(), &row);
  }
  for (const auto& [perplexity, row] : by_perplexity) {
    table.rows.push_back({{row->contestant->shown()}, {std::to_string(row->on(task)->record->seeds.size())}});
    for (const SeedMean& score : row->on(task)->scores)
      table.rows.back().push_back(with_interval(score, perplexities, "{:.2f}"));
  }
  return table;
}

Table of_differences(const Standings& standings, const Standing& newcomer) {
  Table table{{"against", "difference in error", "verdict"}};
  for (const Standing& rival : standings.rows) {
    if (&rival == &newcomer) continue;
    const SeedMean difference = newcomer.error - rival.error;
    table.rows.push_back({{rival.contestant->shown()},
                          with_interval(difference, differences_of_percentages, "{:+.1f}"),
                          {verdict(difference.estimate())}});
  }
  return table;
}

/// A line for each encoding, task and test.
Table in_full(const Standings& standings) {
  Table table{{"encoding", "task", "test", "rate", "seeds", "solved", "ms/step", "score", "score low",
               "score high", "exact", "exact low", "exact high"}};
  const auto add_test = [&](const Standing& row, const std::string& task, std::size_t test) {
    const Showing& showing = row.showings.at(task);
    std::vector<Cell>& cells = table.rows.emplace_back();
    cells = {{row.contestant->shown()},
             {task},
             {test_name(test)},
             {to_text(showing.record->rate)},
             {to_text(showing.record->seeds.size())},
             {showing.exact.empty() ? "" : to_text(showing.solved)},
             {fmt::format("{:.2f}", 1000 * showing.record->step_seconds)}};
    for (const std::vector<SeedMean>* part : {&showing.scores, &showing.exact}) {
      if (part->empty()) continue;
      const Estimate mean = (*part)[test].estimate();
      const std::optional<Interval> interval =
          mean.interval(showing.exact.empty() ? perplexities : percentages);
      cells.push_back({fmt::format("{:.3f}", mean.value)});
      for (const auto end : {&Interval::low, &Interval::high})
        cells.push_back({interval ? fmt::format("{:.3f}", (*interval).*end) : ""});
    }
  };
  for (const Standing& row : standings.rows) {
    for (const auto& [task, showing] : row.showings) {
      for (std::size_t test = 0; test < showing.scores.size(); ++test) add_test(row, task, test);
    }
  }
  return table;
}

}  // namespace

Json league_findings(const Standings& standings, const std::filesystem::path& folder) {
  Json findings = Json::array();
  std::vector<Table> tables;
  const auto add = [&](const std::string& text, const Table& table) {
    if (table.rows.empty()) return;
    findings.push_back({{"text", text}, {"rows", table.lines()}});
    tables.push_back(table);
  };
  add(key_to_puzzles(standings), of_puzzles(standings));
  for (const Discipline& task : standings.tasks) {
    if (task.is_perplexity)
      add("The language model's perplexity per letter, at the training length and beyond.",
          of_text(standings, task));
  }
  const bool with_stored =
      std::ranges::any_of(standings.rows, [](const Standing& row) { return row.contestant->stored; });
  for (const Standing& row : standings.rows) {
    if (standings.ranked.empty() || row.contestant->stored || !(with_stored || row.contestant->users))
      continue;
    add(fmt::format("{} takes place {} of {}. Its error less each other's, seed by seed:",
                    row.contestant->label, rank_of(row), standings.rows.size()),
        of_differences(standings, row));
  }
  write_tables(folder, tables, in_full(standings));
  if (standings.rows.empty()) return findings;
  for (const Json& picture : league_pictures(standings)) findings.push_back(picture);
  return findings;
}

}  // namespace attnpos::examples
