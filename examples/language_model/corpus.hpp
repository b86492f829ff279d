#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "support/vocabulary.hpp"

namespace attnpos::examples {

/// A text's tokens at four bytes each, with every spelling held once.
struct SpelledTokens {
  Words spellings;
  std::vector<std::uint32_t> ids;

  Words words() const;
};

/// How a text is cut into tokens: "words" or "letters".
struct TextUnit {
  std::string name;
  bool plain_quotes = true;  // curly quotation marks and apostrophes count as " and '

  /// Words lose the punctuation at their ends, which becomes tokens of its own. Each line that is not blank
  /// ends with "<eos>".
  SpelledTokens split(std::string_view text) const;
};

/// "<unk>", then the commonest of `tokens`: `size` in all, or every one if `size` is 0.
Vocabulary commonest(const SpelledTokens& tokens, Index size);

/// A token outside the vocabulary becomes "<unk>".
std::vector<std::uint32_t> numbered(const SpelledTokens& tokens, const Vocabulary& vocabulary);

/// Training, validation and test tokens.
using TextSplits = std::array<SpelledTokens, 3>;

/// 90%, 5% and 5%, in that order.
TextSplits split_in_three(SpelledTokens tokens);

}  // namespace attnpos::examples
