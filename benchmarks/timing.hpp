#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <vector>

#ifdef ATTNPOS_EXAMPLES_ON_CUDA
#include "support/backend.hpp"
#endif

// The clock and the timing loop of every benchmark in C++.
namespace attnpos::benchmarks {

using Action = std::function<void()>;

inline void wait_for_device() {
#ifdef ATTNPOS_EXAMPLES_ON_CUDA
  static const Tensor<examples::Backend> marker(Eigen::MatrixXf::Zero(1, 1));
  marker.item();
#endif
}

inline double milliseconds(const Action& action) {
  wait_for_device();
  const auto start = std::chrono::steady_clock::now();
  action();
  wait_for_device();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

/// After a call to warm up, the contestants take turns, so that a busy moment hits them all.
inline std::vector<double> median_milliseconds(const std::vector<Action>& contestants, int rounds,
                                               int calls_per_turn = 1) {
  for (const Action& action : contestants) action();
  std::vector<std::vector<double>> times(contestants.size());
  for (int round = 0; round < rounds; ++round)
    for (std::size_t n = 0; n < contestants.size(); ++n)
      for (int call = 0; call < calls_per_turn; ++call) times[n].push_back(milliseconds(contestants[n]));

  std::vector<double> medians;
  for (std::vector<double>& each : times) {
    std::sort(each.begin(), each.end());
    medians.push_back(each[each.size() / 2]);
  }
  return medians;
}

}  // namespace attnpos::benchmarks
