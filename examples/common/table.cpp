#include "common/table.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <vector>

namespace attnpos::examples {
namespace {

std::string aligned(const std::vector<Words>& rows) {
  std::vector<std::size_t> widths(rows[0].size());
  for (const Words& row : rows) {
    for (std::size_t c = 0; c < row.size(); ++c) widths[c] = std::max(widths[c], row[c].size());
  }
  std::string text = "\n";
  for (const Words& row : rows) {
    text += fmt::format("{:<{}}", row[0], widths[0]);
    for (std::size_t c = 1; c < row.size(); ++c) text += fmt::format("  {:>{}}", row[c], widths[c]);
    text += '\n';
  }
  return text;
}

class Table {
 public:
  Table(const StudyDescription& description, const Words& metrics)
      : description_(description), metrics_(metrics) {}

  /// Empty if no run has any of the metrics.
  std::string format(const Json& runs) const {
    std::vector<Words> rows{{"encoding"}};
    for (const std::string& metric : metrics_) rows[0].push_back(metric + (is_plain(metric) ? "" : " %"));
    rows[0].insert(rows[0].end(), {"seeds", "seconds"});
    if (std::any_of(description_.published.begin(), description_.published.end(),
                    [&](const Json& row) { return covers(row); }))
      rows[0].emplace_back("published");

    for (const Json& run : runs) {
      const auto label = run["label"].get<std::string>();
      if ((covers(run["metrics"]) || run.contains("error")) &&
          std::none_of(rows.begin(), rows.end(), [&](const Words& row) { return row[0] == label; }))
        rows.push_back(variant_row(label, runs));
    }
    if (rows.size() == 1) return "";
    for (const auto& baseline : description_.baselines.items()) {
      if (covers(baseline.value())) rows.push_back(cells(baseline.key(), {baseline.value()}));
    }
    return aligned(rows);
  }

 private:
  bool is_plain(const std::string& metric) const {
    return std::count(description_.plain_metrics.begin(), description_.plain_metrics.end(), metric) > 0;
  }

  bool covers(const Json& outcome) const {
    return std::any_of(metrics_.begin(), metrics_.end(),
                       [&](const std::string& metric) { return outcome.contains(metric); });
  }

  std::string cell(const std::string& metric, const std::vector<Json>& outcomes) const {
    std::vector<double> values;
    for (const Json& outcome : outcomes) {
      if (outcome.contains(metric) && outcome[metric].is_number())
        values.push_back(outcome[metric].get<double>());
    }
    if (values.empty()) return "-";
    const auto show = [&](double x) {
      return is_plain(metric) ? fmt::format("{:.5g}", x) : fmt::format("{:.2f}", 100 * x);
    };
    const double mean =
        std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
    const auto [least, most] = std::minmax_element(values.begin(), values.end());
    return values.size() == 1 ? show(mean) : fmt::format("{} ({}-{})", show(mean), show(*least), show(*most));
  }

  Words cells(const std::string& label, const std::vector<Json>& outcomes) const {
    Words row{label};
    for (const std::string& metric : metrics_) row.push_back(cell(metric, outcomes));
    return row;
  }

  Words variant_row(const std::string& label, const Json& runs) const {
    std::vector<Json> outcomes;
    double seconds = 0;
    int diverged = 0;
    for (const Json& run : runs) {
      if (run["label"] != label) continue;
      outcomes.push_back(run["metrics"]);
      seconds += run["seconds"].get<double>();
      diverged += run.contains("error") ? 1 : 0;
    }
    Words row = cells(label, outcomes);
    row.push_back(
        fmt::format("{}{}", outcomes.size(), diverged > 0 ? fmt::format(" ({} diverged)", diverged) : ""));
    row.push_back(fmt::format("{:.1f}", seconds / static_cast<double>(outcomes.size())));
    if (const Json published = description_.published.value(label, Json::object()); covers(published)) {
      std::string figures;
      for (const std::string& metric : metrics_)
        figures += (figures.empty() ? "" : " / ") + cell(metric, {published});
      row.push_back(figures.substr(0, figures.find_last_not_of(" /-") + 1));
    }
    return row;
  }

  const StudyDescription& description_;
  const Words& metrics_;
};

}  // namespace

std::string format_table(const StudyDescription& description, const Json& runs) {
  std::string text = fmt::format("{}\n{}\n", description.title, description.summary);
  for (const Words& metrics : description.tables) text += Table(description, metrics).format(runs);
  return description.published.empty() ? text
                                       : fmt::format("{}\nPublished: {}\n", text, description.published_note);
}

std::string format_findings(const Json& findings) {
  std::string text;
  for (const Json& finding : findings) {
    if (finding.contains("text")) text += "\n" + finding["text"].get<std::string>() + "\n";
    if (finding.contains("rows")) text += aligned(finding["rows"].get<std::vector<Words>>());
  }
  return text;
}

}  // namespace attnpos::examples
