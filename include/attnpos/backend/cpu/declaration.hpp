#pragma once

#include <atomic>
#include <cstring>
#include <functional>
#include <new>
#include <span>
#include <string_view>
#include <type_traits>

#include "attnpos/backend/arguments.hpp"
#include "attnpos/backend/cpu/count_tiles.hpp"
#include "attnpos/backend/cpu/huge_pages.hpp"
#include "attnpos/core/workspace.hpp"
#include "attnpos/kernel/cpu/instruction_set.hpp"
#include "attnpos/kernel/problem.hpp"

namespace attnpos {
namespace detail {
inline std::atomic<int> thread_limit{0};
}  // namespace detail

/// Limits the threads of each CPU operation in this process; 0 leaves the number to OpenMP.
/// The host's own OpenMP settings are not touched.
inline void set_threads(int count) {
  require(count >= 0, "set_threads: the count must not be negative, got ", count);
  detail::thread_limit = count;
}

inline namespace ATTNPOS_CPU_NAMESPACE {

/// The CPU backend. Its members are the seam that every backend fills; they are not for users.
template <class S>
struct Cpu {
  static_assert(std::is_same_v<S, float> || std::is_same_v<S, double>,
                "attnpos: Cpu<Scalar> takes float or double");

  using Scalar = S;
  using View = detail::BasicView<S, Cpu>;
  using ConstView = detail::BasicView<const S, Cpu>;
  using IndexView = detail::BasicView<const Index, Cpu>;
  using Workspace = detail::Workspace<Cpu>;
  static constexpr bool host_memory = true;

  static void* allocate(std::size_t bytes) {
    void* const address = ::operator new(bytes, alignment);
    detail::cpu::ask_for_huge_pages(address, bytes);
    return address;
  }
  static void release(void* address) noexcept { ::operator delete(address, alignment); }
  static void upload(void* to, const void* host, std::size_t bytes) { std::memcpy(to, host, bytes); }
  static void download(void* host, const void* from, std::size_t bytes) { std::memcpy(host, from, bytes); }

  static int threads();
  static std::string_view instruction_set();

  /// Calls `element(r, c)` for every place, in any order. For work that needs no kernel of its own.
  template <class Element>
  static void for_each(Index rows, Index cols, const Element& element);

  /// Calls `job(n)` for n in 0..count, in any order. For work whose operations are too small to share.
  static void side_by_side(Index count, Index cycles_each, const std::function<void(Index)>& job);

  static void zero(View out);
  static void copy(View out, ConstView x);
  /// out(r, c) = x(c, r)
  static void transpose(View out, ConstView x);
  static void add(View out, ConstView a, ConstView b);
  /// In any order, so none may read or write the output of another.
  static void products(const Workspace& workspace, std::span<const detail::Product<Cpu>> products);

  /// total += the sum of x's rows
  static void sum_rows(const Workspace& workspace, View total, ConstView x);
  static double sum_squares(const Workspace& workspace, ConstView x);
  /// table[rows[r]] += x[r]
  static void scatter_rows(const Workspace& workspace, View table, IndexView rows, ConstView x);

  static void activate(Activation kind, View y, ConstView x);
  static void activate_backward(Activation kind, View dx, ConstView x, ConstView dy);
  static void layer_norm(const Workspace& workspace, const detail::LayerNormArguments<Cpu>& arguments,
                         View y);
  /// Adds to `dgain` and `dbias`. `dx` may be `dy`.
  static void layer_norm_backward(const Workspace& workspace,
                                  const detail::LayerNormArguments<Cpu>& arguments, ConstView dy, View dx,
                                  View dgain, View dbias);
  /// One loss per row and, if `slopes` is present, its gradient.
  static void cross_entropy(const Workspace& workspace, View losses, View slopes, ConstView logits,
                            IndexView targets);
  static void adam(const detail::AdamStep<S>& step, View weights, ConstView gradient, View mean, View square);

  /// What the attention kernel runs with, apart from its scratch; and what a forward pass then planned.
  static kernel::Context kernel_context() { return {.threads = threads(), .tiles = CountTiles::current()}; }
  static void note_plan(const kernel::Sizes&) {}

 private:
  static constexpr std::align_val_t alignment{64};
};

}  // namespace ATTNPOS_CPU_NAMESPACE
}  // namespace attnpos
