#pragma once

#include <span>

#include "attnpos/backend/cuda/elementwise.hpp"

// All of a model's parameters in one launch. Each thread takes every `threads`-th number of each.
namespace attnpos::detail::gpu {

inline constexpr Index optimizer_lanes = 256;

/// Rows of threads: enough to fill a device, or for the largest matrix.
inline Index optimizer_rows(Index largest) {
  return smaller<Index>(divide_up(largest, optimizer_lanes), 1024);
}

template <class S>
struct UpdateAll {
  BasicView<const AdamJob<Cuda<S>>, Cuda<S>> jobs;
  Index threads;

  ATTNPOS_HOST_DEVICE void operator()(Index r, Index lane) const {
    for (Index j = 0; j < jobs.cols; ++j) {
      const AdamJob<Cuda<S>> job = jobs[j];
      const AdamStep<S>& step = job.step;
      for (Index n = r * optimizer_lanes + lane; n < job.weights.rows * job.weights.cols; n += threads) {
        const S g = job.gradient[n] * step.gradient_scale + job.weights[n] * step.coupled_decay;
        const S m = job.mean[n] = job.mean[n] * step.beta1 + g * (1 - step.beta1);
        const S v = job.square[n] = job.square[n] * step.beta2 + g * g * (1 - step.beta2);
        job.weights[n] = job.weights[n] * step.keep -
                         m * step.step_size / (std::sqrt(v) * step.inverse_correction + step.epsilon);
      }
    }
  }
};

template <class S>
void update_all(const Workspace<Cuda<S>>& workspace, std::span<const AdamJob<Cuda<S>>> jobs) {
  Index largest = 0;
  for (const auto& job : jobs) largest = larger(largest, job.weights.rows * job.weights.cols);
  const auto uploaded = workspace.upload(jobs.data(), 1, std::ssize(jobs));
  const Index rows = optimizer_rows(largest);
  launch(rows, optimizer_lanes, UpdateAll<S>{uploaded.view(), rows * optimizer_lanes});
}

template <class S>
struct SquareAll {
  BasicView<const ConstRows<S>, Cuda<S>> matrices;
  BasicView<double, Cuda<S>> partial;

  ATTNPOS_HOST_DEVICE void operator()(Index r, Index lane) const {
    double sum = 0;
    for (Index m = 0; m < matrices.cols; ++m) {
      const ConstRows<S> x = matrices[m];
      for (Index n = r * optimizer_lanes + lane; n < x.rows * x.cols; n += partial.rows * optimizer_lanes)
        sum += static_cast<double>(x[n]) * static_cast<double>(x[n]);
    }
    partial(r, lane) = sum;
  }
};

/// Each lane's sum, and after them the loss.
template <class S>
struct GatherSquares {
  BasicView<const double, Cuda<S>> partial;
  ConstRows<S> loss;
  double* out;

  ATTNPOS_HOST_DEVICE void operator()(Index, Index lane) const {
    double sum = lane == optimizer_lanes && loss ? static_cast<double>(loss[0]) : 0;
    for (Index r = 0; lane < optimizer_lanes && r < partial.rows; ++r) sum += partial(r, lane);
    out[lane] = sum;
  }
};

template <class S>
StepNumbers measure_step(const Workspace<Cuda<S>>& workspace, std::span<const ConstRows<S>> gradients,
                         ConstRows<S> loss) {
  Index largest = 0;
  for (const ConstRows<S>& x : gradients) largest = larger(largest, x.rows * x.cols);
  const auto uploaded = workspace.upload(gradients.data(), 1, std::ssize(gradients));
  const auto partial = workspace.template allocate<double>(optimizer_rows(largest), optimizer_lanes);
  const auto gathered = workspace.template allocate<double>(1, optimizer_lanes + 1);
  launch(partial.rows, optimizer_lanes, SquareAll<S>{uploaded.view(), partial.view()});
  launch(1, gathered.cols, GatherSquares<S>{partial.view(), loss, gathered.data()});
  double host[optimizer_lanes + 1];
  copy_to_host(host, gathered.data(), sizeof(host));
  StepNumbers numbers{0, host[optimizer_lanes]};
  for (Index lane = 0; lane < optimizer_lanes; ++lane) numbers.squared_gradient += host[lane];
  return numbers;
}

}  // namespace attnpos::detail::gpu
