#pragma once

#include <algorithm>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>

#include "attnpos/io/bpe_table.hpp"
#include "attnpos/io/json_file.hpp"
#include "attnpos/io/word_splitter.hpp"

namespace attnpos::io {
namespace detail {

inline constexpr std::string_view end_of_text = "<|endoftext|>";

inline BpeTable parse_vocabulary(const nlohmann::json& json) {
  for (const auto& item : json.items())
    require(is_whole(item.value()), "the id of \"", item.key(), "\" is ", item.value(),
            ", not a whole number");
  return BpeTable(json.get<std::unordered_map<std::string, Index>>());
}

inline void add_merges(BpeTable& table, std::string_view contents, const std::filesystem::path& path) {
  if (contents.starts_with("\xEF\xBB\xBF")) contents.remove_prefix(3);
  std::istringstream lines{std::string(contents)};
  std::string line;
  for (Index number = 1; std::getline(lines, line); ++number) {
    line.erase(line.find_last_not_of(" \t\r") + 1);
    if (line.empty() || line.starts_with("#version")) continue;
    try {
      table.add_merge(line);
    } catch (const Error& error) {
      fail(path.string(), ", line ", number, ": ", error.what(), ". Give the merges of this vocabulary");
    }
  }
  std::vector<bool> merged(table.bytes.size());
  for (const auto& merge : table.merges) merged[merge.second.result] = true;
  for (Index id = 0; id < table.size(); ++id) {
    const std::string& token = table.bytes[id];
    const bool special = token.starts_with('<') || token.starts_with('[');
    require(merged[id] || token.size() == 1 || special, path.string(), " has no merge for the token \"",
            token, "\", so it is cut off or belongs to another vocabulary. Download it again");
  }
}

/// The one file that newer releases of transformers write in place of the two.
inline BpeTable parse_tokenizer_json(const nlohmann::json& json) {
  const nlohmann::json& splitter = json.at("pre_tokenizer");
  require(json.value("normalizer", nlohmann::json()).is_null() && splitter.value("type", "") == "ByteLevel" &&
              !splitter.value("add_prefix_space", false),
          "it prepares text in another way than GPT-2 does");
  BpeTable table = parse_vocabulary(json.at("model").at("vocab"));
  for (const auto& merge : json.at("model").at("merges"))
    table.add_merge(merge.is_array() ? merge.at(0).get<std::string>() + " " + merge.at(1).get<std::string>()
                                     : merge.get<std::string>());
  return table;
}

inline BpeTable read_bpe_table(const std::filesystem::path& folder) {
  if (!std::filesystem::exists(folder / "vocab.json") && std::filesystem::exists(folder / "tokenizer.json"))
    return read_json_object(folder / "tokenizer.json", parse_tokenizer_json);
  BpeTable table = read_json_object(folder / "vocab.json", parse_vocabulary);
  add_merges(table, read_description(folder / "merges.txt"), folder / "merges.txt");
  return table;
}

}  // namespace detail

/// GPT-2's byte-level BPE. Const calls are safe from several threads.
class Tokenizer {
 public:
  /// Reads vocab.json and merges.txt, or else tokenizer.json.
  explicit Tokenizer(const std::filesystem::path& folder) : table_(detail::read_bpe_table(folder)) {}

  /// One token for each byte, with the byte's number, and no merges.
  static Tokenizer bytes() {
    std::unordered_map<std::string, Index> ids;
    for (const std::string& letter : detail::byte_letters()) ids.emplace(letter, std::ssize(ids));
    return Tokenizer(detail::BpeTable(std::move(ids)));
  }

  Index size() const { return table_.size(); }

  std::optional<Index> end_token() const {
    const auto found = table_.ids.find(std::string(detail::end_of_text));
    return found == table_.ids.end() ? std::nullopt : std::optional(found->second);
  }

  /// `text` must be UTF-8. As in transformers, "<|endoftext|>" in it is the end token.
  Indices encode(std::string_view text) const {
    const std::optional<Index> marker = end_token();
    Indices tokens;
    for (std::size_t begin = 0;;) {
      const std::size_t end = marker ? text.find(detail::end_of_text, begin) : std::string_view::npos;
      for (const std::string_view word : splitter_.split(text.substr(begin, end - begin), begin))
        table_.encode(word, tokens);
      if (!marker || end == std::string_view::npos) return tokens;
      tokens.push_back(*marker);
      begin = end + detail::end_of_text.size();
    }
  }

  /// The tokens' bytes. Part of a text's tokens may end within a letter.
  std::string decode(const Indices& tokens) const {
    std::string text;
    for (const Index token : tokens) {
      require(0 <= token && token < size(), "token id ", token, " is outside a vocabulary of ", size(),
              " (0 to ", size() - 1, ")");
      text += table_.bytes[token];
    }
    return text;
  }

  /// Writes vocab.json and merges.txt.
  void save(const std::filesystem::path& folder) const {
    std::string merges = "#version: 0.2\n";
    for (const std::string& line : table_.merge_lines) merges += line + '\n';
    std::filesystem::create_directories(folder);
    write_atomically(folder / "vocab.json", {nlohmann::json(table_.ids).dump()});
    write_atomically(folder / "merges.txt", {merges});
  }

 private:
  explicit Tokenizer(detail::BpeTable table) : table_(std::move(table)) {}

  detail::BpeTable table_;
  detail::WordSplitter splitter_;
};

}  // namespace attnpos::io
