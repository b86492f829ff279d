#include "league/findings.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

namespace attnpos::examples {
namespace {

using Scores = std::vector<double>;
using Side = Scores Record::*;
const std::array<std::pair<const char*, Side>, 2> sides{{{"in", &Record::in}, {"out", &Record::out}}};

/// One for each seed: errors in %, or perplexities.
Scores scores_of(const Contestant& contestant, const Discipline& task, Side side) {
  const auto record = contestant.records.find(task.name);
  Scores scores = record == contestant.records.end() ? Scores{} : record->second.*side;
  for (double& score : scores) score *= task.is_perplexity ? 1 : 100;
  return scores;
}

bool within_spread(const Spread& a, const Spread& b) {
  return std::abs(a.mean - b.mean) <= a.deviation + b.deviation;
}

class Standings {
 public:
  Standings(Field field, const std::vector<Discipline>& tasks) : field_(std::move(field)), tasks_(tasks) {
    for (const Discipline& task : tasks) {
      const auto played = [&](const Contestant& contestant) {
        return contestant.records.contains(task.name);
      };
      if (!task.is_perplexity && std::ranges::all_of(field_, played)) ranked_by_.push_back(&task);
    }
    std::ranges::stable_sort(field_, {}, [&](const Contestant& contestant) {
      return mean_error(contestant, &Record::in) + mean_error(contestant, &Record::out);
    });
  }

  Table table() const {
    Table table{{"encoding", "test", "mean"}};
    for (const Discipline& task : tasks_) table.head.push_back(task.name);
    table.head.insert(table.head.end(), {"seeds", "ms/step"});
    for (const Contestant& contestant : field_) {
      for (const auto& [name, side] : sides) {
        std::vector<Cell>& row = table.rows.emplace_back();
        row = {{contestant.shown()},
               {name},
               figure(ranked_by_.empty() ? Scores{} : Scores{mean_error(contestant, side)}, "{:.1f}")};
        for (const Discipline& task : tasks_) row.push_back(cell(contestant, task, side));
        row.push_back({std::to_string(seeds_of(contestant))});
        row.push_back(figure({milliseconds(contestant)}, "{:.1f}"));
      }
    }
    return table;
  }

  std::string key() const {
    Words ranked;
    for (const Discipline* task : ranked_by_) ranked.push_back(task->name);
    const bool has_text = std::ranges::any_of(tasks_, &Discipline::is_perplexity);
    return fmt::format(
        "Token error in %{}, in and out of distribution: mean ± standard deviation over the seeds.\n"
        "* is the best, or within the spread of the best: no further from it than their two deviations "
        "together.\n"
        "Rows are ranked by the mean of both tests over {}.",
        has_text ? " (language-model: perplexity)" : "",
        ranked.size() == tasks_.size() ? "all tasks"
        : ranked.empty()               ? "no task"
                                       : fmt::format("{}", fmt::join(ranked, ", ")));
  }

  /// A line for each contestant that was trained here, if there are stored ones to place it among.
  Words verdicts() const {
    Words lines;
    for (std::size_t place = 0; place < field_.size(); ++place) {
      if (!field_[place].stored && !ranked_by_.empty() && std::ranges::any_of(field_, &Contestant::stored))
        lines.push_back(
            fmt::format("{} takes place {} of {}.", field_[place].label, place + 1, field_.size()));
    }
    return lines;
  }

  /// `part` is the mean or the deviation.
  Json heat_map(const std::string& title, double Spread::*part) const {
    Json panels = Json::array();
    for (const auto& [name, side] : sides) {
      Json panel{{"title", side == &Record::in ? "in distribution" : "out of distribution"},
                 {"yticks", labels()}};
      for (const Discipline& task : tasks_) panel["xticks"].push_back(task.name);
      for (const Contestant& contestant : field_) {
        Json numbers;
        Json marks;
        for (const Discipline& task : tasks_) {
          const Scores scores = scores_of(contestant, task, side);
          numbers.push_back(scores.empty() ? Json() : Json(Spread(scores).*part));
          marks.push_back(part == &Spread::mean && among_the_best(scores, task, side));
        }
        panel["scores"].push_back(numbers);
        panel["bold"].push_back(marks);
      }
      panels.push_back(panel);
    }
    return {{"title", title}, {"columns", 2}, {"panels", panels}};
  }

