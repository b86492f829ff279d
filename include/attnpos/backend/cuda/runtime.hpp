#pragma once

#include <cuda_runtime.h>

#include <map>
#include <memory>
#include <mutex>
#include <thread>

#include "attnpos/backend/cuda/options.hpp"
#include "attnpos/kernel/cuda/device.hpp"

namespace attnpos::detail::gpu {

/// Keeps the library's work in order across streams. The default stream waits for a stream that a thread has
/// left only once it has work itself; otherwise it would chain every thread's stream to every other's.
class StreamOrder {
 public:
  static StreamOrder& of_device() {
    static std::mutex mutex;
    static auto* const all = new std::map<int, StreamOrder>;  // at exit the CUDA runtime may be gone first
    const int device = current_device();
    const std::lock_guard lock(mutex);
    return (*all)[device];
  }

  void before_work_on_default() {
    const std::lock_guard lock(mutex_);
    ++default_uses_;
    for (const auto& [thread, left] : left_) wait(nullptr, left);
    left_.clear();
  }

  void change(cudaStream_t from, cudaStream_t to) {
    const std::lock_guard lock(mutex_);
    const std::thread::id thread = std::this_thread::get_id();
    if (from == to) return;
    if (to == nullptr) {
      left_[thread] = mark(from);
    } else if (from != nullptr) {
      wait(to, mark(from));
    } else {
      if (marked_uses_ != default_uses_) default_mark_ = mark(nullptr);
      marked_uses_ = default_uses_;
      wait(to, default_mark_);
      if (const auto own = left_.find(thread); own != left_.end()) wait(to, own->second);
    }
  }

 private:
  using Event = std::shared_ptr<CUevent_st>;

  static Event mark(cudaStream_t stream) {
    cudaEvent_t made = nullptr;
    check(cudaEventCreateWithFlags(&made, cudaEventDisableTiming), "making an event");
    Event event(made, cudaEventDestroy);
    check(cudaEventRecord(made, stream), "changing the stream");
    return event;
  }
  static void wait(cudaStream_t stream, const Event& event) {
    if (event) check(cudaStreamWaitEvent(stream, event.get()), "changing the stream");
  }

  std::mutex mutex_;
  std::map<std::thread::id, Event> left_;  // the end of each thread's work on the stream that it left last
  Event default_mark_;                     // the end of the default stream's first `marked_uses_` uses
  Index marked_uses_ = 0, default_uses_ = 0;
};

/// Later work of this thread on `next` waits for its work so far. The host does not wait.
inline void hand_over_to(void* next) {
  StreamOrder::of_device().change(static_cast<cudaStream_t>(cuda_stream), static_cast<cudaStream_t>(next));
}

/// For work that is about to be queued.
inline cudaStream_t stream() {
  if (cuda_stream == nullptr) StreamOrder::of_device().before_work_on_default();
  return static_cast<cudaStream_t>(cuda_stream);
}

}  // namespace attnpos::detail::gpu
