#pragma once

#include "attnpos/backend/cuda/declaration.hpp"

// With ATTNPOS_PRECOMPILED, one source file includes the kernels and instantiates them for all the
// others, which then need no nvcc.
#ifndef ATTNPOS_PRECOMPILED
#include "attnpos/backend/cuda/kernels.hpp"
#endif
