#pragma once

#include "attnpos/backend/cuda/declaration.hpp"

// The project's own programs instantiate the kernels in one source file, so the others need no nvcc.
#ifndef ATTNPOS_PRECOMPILED_CUDA
#include "attnpos/backend/cuda/kernels.hpp"
#endif
