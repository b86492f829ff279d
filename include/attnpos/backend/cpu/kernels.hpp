#pragma once

#include "attnpos/backend/cpu/declaration.hpp"
#include "attnpos/kernel.hpp"

// Cpu's members call the kernels of attnpos::kernels, or else those that this file's own flags give.
#ifdef ATTNPOS_KERNELS
#include "attnpos/backend/cpu/kernel_table.hpp"
#define ATTNPOS_KERNEL(name) detail::cpu::chosen_kernels<S>().name
#else
#include "attnpos/backend/cpu/kernel_set.hpp"
#define ATTNPOS_KERNEL(name) detail::cpu::name
#endif

namespace attnpos::inline ATTNPOS_CPU_NAMESPACE {

template <class S>
std::string_view Cpu<S>::instruction_set() {
#ifdef ATTNPOS_KERNELS
  return ATTNPOS_KERNEL(name);
#else
  return ATTNPOS_NAME_OF(ATTNPOS_ISA);
#endif
}

template <class S>
template <class Element>
void Cpu<S>::for_each(Index rows, Index cols, const Element& element) {
  ATTNPOS_KERNEL(share_range)
  (rows, 2 * cols, [&](detail::Range mine) {
    detail::cpu::on_widest_vectors(detail::Engine<Cpu>::vector_bytes(), [&](auto) {
      const Element local = element;  // so that the compiler sees that no store changes it
      for (Index r = mine.begin, end = mine.end, count = cols; r < end; ++r) {
        for (Index c = 0; c < count; ++c) local(r, c);
      }
    });
  });
}

template <class S>
int Cpu<S>::threads() {
  return ATTNPOS_KERNEL(thread_count)();
}

template <class S>
void Cpu<S>::side_by_side(Index count, Index cycles_each, const std::function<void(Index)>& job) {
  ATTNPOS_KERNEL(side_by_side)(count, cycles_each, job);
}

template <class S>
void Cpu<S>::zero(View out) {
  ATTNPOS_KERNEL(zero)(out);
}

template <class S>
void Cpu<S>::copy(View out, ConstView x) {
  ATTNPOS_KERNEL(copy)(out, x);
}

template <class S>
void Cpu<S>::transpose(View out, ConstView x) {
  ATTNPOS_KERNEL(transpose)(out, x);
}

template <class S>
void Cpu<S>::add(View out, ConstView a, ConstView b) {
  ATTNPOS_KERNEL(add)(out, a, b);
}

template <class S>
void Cpu<S>::products(const Workspace& workspace, std::span<const detail::Product<Cpu>> products) {
  ATTNPOS_KERNEL(products)(workspace, products);
}

template <class S>
void Cpu<S>::sum_rows(const Workspace& workspace, View total, ConstView x) {
  ATTNPOS_KERNEL(sum_rows)(workspace, total, x);
}

template <class S>
double Cpu<S>::sum_squares(const Workspace&, ConstView x) {
  return ATTNPOS_KERNEL(sum_squares)(x);
}

template <class S>
void Cpu<S>::scatter_rows(const Workspace&, View table, IndexView rows, ConstView x) {
  ATTNPOS_KERNEL(scatter_rows)(table, rows, x);
}

template <class S>
void Cpu<S>::activate(Activation kind, View y, ConstView x) {
  ATTNPOS_KERNEL(activate)(kind, y, x);
}

template <class S>
void Cpu<S>::activate_backward(Activation kind, View dx, ConstView x, ConstView dy) {
  ATTNPOS_KERNEL(activate_backward)(kind, dx, x, dy);
}

template <class S>
void Cpu<S>::layer_norm(const Workspace&, const detail::LayerNormArguments<Cpu>& arguments, View y) {
  ATTNPOS_KERNEL(layer_norm)(arguments, y);
}

template <class S>
void Cpu<S>::layer_norm_backward(const Workspace& workspace, const detail::LayerNormArguments<Cpu>& arguments,
                                 ConstView dy, View dx, View dgain, View dbias) {
  ATTNPOS_KERNEL(layer_norm_backward)(workspace, arguments, dy, dx, dgain, dbias);
}

template <class S>
void Cpu<S>::cross_entropy(const Workspace&, View losses, View slopes, ConstView logits, IndexView targets) {
  ATTNPOS_KERNEL(cross_entropy)(losses, slopes, logits, targets);
}

template <class S>
void Cpu<S>::adam(const detail::AdamStep<S>& step, View weights, ConstView gradient, View mean, View square) {
  ATTNPOS_KERNEL(adam)(step, weights, gradient, mean, square);
}

/// The most threads that a CPU operation uses: 1 without OpenMP.
inline int thread_count() { return Cpu<float>::threads(); }

struct CpuInfo {
  std::string_view instruction_set;  // such as "sse2", "avx2", "avx512" or "neon"
  int threads;
};

/// What the CPU's kernels run with.
inline CpuInfo cpu_info() { return {Cpu<float>::instruction_set(), thread_count()}; }

}  // namespace attnpos::inline ATTNPOS_CPU_NAMESPACE

#undef ATTNPOS_KERNEL
