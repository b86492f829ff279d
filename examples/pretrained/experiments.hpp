#pragma once

namespace attnpos::examples {

/// They return the exit code.
int run_stretch(int argc, const char* const* argv);
int run_retrofit(int argc, const char* const* argv);

}  // namespace attnpos::examples
