#pragma once

#include "attnpos/backend/cuda/attention/schedule.hpp"
#include "attnpos/backend/cuda/layer_norm.hpp"
#include "attnpos/backend/cuda/product.hpp"

namespace attnpos {

template <class S>
bool Cuda<S>::available() {
  return detail::gpu::device_available();
}

template <class S>
void* Cuda<S>::allocate(std::size_t bytes) {
  return detail::gpu::device_allocate(bytes);
}

template <class S>
void Cuda<S>::release(void* address) noexcept {
  detail::gpu::device_release(address);
}

template <class S>
void Cuda<S>::upload(void* to, const void* host, std::size_t bytes) {
  detail::gpu::copy_to_device(to, host, bytes);
}

template <class S>
void Cuda<S>::download(void* host, const void* from, std::size_t bytes) {
  detail::gpu::copy_to_host(host, from, bytes);
}

template <class S>
template <class Element>
void Cuda<S>::for_each(Index rows, Index cols, const Element& element) {
  detail::gpu::launch(rows, cols, element);
}

template <class S>
void Cuda<S>::zero(View out) {
  detail::gpu::add<S>(out);
}

template <class S>
void Cuda<S>::copy(View out, ConstView x) {
  detail::gpu::add<S>(out, x);
}

template <class S>
void Cuda<S>::add(View out, ConstView a, ConstView b) {
  detail::gpu::add<S>(out, a, b);
}

template <class S>
void Cuda<S>::products(const Workspace& workspace, std::span<const detail::Product<Cuda>> products) {
  for (const detail::Product<Cuda>& product : products) {
    detail::gpu::product(product);
    if (product.right_sum) sum_rows(workspace, product.right_sum, product.right.matrix);
  }
}

template <class S>
void Cuda<S>::sum_rows(const Workspace& workspace, View total, ConstView x) {
  detail::gpu::sum_rows(workspace, total, x.rows, detail::gpu::Read<S>{x});
}

template <class S>
double Cuda<S>::sum_squares(const Workspace& workspace, ConstView x) {
  return detail::gpu::sum_squares(workspace, x);
}

template <class S>
void Cuda<S>::scatter_rows(const Workspace& workspace, View table, IndexView rows, ConstView x) {
  detail::gpu::scatter_rows(workspace, table, rows, x);
}

template <class S>
void Cuda<S>::activate(Activation kind, View y, ConstView x) {
  for_each(y.rows, y.cols, detail::gpu::Activate<S>{kind, y, x, {}});
}

template <class S>
void Cuda<S>::activate_backward(Activation kind, View dx, ConstView x, ConstView dy) {
  for_each(dx.rows, dx.cols, detail::gpu::Activate<S>{kind, dx, x, dy});
}

template <class S>
void Cuda<S>::layer_norm(const Workspace& workspace, const detail::LayerNormArguments<Cuda>& arguments,
                         View y) {
  detail::gpu::layer_norm(workspace, arguments, y);
}

template <class S>
void Cuda<S>::layer_norm_backward(const Workspace& workspace,
                                  const detail::LayerNormArguments<Cuda>& arguments, ConstView dy, View dx,
                                  View dgain, View dbias) {
  detail::gpu::layer_norm_backward(workspace, arguments, dy, dx, dgain, dbias);
}

template <class S>
void Cuda<S>::cross_entropy(const Workspace& workspace, View losses, View slopes, ConstView logits,
                            IndexView targets) {
  detail::gpu::cross_entropy(workspace, losses, slopes, logits, targets);
}

template <class S>
void Cuda<S>::adam(const detail::AdamStep<S>& step, View weights, ConstView gradient, View mean,
                   View square) {
  for_each(weights.rows, weights.cols, detail::gpu::AdamUpdate<S>{step, weights, gradient, mean, square});
}

template <class S>
template <class Bound>
void Cuda<S>::sweep(const void* rule, detail::Sweep direction, const detail::RuleCalls<S>& calls) {
  for_each(calls.count, calls.lanes,
           detail::gpu::SweepLane<S, Bound>{*static_cast<const Bound*>(rule), direction, calls.each});
}

template <class S>
template <detail::TermKind Kind>
detail::TermKernel Cuda<S>::term_kernel() {
  return reinterpret_cast<detail::TermKernel>(&detail::gpu::start_strips<S, Kind>);
}

template <class S>
void Cuda<S>::attend(const Workspace& workspace, const detail::AttentionProblem<Cuda>& problem, View output) {
  detail::gpu::attend<S>(workspace, problem, output, {});
}

template <class S>
void Cuda<S>::attend_backward(const Workspace& workspace, const detail::AttentionProblem<Cuda>& problem,
                              ConstView output_gradient) {
  detail::gpu::attend<S>(workspace, problem, {}, output_gradient);
}

}  // namespace attnpos
