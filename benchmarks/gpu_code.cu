// The two main tile kernels of one encoding, for gpu_code.py, which defines TYPE, SIZE, FORM and perhaps
// RULE.
#include "attnpos/kernel/cuda/tiles/backward.hpp"
#include "attnpos/kernel/cuda/tiles/forward.hpp"
#include "attnpos/precompiled/rules.hpp"

using namespace attnpos;
using namespace attnpos::detail::gpu;
using kernel::InputKind;

template <template <class, int, unsigned, class...> class Kernel>
#ifdef RULE
using Of = Kernel<TYPE, SIZE, FORM, detail::rules::BoundRule<RULE>>;
#else
using Of = Kernel<TYPE, SIZE, FORM>;
#endif

// Each kernel's name carries its threads and its bytes of shared memory.
#define ATTNPOS_KERNEL(name, Kernel)                                                    \
  template <int Threads, int SharedBytes>                                               \
  __global__ __launch_bounds__(Threads, Of<Kernel>::resident_blocks) void name(         \
      const __grid_constant__ TileCall call) {                                          \
    extern __shared__ __align__(128) char shared_memory[];                              \
    Of<Kernel>(call, blockIdx.x, shared_memory).run();                                  \
  }                                                                                     \
  template __global__ void name<Of<Kernel>::threads, Of<Kernel>::shape.shared_bytes()>( \
      const __grid_constant__ TileCall)
ATTNPOS_KERNEL(forward, ForwardTiles);
ATTNPOS_KERNEL(backward, BackwardTiles);
