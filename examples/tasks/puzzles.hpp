#pragma once

#include "support/files.hpp"
#include "synthetic/puzzle.hpp"

namespace attnpos::examples {

/// Symbols, a separator, and the symbols again, which are scored (Kazemnejad et al. 2023).
Puzzle copy_puzzle(bool reversed);

/// Pairs of a key and a value. A key that has come before is to give its latest value (Tan et al. 2024).
Puzzle recall_puzzle();

/// Distinct letters, a separator, and questions of a letter and a shift. Each shift is to give the letter
/// that far from the one asked about (Gopalakrishnan et al. 2025).
Puzzle indirect_indexing_puzzle();

/// Permutations of `things` things; each is to give the product so far (Merrill et al. 2024). Two make
/// parity.
Puzzle group_puzzle(const std::string& name, Index things);

/// The library's, with short forms of Counting, Flip-Flop and Selective Copy.
std::vector<Puzzle> all_puzzles();

/// One of those by its name, or a user's by FILE:FUNCTION. Errors begin with `flag`.
Puzzle find_puzzle(const std::string& flag, const std::string& name);

/// Throws unless shortest <= longest < farthest.
void check_lengths(const Puzzle& puzzle);

/// An example of that length. It throws if the generator has made a faulty one.
Example draw_example(const Puzzle& puzzle, Index length, Random& random);

struct Lengths {
  Index first, count;
};

/// Of training, or those beyond.
inline Lengths lengths_of(const Puzzle& puzzle, bool longer) {
  const Index first = longer ? puzzle.longest + 1 : puzzle.shortest;
  return {first, (longer ? puzzle.farthest : puzzle.longest) - first + 1};
}

inline Index draw_length(const Puzzle& puzzle, bool longer, Random& random) {
  const auto [first, count] = lengths_of(puzzle, longer);
  return first + random.below(count);
}

}  // namespace attnpos::examples
