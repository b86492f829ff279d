#pragma once

#include <array>
#include <string>
#include <string_view>

#include "common/vocabulary.hpp"

namespace attnpos::examples {

/// How a text is cut into tokens: "words" or "letters".
struct TextUnit {
  std::string name;

  /// Words lose the punctuation at their ends, which becomes tokens of its own. Each line that is not blank
  /// ends with "<eos>".
  Words split(std::string_view text) const;
};

/// "<unk>", then the commonest of `tokens`: `size` in all, or every one if `size` is 0.
Vocabulary commonest(const Words& tokens, Index size);

/// A token outside the vocabulary becomes "<unk>".
Indices numbered(const Words& tokens, const Vocabulary& vocabulary);

/// Training, validation and test tokens.
using TextSplits = std::array<Words, 3>;

/// 90%, 5% and 5%, in that order.
TextSplits split_in_three(const Words& tokens);

}  // namespace attnpos::examples
