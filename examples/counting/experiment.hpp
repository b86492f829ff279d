#pragma once

#include <string>

#include "common/catalogue.hpp"

namespace attnpos::examples {

/// The whole Counting experiment, as `examples/run name`. Returns the exit code.
int run_counting(const std::string& name, const Catalogue& catalogue, const Words& default_encodings,
                 int argc, const char* const* argv);

}  // namespace attnpos::examples
