#include "language_model/corpus.hpp"

#include <algorithm>
#include <unordered_map>

#include "support/text_file.hpp"

namespace attnpos::examples {
namespace {

class TokenList {
 public:
  void add(std::string_view token) {
    const auto [known, fresh] = ids_.try_emplace(std::string(token), tokens.spellings.size());
    if (fresh) tokens.spellings.push_back(known->first);
    tokens.ids.push_back(known->second);
  }

  void add_word(std::string_view word) {
    const char* const punctuation = ".,;:!?\"()[]{}";
    const std::size_t begin = word.find_first_not_of(punctuation);
    if (begin == std::string::npos) return add(word);
    const std::size_t end = word.find_last_not_of(punctuation) + 1;
    for (std::size_t at = 0; at < begin; ++at) add(word.substr(at, 1));
    add(word.substr(begin, end - begin));
    for (std::size_t at = end; at < word.size(); ++at) add(word.substr(at, 1));
  }

  void add_letters(std::string_view line) {
    for (std::size_t begin = 0, end = 1; begin < line.size(); ++end) {
      if (end < line.size() && (static_cast<unsigned char>(line[end]) & 0xc0) == 0x80) continue;
      add(line.substr(begin, end - begin));
      begin = end;
    }
  }

  SpelledTokens tokens;

 private:
  std::unordered_map<std::string, std::uint32_t> ids_;
};

std::string with_plain_quotes(std::string_view line) {
  std::string plain;
  for (; !line.empty(); line.remove_prefix(1)) {
    const std::string_view letter = line[0] == '\xe2' ? line.substr(0, 3) : "";
    const char quote = letter == "“" || letter == "”" || letter == "„" ? '"'
                       : letter == "‘" || letter == "’"                ? '\''
                                                                       : '\0';
    plain += quote != '\0' ? quote : line[0];
    if (quote != '\0') line.remove_prefix(2);
  }
  return plain;
}

}  // namespace

Words SpelledTokens::words() const {
  Words all;
  for (const std::uint32_t id : ids) all.push_back(spellings[id]);
  return all;
}

SpelledTokens TextUnit::split(std::string_view text) const {
  TokenList list;
  for (const std::string_view given : lines_of(text)) {
    const std::string line = plain_quotes ? with_plain_quotes(given) : std::string(given);
    const Words words = words_of(line);
    if (words.empty()) continue;
    if (name == "letters") {
      list.add_letters(trimmed(line));
    } else {
      for (const std::string& word : words) list.add_word(word);
    }
    list.add("<eos>");
  }
  return std::move(list.tokens);
}

Vocabulary commonest(const SpelledTokens& tokens, Index size) {
  Indices counts(tokens.spellings.size());
  for (const std::uint32_t id : tokens.ids) ++counts[id];
  std::vector<std::pair<Index, std::string>> ranked;
  for (std::size_t id = 0; id < counts.size(); ++id) {
    if (counts[id] > 0) ranked.emplace_back(-counts[id], tokens.spellings[id]);
  }
  std::sort(ranked.begin(), ranked.end());
  Vocabulary vocabulary({"<unk>"});
  for (auto next = ranked.begin(); next != ranked.end() && vocabulary.size() != size; ++next)
    vocabulary.id(next->second);
  return vocabulary;
}

std::vector<std::uint32_t> numbered(const SpelledTokens& tokens, const Vocabulary& vocabulary) {
  std::vector<std::uint32_t> numbers;
  for (const std::string& spelling : tokens.spellings)
    numbers.push_back(static_cast<std::uint32_t>(vocabulary.find(spelling).value_or(0)));
  std::vector<std::uint32_t> ids = tokens.ids;
  for (std::uint32_t& id : ids) id = numbers[id];
  return ids;
}

TextSplits split_in_three(SpelledTokens tokens) {
  const auto test = tokens.ids.end() - std::ssize(tokens.ids) / 20;
  const auto validation = test - std::ssize(tokens.ids) / 20;
  TextSplits splits{
      {{}, {tokens.spellings, {validation, test}}, {tokens.spellings, {test, tokens.ids.end()}}}};
  tokens.ids.erase(validation, tokens.ids.end());
  splits[0] = std::move(tokens);
  return splits;
}

}  // namespace attnpos::examples
