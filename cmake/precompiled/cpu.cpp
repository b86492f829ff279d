#include "attnpos/backend/cpu/kernels.hpp"
#include "instantiate.hpp"

namespace attnpos {
ATTNPOS_INSTANTIATE(Cpu<ATTNPOS_SCALAR>);
}
