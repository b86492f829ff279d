#include "language_model/text.hpp"
#include "league/findings.hpp"

namespace attnpos::examples {
namespace {

Words labels(const Standings& standings) {
  Words all;
  for (const Standing& row : standings.rows) all.push_back(row.contestant->shown());
  return all;
}

Json heat_map(const Standings& standings) {
  Json panels = Json::array();
  for (const bool beyond : {false, true}) {
    Json panel{{"title", beyond ? "beyond them" : "at the training's lengths"},
               {"yticks", labels(standings)}};
    for (const Discipline& task : standings.tasks) panel["xticks"].push_back(task.name);
    for (const Standing& row : standings.rows) {
      Json numbers;
      Json marks;
      for (const Discipline& task : standings.tasks) {
        const Showing* const on = row.on(task);
        numbers.push_back(
            on == nullptr ? Json() : Json((beyond ? Showing::beyond(on->scores) : on->scores[0]).value()));
        marks.push_back(on != nullptr && !beyond && on->solved == std::ssize(on->record->seeds));
      }
      panel["scores"].push_back(numbers);
      panel["bold"].push_back(marks);
    }
    panels.push_back(panel);
  }
  return {{"title", "Token error in %; bold where every seed solves the task"},
          {"columns", 2},
          {"panels", panels}};
}

Json against_length(const Standings& standings) {
  Json panels = Json::array();
  for (const Discipline& task : standings.tasks) {
    Json panel{{"title", task.name},
               {"xlabel", "times the training length"},
               {"boundary", 1},
               {"ylabel", task.is_perplexity ? "perplexity" : "error %"}};
    for (const Standing& row : standings.rows) {
      Json& curve = panel["curves"].emplace_back(Json::array());
      for (Index test = 0; row.on(task) != nullptr && test < task.tests; ++test)
        curve.push_back({stretches[test], row.on(task)->scores[test].value()});
    }
    panels.push_back(panel);
  }
  return {
      {"title", "Error against length"}, {"columns", 4}, {"legend", labels(standings)}, {"panels", panels}};
}

Json time_per_step(const Standings& standings) {
  Json panel{{"title", ""},
             {"yticks", labels(standings)},
             {"xlabel", "ms on one core; stored rows were timed on another machine"}};
  for (const Standing& row : standings.rows) {
    Mean seconds;
    for (const auto& [task, showing] : row.showings) seconds.add(showing.record->step_seconds);
    panel["bars"].push_back(1000 * seconds.value());
  }
  return {{"title", "Time per step, as the mean over the tasks"},
          {"columns", 1},
          {"panels", Json::array({panel})}};
}

}  // namespace

Json league_pictures(const Standings& standings) {
  return Json::array({heat_map(standings), against_length(standings), time_per_step(standings)});
}

}  // namespace attnpos::examples
