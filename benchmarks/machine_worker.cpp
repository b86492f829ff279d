// The machine's limits on all threads. It answers the line `gigaflop` or `gigabytes` with the best rate
// per second of a few tries.
#include <algorithm>
#include <cstring>
#include <iostream>
#include <string>
#include <vector>

#ifdef _OPENMP
#include <omp.h>
#endif

#include "timing.hpp"

namespace {

using Index = std::ptrdiff_t;
#if defined(__AVX512F__)
constexpr Index lanes = 16;
#elif defined(__AVX__)
constexpr Index lanes = 8;
#else
constexpr Index lanes = 4;
#endif
using V __attribute__((vector_size(4 * lanes))) = float;

Index thread_count() {
#ifdef _OPENMP
  return omp_get_max_threads();
#else
  return 1;
#endif
}
constexpr Index chains = 12;   // independent sums, enough to hide the latency of two units
volatile float opaque = 0.5F;  // keeps the compiler from doing the work, or dropping it

/// Runs `body(sum, chain, step)` on every chain for `steps` steps.
template <class Body>
[[gnu::flatten]] float run_chains(Index steps, const Body& body) {
  V sums[chains];
  for (V& sum : sums) sum = V{} + opaque;
  for (Index step = 0; step < steps; ++step) {
#pragma GCC unroll 12
    for (Index n = 0; n < chains; ++n) sums[n] = body(sums[n], n, step);
  }
  V total{};
  for (const V& sum : sums) total += sum;
  float all = 0;
  for (Index lane = 0; lane < lanes; ++lane) all += total[lane];
  return all;
}

template <class Work>
double best_rate(Index amount_per_thread, const Work& work) {
  double best = 0;
  std::vector<float> results(static_cast<std::size_t>(thread_count()));
  for (int attempt = 0; attempt < 5; ++attempt) {
    const double nanoseconds = 1e6 * attnpos::benchmarks::milliseconds([&] {
#ifdef _OPENMP
#pragma omp parallel for schedule(static, 1)
#endif
                                 for (Index worker = 0; worker < std::ssize(results); ++worker)
                                   results[worker] = work(worker);
                               });
    best = std::max(best, static_cast<double>(amount_per_thread * thread_count()) / nanoseconds);
    for (const float result : results) opaque = result > 0 ? 0.5F : 0.25F;
  }
  return best;
}

double gigaflop() {
  constexpr Index steps = 4'000'000;
  return best_rate(2 * lanes * chains * steps, [](Index) {
    return run_chains(steps, [half = V{} + opaque](V sum, Index, Index) { return sum * half + half; });
  });
}

double gigabytes() {
  static const std::vector<float> memory(Index{1} << 27, 1);  // 512 MiB, beyond any cache
  const Index steps = std::ssize(memory) / (thread_count() * chains * lanes);
  return best_rate(4 * lanes * chains * steps, [steps](Index worker) {
    return run_chains(steps, [=, data = memory.data()](V sum, Index chain, Index step) {
      V loaded;
      std::memcpy(&loaded, data + ((worker * chains + chain) * steps + step) * lanes, sizeof loaded);
      return sum + loaded;
    });
  });
}

}  // namespace

int main() {
  for (std::string line; std::getline(std::cin, line);)
    std::cout << (line == "gigaflop" ? gigaflop() : gigabytes()) << std::endl;
}
