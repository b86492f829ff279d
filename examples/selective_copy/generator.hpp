#pragma once

#include "attnpos/core/random.hpp"
#include "support/files.hpp"
#include "synthetic/examples.hpp"

namespace attnpos::examples {

/// Sixteen symbols, the blank and the separator.
inline const Words selective_copy_words{"a", "b", "c", "d", "e", "f", "g", "h", "i",
                                        "j", "k", "l", "m", "n", "o", "p", ".", "|"};

/// `symbols` scattered among `blanks`, the separator, and the symbols again, which are scored (Gu and Dao
/// 2023). The separator stands in for the share `stand_ins` of the answers that are fed back. An answer does
/// not depend on those, so the separator must then learn to ask as any symbol does.
inline Example generate_selective_copy(Index symbols, Index blanks, Random& random, double stand_ins = 0) {
  constexpr Index blank = 16;
  constexpr Index separator = 17;
  Indices scattered(symbols + blanks, blank);
  for (Index n = 0; n < symbols; ++n) scattered[n] = random.below(blank);
  random.shuffle(scattered);
  Example example{scattered};
  example.tokens.push_back(separator);
  for (const Index token : scattered) {
    if (token == blank) continue;
    example.expect(token);
    example.tokens.push_back(stand_ins > 0 && random.uniform() < stand_ins ? separator : token);
  }
  example.tokens.pop_back();  // nothing follows it
  return example;
}

}  // namespace attnpos::examples
