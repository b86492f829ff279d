#include "common/results_table.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace attnpos::examples {
namespace {

struct Columns {
  const StudyDescription& description;
  const Words& metrics;

  /// It has no rows if no run has any of the metrics.
  Table table(const Json& runs) const {
    Table table{{"encoding"}};
    for (const std::string& metric : metrics) table.head.push_back(metric + (is_plain(metric) ? "" : " %"));
    table.head.insert(table.head.end(), {"seeds", "seconds"});
    if (std::any_of(description.published.begin(), description.published.end(),
                    [&](const Json& row) { return covers(row); }))
      table.head.emplace_back("published");

    for (const Json& run : runs) {
      const auto label = run["label"].get<std::string>();
      if ((covers(run["metrics"]) || run.contains("error")) &&
          std::ranges::none_of(table.rows, [&](const auto& row) { return row[0].text == label; }))
        table.rows.push_back(variant_row(label, runs));
    }
    for (const auto& baseline : description.baselines.items()) {
      if (!table.rows.empty() && covers(baseline.value()))
        table.rows.push_back(cells(baseline.key(), {baseline.value()}));
    }
    return table;
  }

  bool is_plain(const std::string& metric) const {
    return std::ranges::count(description.plain_metrics, metric) > 0;
  }

  bool covers(const Json& outcome) const {
    return std::ranges::any_of(metrics, [&](const std::string& metric) { return outcome.contains(metric); });
  }

  Cell cell(const std::string& metric, const std::vector<Json>& outcomes) const {
    std::vector<double> values;
    for (const Json& outcome : outcomes) {
      if (outcome.contains(metric) && outcome[metric].is_number())
        values.push_back(outcome[metric].get<double>() * (is_plain(metric) ? 1 : 100));
    }
    const bool is_count = !outcomes.empty() && outcomes[0].value(metric, Json()).is_number_integer();
    return figure(values, !is_plain(metric) ? "{:.2f}" : is_count ? "{:.0f}" : "{:.5g}");
  }

  std::vector<Cell> cells(const std::string& label, const std::vector<Json>& outcomes) const {
    std::vector<Cell> row{{label}};
    for (const std::string& metric : metrics) row.push_back(cell(metric, outcomes));
    return row;
  }

  std::vector<Cell> variant_row(const std::string& label, const Json& runs) const {
    std::vector<Json> outcomes;
    double seconds = 0;
    int diverged = 0;
    for (const Json& run : runs) {
      if (run["label"] != label) continue;
      outcomes.push_back(run["metrics"]);
      seconds += run["seconds"].get<double>();
      diverged += run.contains("error") ? 1 : 0;
    }
    std::vector<Cell> row = cells(label, outcomes);
    row.push_back(
        {fmt::format("{}{}", outcomes.size(), diverged > 0 ? fmt::format(" ({} diverged)", diverged) : "")});
    row.push_back({fmt::format("{:.1f}", seconds / static_cast<double>(outcomes.size()))});
    if (const Json published = description.published.value(label, Json::object()); covers(published)) {
      std::string figures;
      for (const std::string& metric : metrics)
        figures += (figures.empty() ? "" : " / ") + cell(metric, {published}).text;
      row.push_back({figures.substr(0, figures.find_last_not_of(" /-") + 1)});
    }
    return row;
  }
};

}  // namespace

std::string tabulate(const StudyDescription& description, const Json& runs,
                     const std::filesystem::path& folder) {
  std::string text = fmt::format("{}\n{}\n", description.title, description.summary);
  std::vector<Table> tables;
  Words all_metrics;
  for (const Words& metrics : description.tables) {
    const Table table = Columns{description, metrics}.table(runs);
    if (table.rows.empty() || metrics.empty()) continue;
    text += aligned(table.lines());
    tables.push_back(table);
    all_metrics.insert(all_metrics.end(), metrics.begin(), metrics.end());
  }
  if (!tables.empty()) write_tables(folder, tables, Columns{description, all_metrics}.table(runs));
  return description.published.empty() ? text
                                       : fmt::format("{}\nPublished: {}\n", text, description.published_note);
}

}  // namespace attnpos::examples
