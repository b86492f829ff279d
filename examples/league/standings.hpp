#pragma once

#include <map>

#include "league/disciplines.hpp"

namespace attnpos::examples {

/// One encoding on one task, at the rate that validation chose, with a number for each seed that did not
/// diverge.
struct Record {
  double rate = 0;
  Indices seeds;
  std::vector<double> in, out;
  std::vector<std::pair<Index, double>> by_length;  // the seeds' mean
  double step_seconds = 0;                          // on one core
  Index diverged = 0;
};

struct Contestant {
  std::string label;
  bool stored = false;
  std::map<std::string, Record> records = {};  // by task

  std::string shown() const { return stored ? label + " (stored)" : label; }
};
using Field = std::vector<Contestant>;

/// A run of the league. Its settings hold the task, the rate and the contestant's label.
Variant league_variant(Variant encoding, const Discipline& task, double rate);

/// The rate of the contestant's best run on validation data with the tuning seed, or 0 if all diverged.
double best_rate(const Json& runs, const std::string& label, const std::string& task, Index tuning_seed);

/// Of the finished runs.
Field contestants_in(const Json& runs, Index tuning_seed);

/// The contents of league.json.
Json field_as_json(const Field& field, const Json& recipe, const std::vector<Discipline>& tasks);

/// The project's own results for the recipe's preset. What was made with another recipe or other data is left
/// out, with a notice.
Field stored_field(const Json& recipe, const std::vector<Discipline>& tasks);

}  // namespace attnpos::examples
