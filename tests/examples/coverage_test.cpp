// How often the experiments' 95% intervals hold the truth, on simulated seeds. --log_level=message prints it.
#include <boost/test/unit_test.hpp>

#include "attnpos/core/random.hpp"
#include "causal_embeddings/statistics.hpp"
#include "league/standings.hpp"

namespace coverage_test {

using namespace attnpos;
using namespace attnpos::examples;

/// So a coverage of 95% is measured to within 0.5 points.
constexpr Index trials = 2000;

struct Coverage {
  Index hits = 0;

  void add(const Estimate& estimate, double truth) {
    const std::optional<Interval> interval = estimate.interval();
    hits += interval && interval->low <= truth && truth <= interval->high ? 1 : 0;
  }
  void check(const std::string& name) const {
    const double percent = 100.0 * static_cast<double>(hits) / trials;
    BOOST_TEST_MESSAGE(name << ": " << percent);
    BOOST_TEST((percent >= 93 && percent <= 98), name << " covers " << percent << "%");
  }
};

/// Standard deviations of a seed's error, in %.
struct Spreads {
  std::string name;
  std::vector<double> by_task;
  double common_to_tasks = 0;      // of a seed's luck in all of one encoding's tasks
  double common_to_encodings = 0;  // of its luck in all that it trains
};

struct Entrant {
  double true_error;  // in %
  Indices seeds;
  double spread_factor = 1;
};

std::vector<Discipline> tasks_of(const Spreads& spreads) {
  std::vector<Discipline> tasks(spreads.by_task.size());
  for (std::size_t n = 0; n < tasks.size(); ++n) {
    tasks[n].name = std::to_string(n);
    tasks[n].tests = 2;
  }
  return tasks;
}

/// An entrant's label is its number.
Field simulated_field(const Spreads& spreads, const std::vector<Entrant>& entrants, const Random& trial) {
  Field field;
  for (const Entrant& entrant : entrants) {
    Contestant& contestant = field.emplace_back(Contestant{std::to_string(field.size())});
    Random random = trial.fork(contestant.label);
    for (const Index seed : entrant.seeds) {
      const double luck = spreads.common_to_encodings * trial.fork("luck").fork(seed).normal() +
                          spreads.common_to_tasks * random.normal();
      for (std::size_t task = 0; task < spreads.by_task.size(); ++task) {
        const double error =
            entrant.true_error + luck + entrant.spread_factor * spreads.by_task[task] * random.normal();
        Record& record = contestant.records[std::to_string(task)];
        record.rate = 0.01;
        record.seeds.push_back(seed);
        record.scores.push_back({(error - 10) / 100, (error + 10) / 100});
        record.exact.push_back({0, 0});
      }
    }
  }
  return field;
}

const Standing& row_of(const Standings& standings, const Contestant& contestant) {
  return *std::ranges::find(standings.rows, &contestant, &Standing::contestant);
}

void check_league(const Spreads& spreads, const Entrant& own, const Entrant& rival) {
  const std::string name =
      to_text(spreads.name, ", ", own.seeds.size(), " seeds against ", rival.seeds.size(), " from ",
              rival.seeds[0], " on, spread ", own.spread_factor);
  const std::vector<Discipline> tasks = tasks_of(spreads);
  Coverage error;
  Coverage difference;
  for (Index trial = 0; trial < trials; ++trial) {
    const Field field = simulated_field(spreads, {own, rival}, Random(trial).fork(name));
    const Standings standings(field, tasks);
    const SeedMean& found = row_of(standings, field[0]).error;
    error.add(found.estimate(), own.true_error);
    difference.add((found - row_of(standings, field[1]).error).estimate(), own.true_error - rival.true_error);
  }
  error.check(name + ": error");
  difference.check(name + ": difference");
}

/// Standard deviations of a loss per token.
struct Effects {
  std::string name;
  double seed, line, residual;
};

/// Lines have 1 to 40 tokens, and a true loss of 4 for each.
Estimate simulated_study(const Effects& effects, Index seeds, Random random) {
  constexpr Index lines = 100;
  std::vector<double> tokens;
  std::vector<double> line_effects;
  for (Index line = 0; line < lines; ++line) {
    tokens.push_back(static_cast<double>(1 + random.below(40)));
    line_effects.push_back(effects.line * random.normal());
  }
  std::vector<std::vector<double>> totals(seeds);
  for (std::vector<double>& by_line : totals) {
    const double seed_effect = effects.seed * random.normal();
    for (Index line = 0; line < lines; ++line)
      by_line.push_back(tokens[line] *
                        (4 + seed_effect + line_effects[line] + effects.residual * random.normal()));
  }
  return ratio_over_seeds_and_units(totals, tokens);
}

const Indices three_seeds{1, 2, 3};
const Indices five_seeds{1, 2, 3, 4, 5};
const Spreads one_task{"one task", {3}};

BOOST_AUTO_TEST_SUITE(coverage)

BOOST_AUTO_TEST_CASE(of_the_leagues_errors_and_paired_differences) {
  const std::vector<double> eight_alike(8, 3);
  for (const Spreads& spreads : {one_task,
                                 {"eight tasks alike", eight_alike},
                                 {"unequal tasks", {0.1, 0.3, 0.5, 1, 1, 2, 3, 8}},
                                 {"two of four tasks constant", {0, 0, 2, 5}},
                                 {"luck common to tasks", {3, 3, 3, 3}, 3},
                                 {"luck common to encodings", {3, 3}, 0, 5}}) {
    for (const Indices& seeds : {five_seeds, three_seeds}) check_league(spreads, {40, seeds}, {42, seeds});
  }
}

BOOST_AUTO_TEST_CASE(of_a_newcomer_with_other_seeds_than_its_rival) {
  for (const double spread_factor : {0.3, 1.0, 3.0}) {
    for (const Indices& rival_seeds : {five_seeds, {6, 7, 8, 9, 10}, {6, 7, 8}})
      check_league(one_task, {40, three_seeds, spread_factor}, {42, rival_seeds});
  }
  check_league({"luck common to encodings", {3}, 0, 3}, {40, three_seeds}, {42, five_seeds});
}

// The first of a field that all but ties is the hardest case: any rival that seems better is a miss.
BOOST_AUTO_TEST_CASE(of_ranks) {
  const std::vector<Discipline> tasks = tasks_of(one_task);
  for (const Indices& seeds : {five_seeds, three_seeds}) {
    std::vector<Entrant> entrants;
    for (Index n = 0; n < 6; ++n) entrants.push_back({40 + 0.01 * static_cast<double>(n), seeds});
    Index hits = 0;
    for (Index trial = 0; trial < trials; ++trial) {
      const Field field = simulated_field(one_task, entrants, Random(trial));
      hits += row_of(Standings(field, tasks), field[0]).rank.best == 1 ? 1 : 0;
    }
    BOOST_TEST_MESSAGE("the first rank of six, " << seeds.size()
                                                 << " seeds: " << 100.0 * static_cast<double>(hits) / trials);
    BOOST_TEST(hits >= 95 * trials / 100);
  }
}

BOOST_AUTO_TEST_CASE(of_the_causal_studys_means_and_differences) {
  for (const Effects& effects : std::vector<Effects>{{"lines alone", 0, 0.5, 0},
                                                     {"residuals alone", 0, 0, 0.5},
                                                     {"mostly lines", 0.02, 0.5, 0.2},
                                                     {"seeds and lines", 0.1, 0.5, 0.2},
                                                     {"mostly seeds", 0.3, 0.5, 0.2},
                                                     {"seeds alone", 0.3, 0, 0}}) {
    for (const Index seeds : {5, 3}) {
      const std::string name = to_text(effects.name, ", ", seeds, " seeds");
      Coverage loss;
      for (Index trial = 0; trial < trials; ++trial)
        loss.add(simulated_study(effects, seeds, Random(trial).fork(name)), 4);
      loss.check(name);
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace coverage_test
