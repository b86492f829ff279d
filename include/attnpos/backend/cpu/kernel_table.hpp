#pragma once

#include "attnpos/backend/cpu/declaration.hpp"
#include "attnpos/core/callback.hpp"
#include "attnpos/kernel/cpu/engine.hpp"

namespace attnpos::detail::cpu {

/// The kernels of one instruction set, as attnpos::kernels holds them.
template <class S>
struct KernelTable {
  using B = Cpu<S>;
  using Out = View<B>;
  using In = ConstView<B>;

  const char* name;
  AttentionKernels<S> attention;
  int (*thread_count)();
  void (*share_range)(Index, Index, Callback<Range>);
  decltype(&B::side_by_side) side_by_side;
  decltype(&B::zero) zero;
  decltype(&B::copy) copy;
  decltype(&B::transpose) transpose;
  decltype(&B::add) add;
  decltype(&B::products) products;
  decltype(&B::sum_rows) sum_rows;
  double (*sum_squares)(In);
  void (*scatter_rows)(Out, IndexView<B>, In);
  decltype(&B::activate) activate;
  decltype(&B::activate_backward) activate_backward;
  void (*layer_norm)(const LayerNormArguments<B>&, Out);
  decltype(&B::layer_norm_backward) layer_norm_backward;
  void (*cross_entropy)(Out, Out, In, IndexView<B>);
  decltype(&B::adam) adam;
};

/// The widest set that the processor has, unless ATTNPOS_INSTRUCTION_SET names another.
template <class S>
const KernelTable<S>& chosen_kernels();
template <>
const KernelTable<float>& chosen_kernels();
template <>
const KernelTable<double>& chosen_kernels();

}  // namespace attnpos::detail::cpu
