#include "support/errors.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <cstdio>
#include <new>

#include "support/files.hpp"
#include "support/ranks.hpp"

namespace attnpos::examples {

int report_errors(const std::function<int()>& program) {
  const auto who = [] { return ranks().count > 1 ? fmt::format("rank {}: ", ranks().rank) : ""; };
  // A closed stream's number would go to the next file opened, and its text into that file.
  for (int stream = 0; stream <= 2; ++stream) {
    if (::fcntl(stream, F_GETFD) < 0) ::open("/dev/null", O_RDONLY);
  }
  try {
    const int status = with_ranks(program);
    require(std::fflush(stdout) == 0 && std::ferror(stdout) == 0, "cannot write to standard output");
    return status;
  } catch (const std::bad_alloc&) {
    say("error: {}out of memory; try a smaller --batch or model", who());
  } catch (const std::exception& error) {
    say("error: {}{}", who(), error.what());
  }
  return 1;
}

}  // namespace attnpos::examples
