#pragma once

#include <functional>
#include <map>
#include <span>
#include <type_traits>

#include "attnpos/backend/arguments.hpp"
#include "attnpos/backend/cuda/options.hpp"
#include "attnpos/core/workspace.hpp"
#include "attnpos/kernel/cuda/engine.hpp"

namespace attnpos {

/// The thrust/CUDA backend, on the current device. Apart from `available` and `OnStream`, its members are not
/// for users; Cpu documents those that it has too.
template <class S>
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

  /// While it lives, this thread's work goes to `stream`, a cudaStream_t, and not to the default stream. The
  /// library's work on either side of it stays in order, and the host waits for nothing.
  class OnStream {
   public:
    explicit OnStream(void* stream) : outer_(detail::cuda_stream) {
      hand_over_to(stream);
      detail::cuda_stream = stream;
    }
    OnStream(const OnStream&) = delete;
    OnStream& operator=(const OnStream&) = delete;
    ~OnStream() {
      try {
        hand_over_to(outer_);
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next call reports it
      }
      detail::cuda_stream = outer_;
    }

   private:
    void* outer_;
  };

  static void hand_over_to(void* stream);
  /// A buffer is reused before the device is done with it, so threads with streams of their own share no
  /// pool.
  static Workspace pool_for(const Workspace& of_model) {
    if (detail::cuda_stream == nullptr) return of_model;
    thread_local std::map<int, Workspace> own;  // by device
    const int number = device();
    if (!own.contains(number)) own[number] = Workspace::pooled();
    return own[number];
  }
  static int device();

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
  /// With one wait. The gradients are compact, and the loss may be absent.
  static detail::StepNumbers measure_step(const Workspace& workspace, std::span<const ConstView> gradients,
                                          ConstView loss);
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
  static void adam(const Workspace& workspace, std::span<const detail::AdamJob<Cuda>> jobs);

  static kernel::Context kernel_context();
  static void note_plan(const kernel::Sizes& sizes) {
    detail::cuda_path = {sizes.why_not_tiles == nullptr,
                         sizes.why_not_tiles != nullptr ? sizes.why_not_tiles : ""};
  }
};

}  // namespace attnpos
