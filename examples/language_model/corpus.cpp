#include "language_model/corpus.hpp"

#include <algorithm>
#include <unordered_map>

#include "common/text_file.hpp"

namespace attnpos::examples {
namespace {

void add_word(const std::string& word, Words& tokens) {
  const char* const punctuation = ".,;:!?\"()[]{}";
  const std::size_t begin = word.find_first_not_of(punctuation);
  if (begin == std::string::npos) return tokens.push_back(word);
  const std::size_t end = word.find_last_not_of(punctuation) + 1;
  for (std::size_t at = 0; at < begin; ++at) tokens.emplace_back(1, word[at]);
  tokens.push_back(word.substr(begin, end - begin));
  for (std::size_t at = end; at < word.size(); ++at) tokens.emplace_back(1, word[at]);
}

void add_letters(const std::string& line, Words& tokens) {
  for (const char byte : line) {
    const bool continues = (static_cast<unsigned char>(byte) & 0xc0) == 0x80 && !tokens.empty();
    (continues ? tokens.back() : tokens.emplace_back()) += byte;
  }
}

}  // namespace

Words TextUnit::split(std::string_view text) const {
  Words tokens;
  for (const std::string_view line : lines_of(text)) {
    const Words words = words_of(std::string(line));
    if (words.empty()) continue;
    if (name == "letters") {
      add_letters(trimmed(line), tokens);
    } else {
      for (const std::string& word : words) add_word(word, tokens);
    }
    tokens.emplace_back("<eos>");
  }
  return tokens;
}

Vocabulary commonest(const Words& tokens, Index size) {
  std::unordered_map<std::string, Index> counts;
  for (const std::string& token : tokens) ++counts[token];
  std::vector<std::pair<Index, std::string>> ranked;
  for (const auto& [token, count] : counts) ranked.emplace_back(-count, token);
  std::sort(ranked.begin(), ranked.end());
  Vocabulary vocabulary({"<unk>"});
  for (auto next = ranked.begin(); next != ranked.end() && vocabulary.size() != size; ++next)
    vocabulary.id(next->second);
  return vocabulary;
}

Indices numbered(const Words& tokens, const Vocabulary& vocabulary) {
  Indices ids;
  for (const std::string& token : tokens) ids.push_back(vocabulary.find(token).value_or(0));
  return ids;
}

TextSplits split_in_three(const Words& tokens) {
  const auto test = tokens.end() - std::ssize(tokens) / 20;
  const auto validation = test - std::ssize(tokens) / 20;
  return {Words(tokens.begin(), validation), Words(validation, test), Words(test, tokens.end())};
}

}  // namespace attnpos::examples
