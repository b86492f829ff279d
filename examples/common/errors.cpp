#include "common/errors.hpp"

#include <fmt/format.h>

#include <new>

#include "common/ranks.hpp"

namespace attnpos::examples {

int report_errors(const std::function<int()>& program) {
  const auto who = [] { return ranks().count > 1 ? fmt::format("rank {}: ", ranks().rank) : ""; };
  try {
    return with_ranks(program);
  } catch (const std::bad_alloc&) {
    fmt::print(stderr, "error: {}out of memory; try a smaller --batch or model\n", who());
  } catch (const std::exception& error) {
    fmt::print(stderr, "error: {}{}\n", who(), error.what());
  }
  return 1;
}

}  // namespace attnpos::examples
