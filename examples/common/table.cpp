#include "common/table.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <vector>

namespace attnpos::examples {
namespace {

std::string percentages(const std::vector<double>& values) {
  if (values.empty()) return "-";
  const double mean = std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
  const auto [least, most] = std::minmax_element(values.begin(), values.end());
  return values.size() == 1 ? fmt::format("{:.2f}", 100 * mean)
                            : fmt::format("{:.2f} ({:.2f}-{:.2f})", 100 * mean, 100 * *least, 100 * *most);
}

Words metric_cells(const Words& metrics, const std::vector<Json>& outcomes) {
  Words cells;
  for (const std::string& metric : metrics) {
    std::vector<double> values;
    for (const Json& outcome : outcomes) {
      if (outcome.contains(metric)) values.push_back(outcome[metric].get<double>());
    }
    cells.push_back(percentages(values));
  }
  return cells;
}

Words variant_row(const StudyDescription& description, const std::string& label, const Json& runs) {
  std::vector<Json> outcomes;
  double seconds = 0;
  int diverged = 0;
  for (const Json& run : runs) {
    if (run["label"] != label) continue;
    outcomes.push_back(run["metrics"]);
    seconds += run["seconds"].get<double>();
    diverged += run.contains("error") ? 1 : 0;
  }
  Words row = metric_cells(description.metrics, outcomes);
  row.insert(row.begin(), label);
  row.push_back(
      fmt::format("{}{}", outcomes.size(), diverged > 0 ? fmt::format(" ({} diverged)", diverged) : ""));
  row.push_back(fmt::format("{:.1f}", seconds / static_cast<double>(outcomes.size())));
  if (description.published.contains(label)) {
    std::string figures;
    for (const std::string& cell : metric_cells(description.metrics, {description.published[label]}))
      figures += (figures.empty() ? "" : " / ") + cell;
    row.push_back(figures.substr(0, figures.find_last_not_of(" /-") + 1));
  }
  return row;
}

}  // namespace

std::string format_table(const StudyDescription& description, const Json& runs) {
  std::vector<Words> rows{{"encoding"}};
  for (const std::string& metric : description.metrics) rows[0].push_back(metric + " %");
  rows[0].insert(rows[0].end(), {"seeds", "seconds"});
  if (!description.published.empty()) rows[0].emplace_back("published %");

  for (const Json& run : runs) {
    const auto label = run["label"].get<std::string>();
    if (std::none_of(rows.begin(), rows.end(), [&](const Words& row) { return row[0] == label; }))
      rows.push_back(variant_row(description, label, runs));
  }
  for (const auto& baseline : description.baselines.items()) {
    rows.push_back(metric_cells(description.metrics, {baseline.value()}));
    rows.back().insert(rows.back().begin(), baseline.key());
  }

  std::vector<std::size_t> widths(rows[0].size());
  for (const Words& row : rows) {
    for (std::size_t c = 0; c < row.size(); ++c) widths[c] = std::max(widths[c], row[c].size());
  }
  std::string table = fmt::format("{}\n{}\n\n", description.title, description.summary);
  for (const Words& row : rows) {
    table += fmt::format("{:<{}}", row[0], widths[0]);
    for (std::size_t c = 1; c < row.size(); ++c) table += fmt::format("  {:>{}}", row[c], widths[c]);
    table += '\n';
  }
  return description.published.empty()
             ? table
             : fmt::format("{}\nPublished: {}\n", table, description.published_note);
}

}  // namespace attnpos::examples
