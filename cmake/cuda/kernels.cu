// The Cuda backend for the project's own programs. nvcc builds it for the device; the host compiler builds it
// for thrust's OpenMP system.
#define ATTNPOS_PRECOMPILED_TILES
#include "attnpos/backend/cuda/kernels.hpp"
#include "attnpos/precompiled_rules.hpp"

namespace attnpos {

using B = Cuda<ATTNPOS_SCALAR>;
template struct Cuda<ATTNPOS_SCALAR>;
ATTNPOS_ELEMENTS(template, B, );
ATTNPOS_RULES(template, B, );
template detail::TermKernel B::term_kernel<detail::TermKind::pair_table>();
template detail::TermKernel B::term_kernel<detail::TermKind::query_table>();
template detail::TermKernel B::term_kernel<detail::TermKind::counted_table>();
template detail::TermKernel B::term_kernel<detail::TermKind::counted_slope>();
template detail::TermKernel B::term_kernel<detail::TermKind::span_sum>();
template detail::TermKernel B::term_kernel<detail::TermKind::key_table>();
template detail::TermKernel B::term_kernel<detail::TermKind::walk>();
template detail::TermKernel B::term_kernel<detail::TermKind::leftover>();
template detail::TermKernel B::term_kernel<detail::TermKind::rule>();

}  // namespace attnpos
