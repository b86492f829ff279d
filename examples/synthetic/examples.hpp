#pragma once

#include <vector>

#include "attnpos/core/config.hpp"

namespace attnpos::examples {

/// A sequence in which the token at rows[n] is to predict answers[n].
struct Example {
  Indices tokens;
  Indices rows = {};
  Indices answers = {};

  /// The token just added is to predict `answer`.
  void expect(Index answer) {
    rows.push_back(std::ssize(tokens) - 1);
    answers.push_back(answer);
  }
  bool operator==(const Example&) const = default;
};
using Examples = std::vector<Example>;

}  // namespace attnpos::examples
