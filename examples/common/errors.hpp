#pragma once

#include <functional>

namespace attnpos::examples {

/// Runs `program`, and turns an error into a message and an exit code.
int report_errors(const std::function<int()>& program);

}  // namespace attnpos::examples
