// The Cuda backend for the project's own programs, apart from the tile kernels.
#define ATTNPOS_PRECOMPILED_TILES
#include "attnpos/backend/cuda/kernels.hpp"
#include "attnpos/precompiled/rules.hpp"

namespace attnpos {

using B = Cuda<ATTNPOS_SCALAR>;
template struct Cuda<ATTNPOS_SCALAR>;
ATTNPOS_ELEMENTS(template, B, );
ATTNPOS_RULES(template, B, ATTNPOS_SWEEP);
template kernel::Sizes detail::Engine<B>::run(const kernel::ProblemOn<B>&, const Arguments&);

}  // namespace attnpos
