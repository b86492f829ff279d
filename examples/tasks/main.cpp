// Any puzzle as an experiment of its own. The first argument is its name, or FILE:FUNCTION.
#include <fmt/format.h>

#include "support/plugin.hpp"
#include "synthetic/task.hpp"
#include "tasks/puzzles.hpp"
#include "tasks/recipe.hpp"

int main(int argc, char** argv) {
  using namespace attnpos;
  using namespace attnpos::examples;
  return report_errors([&] {
    require(argc > 1 && argv[1][0] != '-', "usage: examples/run task FILE:FUNCTION [FLAGS]");
    const std::string name = argv[1];
    Puzzle puzzle = find_puzzle("task", name);
    const Task task{
        .name = "task " + puzzle.name,
        .title = puzzle.name,
        .description = puzzle.description,
        .noun = "sequences",
        .training_size = {300, 50000, 1000000},
        .default_encodings = {"none", "rope", "alibi", "cope"},
        .defaults = puzzle_recipe(),
        .first_words = puzzle.words,
        .tests = {"test", "longer"},
        .add_flags =
            [&](Flags& flags) {
              flags.setting("shortest", puzzle.shortest, puzzle.shortest, 0, "Length in training");
              flags.setting("longest", puzzle.longest, puzzle.longest, 1, "Length in training");
              flags.setting("farthest", puzzle.farthest, puzzle.farthest, 2, "Length in the test \"longer\"");
            },
        .generate =
            [&](const std::string& split, Random& random, Vocabulary&) {
              check_lengths(puzzle);
              return draw_example(puzzle, draw_length(puzzle, split == "longer", random), random);
            },
        .summary =
            [&] {
              return fmt::format("of length {} to {}, tested up to {}", puzzle.shortest, puzzle.longest,
                                 puzzle.farthest);
            }};
    const std::string command =
        "task " + shell_quoted(name == puzzle.name ? name : UserSource("task", name).text());
    return run_task(task, command, Catalogue::for_sequences(), argc - 1, argv + 1);
  });
}