  Json against_length() const {
    Json panels = Json::array();
    for (const Discipline& task : tasks_) {
      Json panel{{"title", task.name},
                 {"xlabel", "length"},
                 {"boundary", task.longest},
                 {"ylabel", task.is_perplexity ? "perplexity" : "error %"},
                 {"curves", Json::array()}};
      for (const Contestant& contestant : field_) {
        auto curve = contestant.records.contains(task.name) ? contestant.records.at(task.name).by_length
                                                            : Record{}.by_length;
        for (auto& point : curve) point.second *= task.is_perplexity ? 1 : 100;
        panel["curves"].push_back(curve);
      }
      panels.push_back(panel);
    }
    return {{"title", "Error against length; training ends at the dotted line"},
            {"columns", 4},
            {"legend", labels()},
            {"panels", panels}};
  }

  Json time_per_step() const {
    Json panel{{"title", ""},
               {"yticks", labels()},
               {"xlabel", "ms on one core; stored rows were timed on another machine"}};
    for (const Contestant& contestant : field_) panel["bars"].push_back(milliseconds(contestant));
    return {{"title", "Time per step, as the mean over the tasks"},
            {"columns", 1},
            {"panels", Json::array({panel})}};
  }

 private:
  /// A task on which every run diverged counts as all wrong.
  double mean_error(const Contestant& contestant, Side side) const {
    double mean = 0;
    for (const Discipline* task : ranked_by_) {
      const Scores scores = scores_of(contestant, *task, side);
      mean += (scores.empty() ? 100 : Spread(scores).mean) / static_cast<double>(ranked_by_.size());
    }
    return mean;
  }

  bool among_the_best(const Scores& scores, const Discipline& task, Side side) const {
    if (scores.empty()) return false;
    Spread best(scores);
    for (const Contestant& rival : field_) {
      const Scores theirs = scores_of(rival, task, side);
      if (!theirs.empty() && Spread(theirs).mean < best.mean) best = Spread(theirs);
    }
    return within_spread(Spread(scores), best);
  }

  Cell cell(const Contestant& contestant, const Discipline& task, Side side) const {
    const Scores scores = scores_of(contestant, task, side);
    Cell cell = figure(scores, "{:.1f}");
    if (among_the_best(scores, task, side)) cell.mark = "*";
    if (const auto record = contestant.records.find(task.name);
        record != contestant.records.end() && record->second.diverged > 0)
      cell.mark += fmt::format(" ({} diverged)", record->second.diverged);
    return cell;
  }

  static std::size_t seeds_of(const Contestant& contestant) {
    std::size_t most = 0;
    for (const auto& record : contestant.records) most = std::max(most, record.second.seeds.size());
    return most;
  }

  double milliseconds(const Contestant& contestant) const {
    Scores times;
    for (const auto& [task, record] : contestant.records) {
      const bool counts = ranked_by_.empty() || std::ranges::count(ranked_by_, task, &Discipline::name) > 0;
      if (counts && !record.seeds.empty()) times.push_back(1000 * record.step_seconds);
    }
    return times.empty() ? 0 : Spread(times).mean;
  }

  Words labels() const {
    Words all;
    for (const Contestant& contestant : field_) all.push_back(contestant.shown());
    return all;
  }

  Field field_;
  const std::vector<Discipline>& tasks_;
  std::vector<const Discipline*> ranked_by_;  // the puzzles that all have played
};

}  // namespace

Json league_findings(Field field, const std::vector<Discipline>& tasks, const std::filesystem::path& folder) {
  const Standings standings(std::move(field), tasks);
  const Table table = standings.table();
  write_tables(folder, {table}, table);
  Json findings = Json::array({{{"text", standings.key()}, {"rows", table.lines()}}});
  for (const std::string& verdict : standings.verdicts()) findings.push_back({{"text", verdict}});
  findings.push_back(
      standings.heat_map("Token error in %; bold is within the spread of the best", &Spread::mean));
  findings.push_back(standings.against_length());
  findings.push_back(standings.heat_map("Spread: the standard deviation over the seeds", &Spread::deviation));
  findings.push_back(standings.time_per_step());
  return findings;
}

}  // namespace attnpos::examples
