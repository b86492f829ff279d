#pragma once

#include <functional>

#include "attnpos/train/ranks.hpp"

namespace attnpos::examples {

/// The processes of this job: under mpirun all of them, else this one.
const Ranks& ranks();

/// Runs `program` with MPI started, if mpirun started this process.
int with_ranks(const std::function<int()>& program);

}  // namespace attnpos::examples
