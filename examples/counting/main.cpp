#include "counting/experiment.hpp"
#include "support/errors.hpp"

int main(int argc, char** argv) {
  using namespace attnpos::examples;
  return report_errors([&] {
    return run_counting("counting", Catalogue::for_sequences(), {"learned", "relative", "cope"}, argc, argv);
  });
}
