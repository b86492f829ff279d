// nvcc builds this for the device; the host compiler builds it for thrust's OpenMP system.
#include "attnpos/backend/cuda/kernels.hpp"
#include "instantiate.hpp"

namespace attnpos {
ATTNPOS_INSTANTIATE(Cuda<ATTNPOS_SCALAR>);
}
