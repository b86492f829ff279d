// The kernels for the instruction set that this file's flags give, behind one function.
#include "attnpos/backend/cpu/kernel_set.hpp"
#include "attnpos/backend/cpu/kernels.hpp"

#if !defined(_OPENMP)
#pragma message( \
    "attnpos::kernels will use one thread, since CMake found no OpenMP. Clang needs libomp for it.")
#endif

namespace attnpos::detail::cpu {

using S = ATTNPOS_SCALAR;

template <std::size_t... Kinds>
static std::array<TermKernel, kinds_with_kernels> term_kernels(std::index_sequence<Kinds...>) {
  return {reinterpret_cast<TermKernel>(&start_strips<S, static_cast<TermKind>(Kinds)>)...};
}

extern "C" void ATTNPOS_ENTRY(KernelTable<S>* table) {
  *table = {ATTNPOS_NAME_OF(ATTNPOS_ISA),
            ATTNPOS_VECTOR_BYTES,
            thread_count,
            share_range,
            side_by_side,
            zero<S>,
            copy<S>,
            transpose<S>,
            add<S>,
            products<S>,
            sum_rows<S>,
            sum_squares<S>,
            scatter_rows<S>,
            activate<S>,
            activate_backward<S>,
            layer_norm<S>,
            layer_norm_backward<S>,
            cross_entropy<S>,
            adam<S>,
            worth_saving<S>,
            attend<S>,
            term_kernels(std::make_index_sequence<kinds_with_kernels>{})};
}

}  // namespace attnpos::detail::cpu
