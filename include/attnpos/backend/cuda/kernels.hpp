#pragma once

#include "attnpos/backend/cuda/layer_norm.hpp"
#include "attnpos/backend/cuda/optimizer.hpp"
#include "attnpos/backend/cuda/product.hpp"
#include "attnpos/kernel/cuda.hpp"

namespace attnpos {

template <class S>
bool Cuda<S>::available() {
  return detail::gpu::device_available();
}

template <class S>
int Cuda<S>::device() {
  return detail::gpu::current_device();
}

template <class S>
void Cuda<S>::hand_over_to(void* stream) {
  detail::gpu::hand_over_to(stream);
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
detail::StepNumbers Cuda<S>::measure_step(const Workspace& workspace, std::span<const ConstView> gradients,
                                          ConstView loss) {
  return detail::gpu::measure_step<S>(workspace, gradients, loss);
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
void Cuda<S>::adam(const Workspace& workspace, std::span<const detail::AdamJob<Cuda>> jobs) {
  detail::gpu::update_all<S>(workspace, jobs);
}

template <class S>
kernel::Context Cuda<S>::kernel_context() {
  return {
      {}, 0, detail::gpu::stream(), detail::cuda_bfloat16, detail::cuda_tf32, detail::cuda_score_block_bytes};
}

}  // namespace attnpos
