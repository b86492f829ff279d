#include "pretrained/commands.hpp"
#include "pretrained/experiments.hpp"
#include "pretrained/model.hpp"

int main(int argc, char** argv) {
  using namespace attnpos::examples;
  return report_errors([&] {
    const std::string_view first = argc > 1 ? argv[1] : "";
    if (first == "stretch") return run_stretch(argc - 1, argv + 1);
    if (first == "retrofit") return run_retrofit(argc - 1, argv + 1);
    return run_model_command(
        {"pretrained", default_llama,
         "Experiments:\n"
         "  stretch                     Other encodings, untrained, beyond the model's context\n"
         "  retrofit                    Adds an encoding, and trains only that"},
        argc, argv);
  });
}
