#pragma once

#include <exception>
#include <functional>
#include <vector>

#include "attnpos/backend/cpu/declaration.hpp"
#include "attnpos/kernel/cpu/rows.hpp"
#include "attnpos/kernel/cpu/tasks.hpp"

// Sharing work within the limit of `set_threads`.
namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

inline int thread_count() { return threads_within(thread_limit); }
inline Index workers_for(Index tasks, Index cycles) { return workers_for(tasks, cycles, thread_count()); }
inline void share_range(Index count, Index cycles_each, Callback<Range> body) {
  share_range(count, cycles_each, thread_count(), body);
}

/// Runs `job(n)` for n in 0..count, each on one thread. The first job's exception, if any, comes at the end.
inline void side_by_side(Index count, Index cycles_each, const std::function<void(Index)>& job) {
  std::vector<std::exception_ptr> errors(static_cast<std::size_t>(count));
  share_tasks(count, workers_for(count, count * cycles_each), [&](Index, Index n) {
    try {
      job(n);
    } catch (...) {
      errors[n] = std::current_exception();
    }
  });
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

/// Runs `body(i)` for i in 0..count.
template <class Body>
void parallel_for(Index count, Index cycles_each, const Body& body) {
  share_range(count, cycles_each, [&](Range mine) {
    for (Index i = mine.begin; i < mine.end; ++i) body(i);
  });
}

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
