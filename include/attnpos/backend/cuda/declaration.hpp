#pragma once

#include <atomic>
#include <functional>
#include <span>
#include <type_traits>

#include "attnpos/backend/attention_problem.hpp"
#include "attnpos/core/workspace.hpp"

namespace attnpos {

struct CudaOptions {
  bool tf32 = false;                         // faster float products, with 10 bits of mantissa
  Index score_block_bytes = Index{1} << 26;  // attention holds two to seven such blocks at a time
};

namespace detail {
inline std::atomic<bool> cuda_tf32{CudaOptions{}.tf32};
inline std::atomic<Index> cuda_score_block_bytes{CudaOptions{}.score_block_bytes};
}  // namespace detail

/// Applies to the whole process.
inline void configure_cuda(const CudaOptions& options) {
  require(options.score_block_bytes > 0, "configure_cuda: score_block_bytes must be positive, got ",
          options.score_block_bytes);
  detail::cuda_tf32 = options.tf32;
  detail::cuda_score_block_bytes = options.score_block_bytes;
}

/// The thrust/CUDA backend, on the current device and the default stream. Apart from `available`, its
/// members are those of Cpu, which documents them, and are not for users.
template <class S = float>
struct Cuda {
  static_assert(std::is_same_v<S, float> || std::is_same_v<S, double>,
                "attnpos: Cuda<Scalar> takes float or double");

  using Scalar = S;
  using View = detail::BasicView<S, Cuda>;
  using ConstView = detail::BasicView<const S, Cuda>;
  using IndexView = detail::BasicView<const Index, Cuda>;
  using Workspace = detail::Workspace<Cuda>;
  static constexpr bool host_memory = false;

  /// Whether there is a device and a driver for it.
  static bool available();

  static void* allocate(std::size_t bytes);
  static void release(void* address) noexcept;
  static void upload(void* to, const void* host, std::size_t bytes);
  static void download(void* host, const void* from, std::size_t bytes);

  template <class Element>
  static void for_each(Index rows, Index cols, const Element& element);

  static void side_by_side(Index count, Index, const std::function<void(Index)>& job) {
    for (Index n = 0; n < count; ++n) job(n);
  }

  static void zero(View out);
  static void copy(View out, ConstView x);
  static void add(View out, ConstView a, ConstView b);
  static void products(const Workspace& workspace, std::span<const detail::Product<Cuda>> products);

  static void sum_rows(const Workspace& workspace, View total, ConstView x);
  static double sum_squares(const Workspace& workspace, ConstView x);
  static void scatter_rows(const Workspace& workspace, View table, IndexView rows, ConstView x);

  static void activate(Activation kind, View y, ConstView x);
  static void activate_backward(Activation kind, View dx, ConstView x, ConstView dy);
  static void layer_norm(const Workspace& workspace, const detail::LayerNormArguments<Cuda>& arguments,
                         View y);
  static void layer_norm_backward(const Workspace& workspace,
                                  const detail::LayerNormArguments<Cuda>& arguments, ConstView dy, View dx,
                                  View dgain, View dbias);
  static void cross_entropy(const Workspace& workspace, View losses, View slopes, ConstView logits,
                            IndexView targets);
  static void adam(const detail::AdamStep<S>& step, View weights, ConstView gradient, View mean, View square);

  template <class Bound>
  static void sweep(const void* rule, detail::Sweep direction, const detail::RuleCalls<S>& calls);

  template <detail::TermKind Kind>
  static detail::TermKernel term_kernel();
  static Index worth_saving(const detail::AttentionProblem<Cuda>&) { return 0; }
  static void attend(const Workspace& workspace, const detail::AttentionProblem<Cuda>& problem, View output);
  static void attend_backward(const Workspace& workspace, const detail::AttentionProblem<Cuda>& problem,
                              ConstView output_gradient);
};

}  // namespace attnpos
