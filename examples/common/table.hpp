#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "attnpos/core/config.hpp"
#include "support/files.hpp"

namespace attnpos::examples {

/// Text, or a measured figure.
struct Cell {
  std::string text;
  bool is_figure = false;
  std::string deviation = {};  // of a figure from several seeds
  std::string mark = {};

  std::string shown() const { return text + (deviation.empty() ? "" : " ± " + deviation) + mark; }
};

struct Table {
  Words head;
  std::vector<std::vector<Cell>> rows = {};

  /// The head, then each row as it is shown.
  std::vector<Words> lines() const;
};

/// The mean, and the sample's standard deviation, which is 0 for one value.
struct Spread {
  explicit Spread(const std::vector<double>& values);
  double mean = 0;
  double deviation = 0;
};

/// A mean that grows value by value.
struct Mean {
  double total = 0;
  double count = 0;

  void add(double value) {
    total += value;
    ++count;
  }
  double value() const { return total / count; }
};

/// The values' spread, each number in `format`; a dash if there are none.
Cell figure(const std::vector<double>& values, const std::string& format);

/// For a terminal.
std::string aligned(const std::vector<Words>& lines);

/// The findings' sentences and tables.
std::string format_findings(const Json& findings);

/// results.md and results.tex with the `tables`, and results.csv with `all_in_one`.
void write_tables(const std::filesystem::path& folder, const std::vector<Table>& tables,
                  const Table& all_in_one);

/// "1 layer", "2 layers"
inline std::string counted(Index count, const std::string& noun) {
  return std::to_string(count) + " " + noun + (count == 1 ? "" : "s");
}

}  // namespace attnpos::examples
