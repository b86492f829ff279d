// Checks a new encoding, then trains it on Counting beside CoPE.
#include <attnpos/train/check_encoding.hpp>
#include <iostream>

#include "counting/experiment.hpp"
#include "custom_encoding/ripple.hpp"
#include "runner/study.hpp"

int main(int argc, char** argv) {
  using namespace attnpos::examples;
  return report_errors([&] {
    const attnpos::EncodingCheck check = attnpos::check_encoding(Ripple{});
    std::cerr << "ripple: " << check << '\n';
    if (!check) return 1;

    Catalogue catalogue = Catalogue::for_sequences();
    catalogue.add({"ripple", [](const Variant&, const EncodingSizes&) { return Ripple{}; }});
    return run_counting("custom_encoding", catalogue, {"ripple", "cope"}, argc, argv);
  });
}
