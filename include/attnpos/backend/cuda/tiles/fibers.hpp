#pragma once

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <functional>
#include <memory>
#include <numeric>
#include <string>
#include <vector>

#include "attnpos/backend/cuda/host_tally.hpp"
#include "attnpos/core/error.hpp"
#include "attnpos/core/random.hpp"

namespace attnpos::detail::gpu {

inline constexpr int block_threads = 128;
inline constexpr int warp_lanes = 32;

/// The threads of one block, each on a stack of its own. A warp runs as far as it can before another starts,
/// so what lacks a barrier between warps reads too early in one order or another.
class Fibers {
 public:
  /// What an operation of a warp does, given each lane's arguments.
  using Exchange = void (*)(void* const* lanes);

  static Fibers& of_this_thread() {
    thread_local Fibers fibers;
    return fibers;
  }

  int current() const { return current_; }

  /// Throws if some threads wait at an operation that others never reach.
  void run(const std::function<void()>& body) {
    body_ = &body;
    fault_.clear();
    arrange();
    for (int thread = 0; thread < block_threads; ++thread) start(thread);
    current_ = order_[place_ = 0];
    swapcontext(&caller_, &threads_[current_].context);
    require(fault_.empty(), "emulated kernel: ", fault_);
  }

  /// Returns once all lanes of the warp have come to `line`, or with no `exchange`, all threads of the block.
  void meet(int line, Exchange exchange, void* arguments) {
    arguments_[current_] = arguments;
    threads_[current_].waits = {State::waiting, line, exchange};
    go_on();
  }

  /// Ends the block.
  void fail(const std::string& fault) { fault_ = fault; }

 private:
  enum class State { ready, waiting, ended };
  struct Wait {
    State state = State::ready;
    int line = 0;
    Exchange exchange = nullptr;
    bool operator==(const Wait&) const = default;
  };
  struct Thread {
    static constexpr std::size_t stack_bytes = std::size_t{1} << 16;
    ucontext_t context;
    Wait waits;
    std::unique_ptr<char[]> stack{new char[stack_bytes]};
  };

  void start(int number) {
    Thread& thread = threads_[number];
    thread.waits = {};
    getcontext(&thread.context);
    thread.context.uc_stack.ss_sp = thread.stack.get();
    thread.context.uc_stack.ss_size = Thread::stack_bytes;
    makecontext(&thread.context, enter, 0);
  }

  static void enter() {
    Fibers& fibers = of_this_thread();
    (*fibers.body_)();
    fibers.threads_[fibers.current_].waits = {State::ended};
    fibers.go_on();
  }

  /// Order 0 is ascending, 1 descending, and each other shuffles the warps and their lanes.
  void arrange() {
    std::vector<int> warps(block_threads / warp_lanes);
    std::vector<int> lanes(warp_lanes);
    Random random(emulated_order);
    for (std::vector<int>* numbers : {&warps, &lanes}) {
      std::iota(numbers->begin(), numbers->end(), 0);
      if (emulated_order == 1) std::reverse(numbers->begin(), numbers->end());
      if (emulated_order > 1) random.shuffle(*numbers);
    }
    for (int n = 0; n < block_threads; ++n)
      order_[n] = warps[n / warp_lanes] * warp_lanes + lanes[n % warp_lanes];
  }

  void go_on() {
    ucontext_t* const own = &threads_[current_].context;
    const bool more = advance();
    if (more) current_ = order_[place_];
    swapcontext(own, more ? &threads_[current_].context : &caller_);
  }

  /// Moves to the next thread that may run. False once the block has ended or failed.
  bool advance() {
    if (++place_ % warp_lanes != 0) return true;
    const int first = current_ / warp_lanes * warp_lanes;
    const Wait wait = threads_[first].waits;
    if (!agree(first, warp_lanes, wait)) return false;
    if (wait.exchange != nullptr) {
      wait.exchange(&arguments_[first]);
      place_ -= warp_lanes;
    } else if (place_ == block_threads) {
      if (!agree(0, block_threads, wait) || wait.state == State::ended) return false;
      place_ = 0;
    }
    return fault_.empty();
  }

  bool agree(int first, int count, const Wait& wait) {
    const auto where = [](const Wait& at) {
      return at.state == State::ended ? std::string("has ended")
                                      : to_text("waits at ", at.exchange ? "a warp's operation" : "a barrier",
                                                " in line ", at.line);
    };
    for (int thread = first; thread < first + count; ++thread) {
      if (threads_[thread].waits == wait) continue;
      fail(to_text("thread ", thread, " ", where(threads_[thread].waits), ", but another ", where(wait)));
      return false;
    }
    return true;
  }

  std::vector<Thread> threads_{block_threads};
  std::array<void*, block_threads> arguments_{};
  std::array<int, block_threads> order_{};
  const std::function<void()>* body_ = nullptr;
  ucontext_t caller_{};
  int place_ = 0;  // in `order_`
  int current_ = 0;
  std::string fault_;
};

}  // namespace attnpos::detail::gpu
