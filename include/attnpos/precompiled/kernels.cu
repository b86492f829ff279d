// The Cuda backend for the project's own programs, apart from the tile kernels.
#define ATTNPOS_PRECOMPILED_TILES
#include "attnpos/backend/cuda/kernels.hpp"
#include "attnpos/precompiled/rules.hpp"

namespace attnpos {

using B = Cuda<ATTNPOS_SCALAR>;
template struct Cuda<ATTNPOS_SCALAR>;
ATTNPOS_ELEMENTS(template, B, );
ATTNPOS_RULES(template, B, ATTNPOS_SWEEP);
template detail::CheckedProblem<B> detail::Engine<B>::check(const kernel::ProblemOn<B>&);
template kernel::Sizes detail::Engine<B>::measure(const CheckedProblem<B>&, kernel::Pass,
                                                  const kernel::Context&);
template void detail::Engine<B>::run(const CheckedProblem<B>&, const Arguments&);

}  // namespace attnpos
