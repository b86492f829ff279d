// The calls that GCC compiles attnpos's OpenMP into, on std::thread. ThreadSanitizer cannot see how libgomp
// orders its threads, and would report every one.
#include <atomic>
#include <thread>
#include <vector>

namespace {
thread_local int number = 0;
thread_local int team = 1;
}  // namespace

std::atomic<int> parallel_regions{0};

extern "C" {
int omp_get_max_threads() { return 3; }
int omp_get_max_active_levels() { return 1; }
int omp_get_active_level() { return team > 1 ? 1 : 0; }
int omp_get_num_threads() { return team; }
int omp_get_thread_num() { return number; }

void GOMP_parallel(void (*body)(void*), void* data, unsigned count, unsigned /*flags*/) {
  parallel_regions.fetch_add(1, std::memory_order_relaxed);
  std::vector<std::thread> threads;
  for (unsigned n = 0; n < count; ++n) {
    threads.emplace_back([=] {
      number = static_cast<int>(n);
      team = static_cast<int>(count);
      body(data);
    });
  }
  for (std::thread& thread : threads) thread.join();
}
}
