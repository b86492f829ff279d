#pragma once

#include <filesystem>

#include "attnpos/core/random.hpp"
#include "support/vocabulary.hpp"
#include "synthetic/examples.hpp"

// The Counting task's data (Golovneva et al. 2024): generated, or in the authors' files.
namespace attnpos::examples {

/// The answers 0 to 10 and the keywords.
Words program_words();

struct ProgramShape {
  Index variables = 1;
  Index statements = 128;   // at most
  double pass_weight = 50;  // against 1 for a reset and 7 for an increment
};

/// It ends with its question.
Example generate_program(const ProgramShape& shape, Random& random, Vocabulary& vocabulary);

bool sets_several_variables(const Example& program, const Vocabulary& vocabulary);

/// One JSON object per line, with `context` (a string or a list of strings), `question` and `answer`.
Examples read_programs(const std::filesystem::path& path, Vocabulary& vocabulary);
void write_programs(const std::filesystem::path& path, const Examples& programs,
                    const Vocabulary& vocabulary);

}  // namespace attnpos::examples
