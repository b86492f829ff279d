// The machine's limits on all threads. It answers the line `gigaflop` or `gigabytes` with the best rate
// per second of a few tries.
#include <chrono>
#include <iostream>
#include <string>
#include <vector>

#include "attnpos/backend/cpu/threads.hpp"
#include "attnpos/backend/cpu/tile.hpp"

using namespace attnpos;
using namespace attnpos::detail;

namespace {

using V = cpu::Vector<float>;
constexpr Index chains = 12;   // independent sums, enough to hide the latency of two units
volatile float opaque = 0.5F;  // keeps the compiler from doing the work, or dropping it

/// Runs `body(sum, chain, step)` on every chain for `steps` steps.
template <class Body>
[[gnu::flatten]] float run_chains(Index steps, const Body& body) {
  V sums[chains];
  cpu::unrolled<chains>([&](Index n) { sums[n] = V(opaque); });
  for (Index step = 0; step < steps; ++step)
    cpu::unrolled<chains>([&](Index n) { sums[n] = body(sums[n], n, step); });
  float total = 0;
  cpu::unrolled<chains>([&](Index n) { total += sums[n].sum(); });
  return total;
}

template <class Work>
double best_rate(Index amount_per_thread, const Work& work) {
  double best = 0;
  std::vector<float> results(static_cast<std::size_t>(thread_count()));
  for (int attempt = 0; attempt < 5; ++attempt) {
    const auto start = std::chrono::steady_clock::now();
    cpu::on_workers(thread_count(), [&](Index worker) { results[worker] = work(worker); });
    const std::chrono::duration<double, std::nano> taken = std::chrono::steady_clock::now() - start;
    best = larger(best, static_cast<double>(amount_per_thread * thread_count()) / taken.count());
    for (const float result : results) opaque = result > 0 ? 0.5F : 0.25F;
  }
  return best;
}

double gigaflop() {
  constexpr Index steps = 4'000'000;
  return best_rate(2 * V::size * chains * steps, [](Index) {
    return run_chains(steps,
                      [half = V(opaque)](V sum, Index, Index) { return multiply_add(sum, half, half); });
  });
}

double gigabytes() {
  static const std::vector<float> memory(Index{1} << 27, 1);  // 512 MiB, beyond any cache
  const Index steps = std::ssize(memory) / (thread_count() * chains * V::size);
  return best_rate(4 * V::size * chains * steps, [steps](Index worker) {
    return run_chains(steps, [=, data = memory.data()](V sum, Index chain, Index step) {
      return sum + V::load(data + ((worker * chains + chain) * steps + step) * V::size);
    });
  });
}

}  // namespace

int main() {
  for (std::string line; std::getline(std::cin, line);)
    std::cout << (line == "gigaflop" ? gigaflop() : gigabytes()) << std::endl;
}
