#include "common/errors.hpp"

#include <fmt/format.h>

#include <new>

namespace attnpos::examples {

int report_errors(const std::function<int()>& program) {
  try {
    return program();
  } catch (const std::bad_alloc&) {
    fmt::print(stderr, "error: out of memory; try a smaller --batch or model\n");
  } catch (const std::exception& error) {
    fmt::print(stderr, "error: {}\n", error.what());
  }
  return 1;
}

}  // namespace attnpos::examples
