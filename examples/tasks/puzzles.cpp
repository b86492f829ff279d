#include "tasks/puzzles.hpp"

#include <set>

#include "support/plugin.hpp"

namespace attnpos::examples {

Puzzle find_puzzle(const std::string& flag, const std::string& name) {
  std::string known;
  for (const Puzzle& puzzle : all_puzzles()) {
    if (puzzle.name == name) return puzzle;
    known += puzzle.name + ", ";
  }
  require(name.find(':') != std::string::npos, flag, ": \"", name, "\" is not one of ", known,
          "nor FILE:FUNCTION");
  const UserSource source(flag, name);
  Puzzle own =
      *static_cast<const Puzzle*>(load_plugin(source, "task", "synthetic/puzzle.hpp",
                                              "attnpos::examples::Puzzle exported = " + source.name + "()")
                                      .exported);
  require(!own.name.empty() && own.generate && !own.words.empty(), source.text(),
          " needs a name, words and a function `generate`");
  require(std::set(own.words.begin(), own.words.end()).size() == own.words.size(), source.text(),
          " has a word twice");
  return own;
}

void check_lengths(const Puzzle& puzzle) {
  require(0 <= puzzle.shortest && puzzle.shortest <= puzzle.longest && puzzle.longest < puzzle.farthest,
          puzzle.name, " needs 0 <= shortest <= longest < farthest, got ", puzzle.shortest, ", ",
          puzzle.longest, " and ", puzzle.farthest);
}

Example draw_example(const Puzzle& puzzle, Index length, Random& random) {
  Example example = puzzle.generate(length, random);
  require(!example.answers.empty() && example.answers.size() == example.rows.size(), puzzle.name,
          " at length ", length, " made ", example.answers.size(), " answers for ", example.rows.size(),
          " rows; it needs at least one of each");
  for (const Indices* tokens : {&example.tokens, &example.answers}) {
    for (const Index token : *tokens)
      require(0 <= token && token < std::ssize(puzzle.words), puzzle.name, " at length ", length,
              " made the token ", token, ", but it has ", puzzle.words.size(), " words");
  }
  for (const Index row : example.rows)
    require(0 <= row && row < std::ssize(example.tokens), puzzle.name, " at length ", length,
            " expects an answer at token ", row, " of ", example.tokens.size());
  return example;
}

}  // namespace attnpos::examples
