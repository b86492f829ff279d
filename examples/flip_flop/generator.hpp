#pragma once

#include "attnpos/core/random.hpp"
#include "support/files.hpp"
#include "synthetic/examples.hpp"

namespace attnpos::examples {

inline const Words flip_flop_words{"0", "1", "w", "i", "r"};

/// Pairs of an instruction and a bit (Liu et al. 2023): write, ignore or read, from a write to a read. The
/// bit after a read is the latest written, and only those are scored.
inline Example generate_flip_flop(Index tokens, double ignore_share, Random& random) {
  require(tokens >= 4 && tokens % 2 == 0, "--tokens: they come in pairs, at least two; got ", tokens);
  enum Word : Index { write = 2, ignore, read };
  const std::vector<double> weights{(1 - ignore_share) / 2, ignore_share, (1 - ignore_share) / 2};
  Example example;
  Index stored = 0;
  for (Index t = 0; t < tokens; t += 2) {
    const Index instruction = t == 0            ? Index{write}
                              : t + 2 == tokens ? Index{read}
                                                : write + random.choose(weights);
    const Index bit = instruction == read ? stored : random.below(2);
    if (instruction == write) stored = bit;
    example.tokens.push_back(instruction);
    if (instruction == read) example.expect(bit);
    example.tokens.push_back(bit);
  }
  return example;
}

}  // namespace attnpos::examples
