#pragma once

#include <atomic>
#include <vector>

#ifdef _OPENMP
#include <omp.h>
#endif

#include "attnpos/core/callback.hpp"
#include "attnpos/core/index.hpp"
#include "attnpos/kernel/cpu/instruction_set.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// A limit of 0 leaves the number to OpenMP.
inline int threads_within([[maybe_unused]] int limit) {
#ifdef _OPENMP
  return limit > 0 ? limit : omp_get_max_threads();
#else
  return 1;
#endif
}

/// Waking a thread and moving data to its cache costs some microseconds, so each must get about this
/// many cycles of work.
inline constexpr Index cycles_per_worker = 12'000;

inline Index workers_for(Index tasks, Index cycles, Index threads) {
#ifdef _OPENMP
  if (omp_get_active_level() >= omp_get_max_active_levels()) return 1;  // OpenMP would start no more threads
#endif
  return larger<Index>(1, smaller(smaller(threads, tasks), cycles / cycles_per_worker));
}

/// Runs `body(worker)` for each of `workers` workers. `body` must not throw.
template <class Body>
void on_workers(Index workers, const Body& body) {
#ifdef _OPENMP
  if (workers > 1) {
#pragma omp parallel for schedule(static, 1) num_threads(static_cast <int>(workers))
    for (Index worker = 0; worker < workers; ++worker) body(worker);
    return;
  }
#endif
  for (Index worker = 0; worker < workers; ++worker) body(worker);
}

using TaskBody = Callback<Index, Index>;  // of the worker and the task

/// Hands out tasks. A worker starts on a range of its own, where it meets the rows that the operation before
/// left in its cache. Then it helps the others from their far ends, since cores are seldom equally fast.
class TaskQueues {
 public:
  TaskQueues(Index tasks, Index workers) : tasks_(tasks), queues_(static_cast<std::size_t>(workers)) {}

  /// Returns once every task is taken, though others may still be at theirs.
  [[gnu::noinline]] void serve(Index worker, TaskBody body) {
    const Index workers = std::ssize(queues_);
    for (Index turn = 0; turn < workers; ++turn) {
      const Index owner = (worker + turn) % workers;
      const Range owned = share(tasks_, workers, owner);
      Queue& queue = queues_[owner];
      for (Index next = owned.begin; queue.taken++ < owned.size(); ++next)
        body(worker, owner == worker ? next : owned.end - ++queue.taken_by_others);
    }
  }

 private:
  struct alignas(64) Queue {
    std::atomic<Index> taken{0};
    std::atomic<Index> taken_by_others{0};
  };

  Index tasks_;
  std::vector<Queue> queues_;
};

/// Runs `body(worker, task)` for each task.
[[gnu::noinline]] inline void share_tasks(Index tasks, Index workers, TaskBody body) {
  if (workers == 1) {
    for (Index task = 0; task < tasks; ++task) body(Index{0}, task);
    return;
  }
  TaskQueues queues(tasks, workers);
  on_workers(workers, [&](Index worker) { queues.serve(worker, body); });
}

/// Runs `body` on ranges that cover 0..count.
[[gnu::noinline]] inline void share_range(Index count, Index cycles_each, Index threads,
                                          Callback<Range> body) {
  const Index workers = workers_for(count, count * cycles_each, threads);
  const Index tasks = workers * clamped<Index>(count * cycles_each / (workers * cycles_per_worker), 1, 16);
  share_tasks(tasks, workers, [&](Index, Index task) { body(share(count, tasks, task)); });
}

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
