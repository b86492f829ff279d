#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "attnpos/io/tokenizer_files.hpp"
#include "attnpos/io/word_splitter.hpp"

namespace attnpos::io {

/// GPT-2's byte-level BPE. Const calls are safe from several threads.
class Tokenizer {
 public:
  /// Reads tokenizer.json, or else vocab.json and merges.txt, and the settings beside them.
  explicit Tokenizer(const std::filesystem::path& folder) : Tokenizer(detail::read_tokenizer(folder)) {}

  /// One token for each byte, with the byte's number, and no merges.
  static Tokenizer bytes() {
    std::unordered_map<std::string, Index> ids;
    for (const std::string& letter : detail::byte_letters()) ids.emplace(letter, std::ssize(ids));
    return Tokenizer(detail::TokenizerData{detail::BpeTable(std::move(ids))});
  }

  Index size() const { return data_.size(); }
  std::optional<Index> end_token() const { return data_.end; }

  /// `text` must be UTF-8. As in transformers, an added token in it, such as "<|endoftext|>", is that token,
  /// and the folder may ask for a token before or after the text.
  Indices encode(std::string_view text) const {
    Indices tokens = encode_piece(text);
    if (data_.first) tokens.insert(tokens.begin(), *data_.first);
    if (data_.last) tokens.push_back(*data_.last);
    return tokens;
  }

  /// The same with no token before or after.
  Indices encode_piece(std::string_view text) const {
    Indices tokens;
    std::size_t begin = 0;
    for (std::size_t at = 0; at < text.size();) {
      const std::optional<Index> id = added_token_at(text.substr(at));
      if (!id) {
        ++at;
        continue;
      }
      const detail::AddedToken& token = data_.added.at(*id);
      const std::string_view before = text.substr(begin, at - begin);
      encode_words(token.lstrip ? detail::without_last_spaces(before) : before, begin, tokens);
      tokens.push_back(*id);
      at += token.text.size();
      if (token.rstrip) at = text.size() - detail::without_first_spaces(text.substr(at)).size();
      begin = at;
    }
    encode_words(text.substr(begin), begin, tokens);
    return tokens;
  }

  /// The tokens' bytes. Part of a text's tokens may end within a letter.
  std::string decode(const Indices& tokens) const {
    std::string text;
    for (const Index token : tokens) {
      require(0 <= token && token < size(), "token id ", token, " is outside a vocabulary of ", size(),
              " (0 to ", size() - 1, ")");
      text += token < data_.table.size() ? data_.table.bytes[token] : data_.added.at(token).text;
    }
    return text;
  }

  /// Writes vocab.json, merges.txt and tokenizer_config.json.
  void save(const std::filesystem::path& folder) const {
    std::string merges = "#version: 0.2\n";
    for (const std::string& line : data_.table.merge_lines) merges += line + '\n';
    const auto spelling = [&](Index id) {
      return data_.added.contains(id) ? data_.added.at(id).text : decode({id});
    };
    nlohmann::json config{{"tokenizer_class", "GPT2Tokenizer"},
                          {"add_prefix_space", data_.prefix_space},
                          {"add_bos_token", data_.first.has_value()},
                          {"add_eos_token", data_.last.has_value()}};
    for (const auto& [id, token] : data_.added)
      config["added_tokens_decoder"][to_text(id)] = {
          {"content", token.text}, {"lstrip", token.lstrip}, {"rstrip", token.rstrip}};
    if (data_.first) config["bos_token"] = spelling(*data_.first);
    if (const auto end = data_.last ? data_.last : data_.end) config["eos_token"] = spelling(*end);
    require(!std::filesystem::exists(folder / "tokenizer.json") ||
                Tokenizer(folder).data_.table.ids == data_.table.ids,
            folder.string(),
            " has the tokenizer.json of another vocabulary, which would be read in place of this one");
    std::filesystem::create_directories(folder);
    write_atomically(folder / "vocab.json", {nlohmann::json(data_.table.ids).dump()});
    write_atomically(folder / "merges.txt", {merges});
    write_atomically(folder / "tokenizer_config.json", {config.dump(2), "\n"});
  }

 private:
  explicit Tokenizer(detail::TokenizerData data) : data_(std::move(data)) {
    for (const auto& [id, token] : data_.added)
      by_first_byte_[static_cast<unsigned char>(token.text[0])].push_back(id);
  }

  /// The longest that `text` begins with.
  std::optional<Index> added_token_at(std::string_view text) const {
    std::optional<Index> found;
    std::size_t longest = 0;
    for (const Index id : by_first_byte_[static_cast<unsigned char>(text[0])]) {
      const std::string& token = data_.added.at(id).text;
      if (token.size() <= longest || !text.starts_with(token)) continue;
      found = id;
      longest = token.size();
    }
    return found;
  }

  void encode_words(std::string_view text, std::size_t first_byte, Indices& tokens) const {
    const bool prefixed = data_.prefix_space && !text.empty() && text[0] != ' ';
    const std::string longer = prefixed ? " " + std::string(text) : "";
    for (const std::string_view word :
         splitter_.split(prefixed ? longer : text, first_byte - (prefixed ? 1 : 0)))
      data_.table.encode(word, tokens);
  }

  detail::TokenizerData data_;
  std::array<Indices, 256> by_first_byte_;  // the added tokens
  detail::WordSplitter splitter_;
};

}  // namespace attnpos::io
