#include "league/standings.hpp"

#include <algorithm>

namespace attnpos::examples {

Showing::Showing(const Record& of, const Discipline& task) : record(&of) {
  const auto mean = [&](const std::vector<std::vector<double>>& by_seed, Index test, double if_diverged) {
    std::vector<double> values;
    for (const std::vector<double>& tests : by_seed)
      values.push_back((task.is_perplexity ? 1 : 100) * (tests.empty() ? if_diverged : tests.at(test)));
    const SeedMean over_seeds(of.seeds, values);
    // With no rate, the seeds are those that tuned, and the score is the worst whichever were to be tested.
    return of.rate == 0 ? SeedMean(over_seeds.value()) : over_seeds;
  };
  for (Index test = 0; test < task.tests; ++test) {
    scores.push_back(mean(of.scores, test, task.is_perplexity ? unbounded : 1));
    if (!task.is_perplexity) exact.push_back(mean(of.exact, test, 0));
  }
  for (const std::vector<double>& tests : of.scores) {
    diverged += tests.empty() ? 1 : 0;
    solved += !tests.empty() && tests[0] <= most_error_when_solved ? 1 : 0;
  }
}

SeedMean Showing::beyond(const std::vector<SeedMean>& tests) {
  SeedMean mean;
  for (std::size_t n = 1; n < tests.size(); ++n)
    mean.add(tests[n], 1 / static_cast<double>(tests.size() - 1));
  return mean;
}

Standings::Standings(const Field& field, const std::vector<Discipline>& all_tasks) : tasks(all_tasks) {
  for (const Contestant& contestant : field) {
    Standing row{&contestant};
    for (const Discipline& task : tasks) {
      if (contestant.records.contains(task.name))
        row.showings.emplace(task.name, Showing(contestant.records.at(task.name), task));
    }
    if (!row.showings.empty()) rows.push_back(row);
  }
  for (const Discipline& task : tasks) {
    const auto played = [&](const Standing& row) { return row.on(task) != nullptr; };
    if (!task.is_perplexity && std::ranges::all_of(rows, played)) ranked.push_back(&task);
  }

  for (Standing& row : rows) {
    const auto add = [&](SeedMean& mean, const std::vector<SeedMean>& tests) {
      for (const SeedMean& half : {tests[0], Showing::beyond(tests)})
        mean.add(half, 0.5 / static_cast<double>(ranked.size()));
    };
    for (const Discipline* task : ranked) {
      add(row.error, row.on(*task)->scores);
      add(row.exact, row.on(*task)->exact);
    }
  }
  for (Standing& row : rows) {
    std::vector<Estimate> differences;
    for (const Standing& rival : rows) {
      if (&rival != &row) differences.push_back((row.error - rival.error).estimate());
    }
    row.rank = rank_among(differences);
  }
  std::ranges::sort(rows, {}, [](const Standing& row) {
    return std::pair{row.error.value(), row.contestant->label};
  });
}

}  // namespace attnpos::examples
