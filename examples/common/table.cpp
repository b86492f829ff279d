#include "common/table.hpp"

#include <csv.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "attnpos/io/file.hpp"

namespace attnpos::examples {
namespace {

std::string on_one_line(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char letter) { return letter < ' '; }, ' ');
  return text;
}

/// In letters of UTF-8.
std::size_t width_of(const std::string& text) {
  return std::ranges::count_if(text, [](unsigned char byte) { return (byte & 0xc0) != 0x80; });
}

/// A spreadsheet would run text that starts like a formula, so that gets an apostrophe.
std::string csv_text(std::string text) {
  if (text.find_first_of("=+-@\t\r") == 0) text.insert(0, "'");
  std::string quoted(csv_write(nullptr, 0, text.data(), text.size()), ' ');
  csv_write(quoted.data(), quoted.size(), text.data(), text.size());
  return quoted;
}

/// A column of figures is followed by one of their deviations.
std::string as_csv(const Table& table) {
  std::vector<Words> lines(table.rows.size() + 1);
  for (std::size_t c = 0; c < table.head.size(); ++c) {
    const bool figures =
        std::ranges::any_of(table.rows, [&](const auto& row) { return c < row.size() && row[c].is_figure; });
    lines[0].push_back(csv_text(table.head[c]));
    if (figures) lines[0].push_back(csv_text(table.head[c] + " sd"));
    for (std::size_t r = 0; r < table.rows.size(); ++r) {
      const Cell cell = c < table.rows[r].size() ? table.rows[r][c] : Cell{};
      lines[r + 1].push_back(!figures ? csv_text(cell.text) : cell.is_figure ? cell.text : "");
      if (figures) lines[r + 1].push_back(cell.deviation);
    }
  }
  std::string text;
  for (const Words& line : lines) text += fmt::format("{}\r\n", fmt::join(line, ","));
  return text;
}

std::string markdown_text(const std::string& text) {
  std::string escaped;
  for (const char letter : on_one_line(text)) {
    if (letter == '<' || letter == '>' || letter == '&') {
      escaped += letter == '<' ? "&lt;" : letter == '>' ? "&gt;" : "&amp;";
    } else {
      escaped +=
          to_text(std::string_view("\\`*_[]|~$").find(letter) == std::string_view::npos ? "" : "\\", letter);
    }
  }
  return escaped;
}

std::string latex_text(const std::string& text) {
  static const std::map<char, const char*> commands{{'\\', "\\textbackslash{}"},
                                                    {'~', "\\textasciitilde{}"},
                                                    {'^', "\\textasciicircum{}"},
                                                    {'<', "\\textless{}"},
                                                    {'>', "\\textgreater{}"},
                                                    {'|', "\\textbar{}"},
                                                    {'[', "{[}"},
                                                    {'*', "{*}"},
                                                    {'`', "\\textasciigrave{}"}};
  std::string escaped;
  for (const char letter : on_one_line(text)) {
    if (letter == '-' && escaped.ends_with('-')) escaped += "{}";  // two would become a dash
    if (std::string_view("#$%&_{}").find(letter) != std::string_view::npos) escaped += '\\';
    escaped += commands.contains(letter) ? commands.at(letter) : std::string(1, letter);
  }
  return escaped;
}

/// Each line with all its cells, escaped and joined.
Words joined_lines(const Table& table, std::string (*escape)(const std::string&),
                   const std::string& plus_minus, const std::string& between) {
  Words lines;
  Words cells;
  for (const std::string& name : table.head) cells.push_back(escape(name));
  lines.push_back(fmt::format("{}", fmt::join(cells, between)));
  for (const std::vector<Cell>& row : table.rows) {
    cells.assign(table.head.size(), "");
    std::ranges::transform(row, cells.begin(), [&](const Cell& cell) {
      return escape(cell.text) + (cell.deviation.empty() ? "" : plus_minus + cell.deviation) +
             escape(cell.mark);
    });
    lines.push_back(fmt::format("{}", fmt::join(cells, between)));
  }
  return lines;
}

std::string as_markdown(const Table& table) {
  Words lines = joined_lines(table, markdown_text, " ± ", " | ");
  lines.insert(lines.begin() + 1,
               fmt::format(":-- | {}", fmt::join(Words(table.head.size() - 1, "--:"), " | ")));
  return fmt::format("| {} |\n", fmt::join(lines, " |\n| "));
}

std::string as_latex(const Table& table) {
  const Words lines = joined_lines(table, latex_text, " $\\pm$ ", " & ");
  return fmt::format(
      "\\begin{{tabular}}{{l{}}}\n\\hline\n{} \\\\\n\\hline\n{} \\\\\n\\hline\n\\end{{tabular}}\n",
      std::string(table.head.size() - 1, 'r'), lines[0],
      fmt::join(lines.begin() + 1, lines.end(), " \\\\\n"));
}

}  // namespace

std::vector<Words> Table::lines() const {
  std::vector<Words> all{head};
  for (const std::vector<Cell>& row : rows) {
    Words& line = all.emplace_back();
    for (const Cell& cell : row) line.push_back(cell.shown());
  }
  return all;
}

Spread::Spread(const std::vector<double>& values) {
  const auto count = static_cast<double>(values.size());
  for (const double value : values) mean += value;
  mean /= count;
  for (const double value : values) deviation += (value - mean) * (value - mean) / std::max(count - 1, 1.0);
  deviation = std::sqrt(deviation);
}

Cell figure(const std::vector<double>& values, const std::string& format) {
  if (values.empty()) return {"-"};
  const Spread spread(values);
  return {fmt::format(fmt::runtime(format), spread.mean), true,
          values.size() == 1 ? "" : fmt::format(fmt::runtime(format), spread.deviation)};
}

std::string aligned(const std::vector<Words>& lines) {
  std::vector<std::size_t> widths(lines[0].size());
  for (const Words& line : lines) {
    for (std::size_t c = 0; c < line.size(); ++c) widths[c] = std::max(widths[c], width_of(line[c]));
  }
  std::string text = "\n";
  for (const Words& line : lines) {
    for (std::size_t c = 0; c < line.size(); ++c) {
      const std::string padding(widths[c] - width_of(line[c]), ' ');
      text += c == 0 ? on_one_line(line[c]) + padding : "  " + padding + on_one_line(line[c]);
    }
    text += '\n';
  }
  return text;
}

std::string format_findings(const Json& findings) {
  std::string text;
  for (const Json& finding : findings) {
    if (finding.contains("text")) text += "\n" + finding["text"].get<std::string>() + "\n";
    if (finding.contains("rows")) text += aligned(finding["rows"].get<std::vector<Words>>());
  }
  return text;
}

void write_tables(const std::filesystem::path& folder, const std::vector<Table>& tables,
                  const Table& all_in_one) {
  Words markdown;
  Words latex;
  for (const Table& table : tables) {
    markdown.push_back(as_markdown(table));
    latex.push_back(as_latex(table));
  }
  io::write_atomically(folder / "results.md", {fmt::format("{}", fmt::join(markdown, "\n"))});
  io::write_atomically(folder / "results.tex", {fmt::format("{}", fmt::join(latex, "\n"))});
  io::write_atomically(folder / "results.csv", {as_csv(all_in_one)});
}

}  // namespace attnpos::examples
