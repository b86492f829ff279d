#include "causal_embeddings/records.hpp"

#include <csv.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <optional>
#include <span>

#include "attnpos/core/config.hpp"
#include "attnpos/core/error.hpp"
#include "attnpos/io/json_file.hpp"
#include "support/text_file.hpp"

namespace attnpos::examples {
namespace {

using Lines = std::span<const std::string_view>;

struct Row {
  Index line;  // where it begins
  Words fields = {};
};

struct Rows {
  std::vector<Row> complete;
  Row open;
  bool well_quoted = true;  // if not, `open` is the row at fault
};

Rows parse(Lines lines, Index first_line, char separator, char quote) {
  Rows rows{{}, {first_line}};
  const auto on_field = [](void* text, std::size_t size, void* to) {
    static_cast<Rows*>(to)->open.fields.push_back(trimmed({static_cast<const char*>(text), size}));
  };
  const auto on_row = [](int, void* to) {
    Rows& all = *static_cast<Rows*>(to);
    all.complete.push_back(all.open);
    all.open = {-1};
  };
  csv_parser parser{};
  csv_init(&parser, CSV_STRICT | CSV_STRICT_FINI | CSV_REPALL_NL);
  csv_set_delim(&parser, separator);
  csv_set_quote(&parser, quote);
  csv_set_space_func(&parser, [](unsigned char c) { return c == ' ' ? 1 : 0; });
  for (Index n = 0; n < std::ssize(lines) && rows.well_quoted; ++n) {
    if (rows.open.line < 0) rows.open.line = first_line + n;
    const std::string line = std::string(lines[n]) + '\n';
    rows.well_quoted = csv_parse(&parser, line.data(), line.size(), on_field, on_row, &rows) == line.size();
  }
  rows.well_quoted = rows.well_quoted && csv_fini(&parser, on_field, on_row, &rows) == 0;
  csv_free(&parser);
  return rows;
}

struct Header {
  Index line;
  char separator;
  Words names;
};

std::optional<Header> find_header(Lines lines, const std::vector<Words>& layouts) {
  constexpr Index longest_title = 20;  // lines
  for (Index n = 0; n < std::min(std::ssize(lines), longest_title); ++n) {
    for (const char separator : {',', ';', '\t'}) {
      const Rows rows = parse(lines.subspan(n, 1), 1, separator, '"');
      Words names = rows.complete.empty() ? Words{} : rows.complete[0].fields;
      std::transform(names.begin(), names.end(), names.begin(), lower_case);
      const auto once = [&](const std::string& name) {
        return std::count(names.begin(), names.end(), name) == 1;
      };
      for (const Words& layout : layouts) {
        if (std::all_of(layout.begin(), layout.end(), once)) return Header{n + 1, separator, names};
      }
    }
  }
  return {};
}

Record record_of(const Json& object) {
  Record record;
  for (const auto& item : object.items()) {
    const Json& value = item.value();
    if (value.is_primitive() && !value.is_null())
      record[lower_case(trimmed(item.key()))] =
          trimmed(value.is_string() ? value.get<std::string>() : value.dump());
  }
  return record;
}

void read_json_array(const std::filesystem::path& path, const std::string& text,
                     const std::function<void(const Record&)>& read) {
  Index number = 0;
  try {
    for (const Json& item : io::parse_json<Json>(text)) {
      ++number;
      require(item.is_object(), "expected an object, got ", item.type_name());
      read(record_of(item));
    }
  } catch (const std::exception& error) {
    throw_error(path.string(), number > 0 ? to_text(", item ", number) : "", ": ", error.what());
  }
}

}  // namespace

void read_records(const std::filesystem::path& path, const std::vector<Words>& layouts,
                  const std::function<void(const Record&)>& read) {
  const std::string text = read_text(path);
  require(!trimmed(text).empty(), path.string(), " is empty");
  if (trimmed(text).starts_with('{'))
    return read_json_lines(path, [&](const Json& object) { read(record_of(object)); });

  if (const auto second = text.find_first_not_of(" \t\n", text.find('[') + 1);
      trimmed(text).starts_with('[') && second != std::string::npos && text[second] == '{')
    return read_json_array(path, text, read);

  const std::vector<std::string_view> lines = lines_of(text);
  const std::optional<Header> found = find_header(lines, layouts);
  if (!found) {
    throw_error(
        path.string(),
        fmt::format(" is not JSONL, and has no header with the columns {}, once each; it begins: {:.80}",
                    fmt::join(layouts[0], " and "), lines[0]));
  }
  const Header& header = *found;
  const Lines body = Lines(lines).subspan(header.line);
  Rows rows = parse(body, header.line + 1, header.separator, '"');
  // Spreadsheets quote the fields between tabs; most programs do not.
  if (!rows.well_quoted && header.separator == '\t') rows = parse(body, header.line + 1, '\t', '\0');
  require(
      rows.well_quoted, path.string(), ", line ", rows.open.line,
      ": a quotation mark is stray or not closed; put the whole field in quotes, and double those inside it");
  for (Row& row : rows.complete) {
    if (std::all_of(row.fields.begin(), row.fields.end(),
                    [](const std::string& field) { return field.empty(); }))
      continue;
    while (row.fields.size() > header.names.size() && row.fields.back().empty()) row.fields.pop_back();
    try {
      require(row.fields.size() == header.names.size(), "there are ", row.fields.size(),
              " fields, but the header has ", header.names.size());
      Record record;
      for (std::size_t c = 0; c < row.fields.size(); ++c) record[header.names[c]] = row.fields[c];
      read(record);
    } catch (const Error& error) {
      throw_error(path.string(), ", line ", row.line, ": ", error.what());
    }
  }
}

}  // namespace attnpos::examples
