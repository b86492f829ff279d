#pragma once

#include <algorithm>
#include <chrono>
#include <fstream>
#include <functional>
#include <string>
#include <vector>

#ifdef ATTNPOS_EXAMPLES_ON_CUDA
#include <cuda_runtime_api.h>
#endif

#include "attnpos/attention/function.hpp"
#include "support/backend.hpp"

namespace attnpos::benchmarks {

using examples::Backend;

/// Includes the wait for a device to finish.
inline double milliseconds(const std::function<void()>& action) {
  static const Tensor<Backend> marker(Eigen::MatrixXf::Zero(1, 1));
  const auto start = std::chrono::steady_clock::now();
  action();
  marker.item();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

inline double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

/// The process's peak on a CPU. On a GPU, what is in use there: a pool holds on to its peak.
inline double megabytes() {
#ifdef ATTNPOS_EXAMPLES_ON_CUDA
  std::size_t unused = 0;
  std::size_t total = 0;
  require(cudaMemGetInfo(&unused, &total) == cudaSuccess, "cannot read the GPU's memory use");
  return static_cast<double>(total - unused) / 1e6;
#else
  std::ifstream status("/proc/self/status");  // getrusage would include the peak of the parent process
  std::string word;
  while (status >> word && word != "VmHWM:") {
  }
  require(static_cast<bool>(status >> word), "cannot read this process's peak memory");
  return std::stod(word) * 1024 / 1e6;
#endif
}

struct AttentionInputs {
  Tensor<Backend> q, k, v, output_gradient;
  Layout layout;

  /// Leaves the gradients on the tape, and returns the output, q, k and v as the tape knows them.
  template <class Function>
  std::vector<Tensor<Backend>> forward_and_backward(const Function& attend, Tape<Backend>& tape) const {
    tape.clear();
    std::vector<Tensor<Backend>> x{{}, tape.variable(q), tape.variable(k), tape.variable(v)};
    x[0] = attend.forward(tape, x[1], x[2], x[3], {layout, x[2]});  // the keys stand in for the layer's input
    tape.backward(x[0], output_gradient);
    return x;
  }
};

}  // namespace attnpos::benchmarks
