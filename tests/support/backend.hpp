#pragma once

#include "attnpos/backend/cpu.hpp"
#include "attnpos/backend/cuda/declaration.hpp"

// The suites that every backend must pass are compiled once for each.
namespace attnpos::testing {

#ifdef ATTNPOS_TEST_CUDA
template <class Scalar>
using Tested = Cuda<Scalar>;
#else
template <class Scalar>
using Tested = Cpu<Scalar>;
#endif

using Precise = Tested<double>;

}  // namespace attnpos::testing
