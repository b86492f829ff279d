#pragma once

#include <functional>

namespace attnpos::examples {

/// For `main`: runs `program`, under mpirun as one of the ranks, and turns an error into a message and an
/// exit code.
int report_errors(const std::function<int()>& program);

}  // namespace attnpos::examples
