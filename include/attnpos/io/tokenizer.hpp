#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "attnpos/io/tokenizer_writer.hpp"

namespace attnpos::io {

/// Byte-level BPE, as GPT-2, SmolLM2 and Llama 3 have it. Const calls are safe from several threads.
class Tokenizer {
 public:
  /// Reads tokenizer.json, or else vocab.json and merges.txt, and the settings beside them.
  explicit Tokenizer(const std::filesystem::path& folder) : Tokenizer(detail::read_tokenizer(folder)) {}

  /// One token for each byte, with the byte's number, and no merges.
  static Tokenizer bytes() {
    std::unordered_map<std::string, Index> ids;
    for (const std::string& letter : detail::byte_letters()) ids.emplace(letter, std::ssize(ids));
    detail::TokenizerData data{detail::BpeTable(ids)};
    data.files = {
        {"vocab.json", nlohmann::json(ids).dump()},
        {"merges.txt", "#version: 0.2\n"},
        {"tokenizer_config.json", R"({"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": false})"}};
    return Tokenizer(std::move(data));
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
    detail::Pattern::require_utf8(text);
    Indices tokens;
    encode_added(text, false, tokens);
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

  /// Writes the files that it was read from, with their chat template and token roles.
  void save(const std::filesystem::path& folder) const { detail::write_tokenizer(folder, data_); }

 private:
  explicit Tokenizer(detail::TokenizerData data) : data_(std::move(data)) {
    for (const auto& [id, token] : data_.added)
      by_first_byte_[static_cast<unsigned char>(token.text[0])].push_back(id);
  }

  /// First the added tokens that are not `normalized`, then the others in what lies between, and then words.
  void encode_added(std::string_view text, bool normalized, Indices& tokens) const {
    const auto encode_rest = [&](std::string_view rest) {
      normalized ? encode_words(rest, tokens) : encode_added(rest, true, tokens);
    };
    std::size_t begin = 0;
    for (std::size_t at = 0; at < text.size();) {
      const std::optional<Index> id = added_token_at(text.substr(at), normalized);
      if (!id) {
        ++at;
        continue;
      }
      const detail::AddedToken& token = data_.added.at(*id);
      const std::string_view before = text.substr(begin, at - begin);
      encode_rest(token.lstrip ? detail::without_last_spaces(before) : before);
      tokens.push_back(*id);
      at += token.text.size();
      if (token.rstrip) at = text.size() - detail::without_first_spaces(text.substr(at)).size();
      begin = at;
    }
    encode_rest(text.substr(begin));
  }

  /// The longest that `text` begins with.
  std::optional<Index> added_token_at(std::string_view text, bool normalized) const {
    std::optional<Index> found;
    std::size_t longest = 0;
    for (const Index id : by_first_byte_[static_cast<unsigned char>(text[0])]) {
      const std::string& token = data_.added.at(id).text;
      if (data_.added.at(id).normalized != normalized || token.size() <= longest || !text.starts_with(token))
        continue;
      found = id;
      longest = token.size();
    }
    return found;
  }

  void encode_words(std::string_view text, Indices& tokens) const {
    data_.splitter.for_each_word(text, [&](std::string_view word) { data_.table.encode(word, tokens); });
  }

  detail::TokenizerData data_;
  std::array<Indices, 256> by_first_byte_;  // the added tokens
};

}  // namespace attnpos::io
