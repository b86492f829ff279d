#pragma once

#include <string_view>

#ifdef ATTNPOS_EXAMPLES_ON_CUDA
#include "attnpos/backend/cuda.hpp"
#ifdef __CUDACC__  // a header of --with, whose rules no library holds
#include "attnpos/backend/cuda/kernels.hpp"
#endif
#else
#include "attnpos/backend/cpu.hpp"
#endif

// Each experiment is built once per backend; examples/run starts the one that --backend names.
namespace attnpos::examples {

#ifdef ATTNPOS_EXAMPLES_ON_CUDA
using Backend = Cuda<float>;
inline constexpr std::string_view backend_name = "cuda";
#else
using Backend = Cpu<float>;
inline constexpr std::string_view backend_name = "cpu";
#endif

}  // namespace attnpos::examples
