// The kernels for the instruction set that this file's flags give, behind one function.
#include "attnpos/backend/cpu/kernel_set.hpp"
#include "attnpos/backend/cpu/kernels.hpp"
#include "attnpos/kernel/cpu/attend.hpp"

#if !defined(_OPENMP)
#pragma message( \
    "attnpos::kernels will use one thread, since CMake found no OpenMP. Clang needs libomp for it.")
#endif

namespace attnpos::detail::cpu {

using S = ATTNPOS_SCALAR;

extern "C" void ATTNPOS_ENTRY(KernelTable<S>* table) {
  *table = {ATTNPOS_NAME_OF(ATTNPOS_ISA),
            {ATTNPOS_VECTOR_BYTES,
             check_problem<Cpu<S>>,
             measure<S>,
             attend<S>,
             {code_of<S, TermKind::pair_table>(), code_of<S, TermKind::query_table>(),
              code_of<S, TermKind::key_table>(), code_of<S, TermKind::rule>(), code_of<S, TermKind::walk>()}},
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
            adam<S>};
}

}  // namespace attnpos::detail::cpu
