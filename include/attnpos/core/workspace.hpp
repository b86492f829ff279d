#pragma once

#include <algorithm>
#include <bit>
#include <memory>
#include <mutex>
#include <vector>

#include "attnpos/core/error.hpp"
#include "attnpos/core/view.hpp"

namespace attnpos::detail {

/// A shared matrix in a backend's memory. It is compact, unless it is borrowed from the caller of a layer.
template <class T, class Backend>
struct Buffer {
  std::shared_ptr<T> memory;
  Index rows = 0;
  Index cols = 0;
  Index stride = cols;

  explicit operator bool() const { return memory != nullptr; }
  Index size() const { return rows * cols; }
  T* data() const { return memory.get(); }
  BasicView<T, Backend> view() const { return {memory.get(), rows, cols, stride}; }
};

template <class Backend>
using Values = Buffer<typename Backend::Scalar, Backend>;

/// Keeps released blocks for reuse, so that a steady training step asks the system for no memory.
template <class Backend>
class Pool {
 public:
  struct Block {
    void* address;
    std::size_t bytes;
    Index round = 0;  // in which it was given back
  };

  Pool() = default;
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() {
    for (const Block& block : free_) Backend::release(block.address);
  }

  Block take(std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    const auto fit = first_at_least(bytes);
    if (fit != free_.end() && fit->bytes / most_waste <= bytes) {
      const Block block = *fit;
      free_.erase(fit);
      return block;
    }
    // A block that the data has outgrown makes way; otherwise every batch length would leave its own set.
    if (fit != free_.begin() && (fit - 1)->bytes * most_waste >= bytes) {
      Backend::release((fit - 1)->address);
      free_.erase(fit - 1);
      --blocks_;
    }
    free_.reserve(++blocks_);  // give_back runs in destructors and must not allocate
    const auto step = static_cast<Index>(larger<std::size_t>(std::bit_floor(bytes) / 8, 1));
    const auto rounded = static_cast<std::size_t>(round_up(static_cast<Index>(bytes), step));
    return {Backend::allocate(rounded), rounded};
  }

  /// Of equal blocks the latest comes first: it is likeliest to be in cache.
  void give_back(Block block) noexcept {
    const std::lock_guard lock(mutex_);
    block.round = round_;
    free_.insert(first_at_least(block.bytes), block);
  }

  /// Ends a step or a call. Blocks that many of those have not needed go back to the system, and so do the
  /// largest beyond `most_idle` bytes.
  void settle(std::size_t most_idle) noexcept {
    constexpr Index patience = 64;
    const std::lock_guard lock(mutex_);
    ++round_;
    std::size_t idle = 0;
    blocks_ -= std::erase_if(free_, [&](const Block& block) {
      const bool stays = round_ - block.round <= patience && (idle += block.bytes) <= most_idle;
      if (!stays) Backend::release(block.address);
      return !stays;
    });
  }

 private:
  static constexpr std::size_t most_waste = 4;  // a block serves requests down to a quarter of its size

  auto first_at_least(std::size_t bytes) {
    return std::partition_point(free_.begin(), free_.end(), [&](const Block& b) { return b.bytes < bytes; });
  }

  std::mutex mutex_;
  std::vector<Block> free_;  // ascending in size
  std::size_t blocks_ = 0;
  Index round_ = 0;
};

/// Where buffers come from: a pool, or by default the backend itself. Buffers may outlive it.
template <class Backend>
class Workspace {
 public:
  static Workspace pooled() {
    Workspace workspace;
    workspace.pool_ = std::make_shared<Pool<Backend>>();
    return workspace;
  }

  /// A pool for a model to hold. On the host all models share one, which goes with the last of them.
  static Workspace lasting() {
    if constexpr (!Backend::host_memory) return pooled();
    static std::mutex mutex;
    static std::weak_ptr<Pool<Backend>> common;
    const std::lock_guard lock(mutex);
    Workspace workspace;
    workspace.pool_ = common.lock();
    if (!workspace.pool_) workspace = pooled();
    common = workspace.pool_;
    return workspace;
  }

  void settle(std::size_t most_idle = ~std::size_t{0}) const noexcept {
    if (pool_) pool_->settle(most_idle);
  }

  /// The contents are undefined.
  template <class T = typename Backend::Scalar>
  [[gnu::noinline]] Buffer<T, Backend> allocate(Index rows, Index cols) const {
    require(rows >= 0 && cols >= 0 && (cols == 0 || rows <= (Index{1} << 48) / cols),
            "cannot make a tensor of ", rows, " x ", cols);
    const std::size_t bytes = larger<std::size_t>(static_cast<std::size_t>(rows * cols) * sizeof(T), 64);
    if (!pool_)
      return {{static_cast<T*>(Backend::allocate(bytes)), [](T* p) { Backend::release(p); }}, rows, cols};
    const auto block = pool_->take(bytes);
    return {
        {static_cast<T*>(block.address), [pool = pool_, block](T*) { pool->give_back(block); }}, rows, cols};
  }

  Values<Backend> zeros(Index rows, Index cols) const {
    auto buffer = allocate(rows, cols);
    Backend::zero(buffer.view());
    return buffer;
  }

  template <class T>
  Buffer<T, Backend> upload(const T* host, Index rows, Index cols) const {
    auto buffer = allocate<T>(rows, cols);
    if (buffer.size() > 0)
      Backend::upload(buffer.data(), host, static_cast<std::size_t>(buffer.size()) * sizeof(T));
    return buffer;
  }

  template <class T>
  Buffer<T, Backend> upload(const std::vector<T>& host) const {
    return upload(host.data(), 1, std::ssize(host));
  }

 private:
  std::shared_ptr<Pool<Backend>> pool_;
};

}  // namespace attnpos::detail
