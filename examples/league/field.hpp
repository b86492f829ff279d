#pragma once

#include <map>

#include "league/disciplines.hpp"
#include "league/rate_search.hpp"

// The league's results: from its runs, to league.json, and from the stored files.
namespace attnpos::examples {

/// One encoding on one task, at the rate that the search chose.
struct Record {
  double rate = 0;                                 // 0 if every rate diverged
  Indices seeds;                                   // ascending
  std::vector<std::vector<double>> scores, exact;  // [seed][test]; empty for a seed that diverged
  double step_seconds = 0;                         // on one core
};

struct Contestant {
  std::string label;
  bool stored = false;
  bool users = false;
  std::map<std::string, Record> records = {};  // by task

  std::string shown() const { return stored ? label + " (stored)" : label; }
};
using Field = std::vector<Contestant>;

/// A run of the league. Its settings hold the task, the rate and the contestant's label.
Variant league_variant(Variant encoding, const Discipline& task, double rate);

/// The finished runs of a folder.
class LeagueRuns {
 public:
  LeagueRuns(const Json& runs, const RateSearch& search);

  RateSearch::State search(const std::string& label, const std::string& task) const;
  Field field() const;

 private:
  const RateSearch& search_;
  std::map<std::pair<std::string, std::string>, std::vector<const Json*>> by_label_and_task_;
};

/// The contents of league.json.
Json field_as_json(const Field& field, const Json& recipe, const std::vector<Discipline>& tasks);

/// The project's own results for this recipe. What was made with another recipe or other data is left out,
/// with a notice.
Field stored_field(const Json& recipe, const std::vector<Discipline>& tasks);

}  // namespace attnpos::examples
