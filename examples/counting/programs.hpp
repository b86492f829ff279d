#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "attnpos/core/random.hpp"

// The Counting task's data (Golovneva et al. 2024): generated, or read from the authors' files.
namespace attnpos::examples {

/// Numbers words as they come, after the answers 0 to 10 and the task's keywords.
class Vocabulary {
 public:
  Vocabulary();
  Index id(const std::string& word);
  const std::vector<std::string>& words() const { return words_; }

 private:
  std::map<std::string, Index> ids_;
  std::vector<std::string> words_;
};

struct Programs {
  std::vector<Indices> tokens;  // each ends with its question
  Indices answers;
};

struct ProgramShape {
  Index variables = 1;
  Index statements = 128;   // at most
  double pass_weight = 50;  // against 1 for a reset and 7 for an increment
};

Programs generate_programs(const ProgramShape& shape, Index count, Random random, Vocabulary& vocabulary);

/// One JSON object per line, with `context` (a string or a list of strings), `question` and `answer`.
Programs read_programs(const std::filesystem::path& path, Vocabulary& vocabulary);

}  // namespace attnpos::examples
