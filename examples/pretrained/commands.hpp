#pragma once

#include <string>

namespace attnpos::examples {

struct CommandLine {
  std::string name;  // after examples/run
  std::string default_model;
  std::string footer = {};  // of --help
};

/// generate, perplexity or tokenize. Returns the exit code.
int run_model_command(const CommandLine& line, int argc, const char* const* argv);

}  // namespace attnpos::examples
