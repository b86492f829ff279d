#pragma once

#include "attnpos/backend/cpu/attention/schedule.hpp"
#include "attnpos/backend/cpu/declaration.hpp"
#include "attnpos/backend/cpu/elementwise.hpp"
#include "attnpos/backend/cpu/layer_norm.hpp"
#include "attnpos/backend/cpu/product.hpp"
#include "attnpos/backend/cpu/reductions.hpp"
#include "attnpos/backend/cpu/rule_sweep.hpp"

namespace attnpos::inline ATTNPOS_CPU_NAMESPACE {

template <class S>
template <class Element>
void Cpu<S>::for_each(Index rows, Index cols, const Element& element) {
  detail::cpu::parallel_for(rows, 2 * cols, [&](Index r) {
    const Element local = element;  // so that the compiler sees that no store changes it
    for (Index c = 0, count = cols; c < count; ++c) local(r, c);
  });
}

template <class S>
int Cpu<S>::threads() {
  return detail::cpu::thread_count();
}

template <class S>
void Cpu<S>::side_by_side(Index count, Index cycles_each, const std::function<void(Index)>& job) {
  detail::cpu::side_by_side(count, cycles_each, job);
}

template <class S>
void Cpu<S>::zero(View out) {
  const Index workers = detail::cpu::workers_for(out.rows, out.rows * out.cols / 4);
  detail::cpu::on_workers(
      workers, [&](Index w) { detail::cpu::zero_rows(out.row_range(detail::share(out.rows, workers, w))); });
}

template <class S>
void Cpu<S>::copy(View out, ConstView x) {
  detail::cpu::map(
      out, 2, [](auto value) { return value; }, x);
}

template <class S>
void Cpu<S>::add(View out, ConstView a, ConstView b) {
  detail::cpu::map(
      out, 3, [](auto x, auto y) { return x + y; }, a, b);
}

template <class S>
void Cpu<S>::products(const Workspace& workspace, std::span<const detail::Product<Cpu>> products) {
  detail::cpu::products(workspace, products);
}

template <class S>
void Cpu<S>::sum_rows(const Workspace& workspace, View total, ConstView x) {
  detail::cpu::sum_rows(workspace, total, x);
}

template <class S>
double Cpu<S>::sum_squares(const Workspace&, ConstView x) {
  return detail::cpu::sum_squares(x);
}

template <class S>
void Cpu<S>::scatter_rows(const Workspace&, View table, IndexView rows, ConstView x) {
  detail::cpu::scatter_rows(table, rows, x);
}

template <class S>
void Cpu<S>::activate(Activation kind, View y, ConstView x) {
  detail::cpu::activate(kind, y, x);
}

template <class S>
void Cpu<S>::activate_backward(Activation kind, View dx, ConstView x, ConstView dy) {
  detail::cpu::activate_backward(kind, dx, x, dy);
}

template <class S>
void Cpu<S>::layer_norm(const Workspace&, const detail::LayerNormArguments<Cpu>& arguments, View y) {
  detail::cpu::layer_norm(arguments, y);
}

template <class S>
void Cpu<S>::layer_norm_backward(const Workspace& workspace, const detail::LayerNormArguments<Cpu>& arguments,
                                 ConstView dy, View dx, View dgain, View dbias) {
  detail::cpu::layer_norm_backward(workspace, arguments, dy, dx, dgain, dbias);
}

template <class S>
void Cpu<S>::cross_entropy(const Workspace&, View losses, View slopes, ConstView logits, IndexView targets) {
  detail::cpu::cross_entropy(losses, slopes, logits, targets);
}

template <class S>
void Cpu<S>::adam(const detail::AdamStep<S>& step, View weights, ConstView gradient, View mean, View square) {
  detail::cpu::adam(step, weights, gradient, mean, square);
}

template <class S>
Index Cpu<S>::worth_remembering(const detail::AttentionProblem<Cpu>& problem) {
  return detail::cpu::weights_worth_remembering(problem);
}

template <class S>
void Cpu<S>::attend(const Workspace& workspace, const detail::AttentionProblem<Cpu>& problem, View output) {
  detail::cpu::attend<S>(workspace, problem, output, {});
}

template <class S>
void Cpu<S>::attend_backward(const Workspace& workspace, const detail::AttentionProblem<Cpu>& problem,
                             ConstView output_gradient) {
  detail::cpu::attend<S>(workspace, problem, {}, output_gradient);
}

}  // namespace attnpos::inline ATTNPOS_CPU_NAMESPACE
