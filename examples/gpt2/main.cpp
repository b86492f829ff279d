#include "pretrained/commands.hpp"
#include "support/errors.hpp"

int main(int argc, char** argv) {
  using namespace attnpos::examples;
  return report_errors([&] { return run_model_command({"gpt2", "openai-community/gpt2"}, argc, argv); });
}
