#pragma once

#include "attnpos/backend/arguments.hpp"
#include "attnpos/ops/binary.hpp"
#include "attnpos/ops/rearrange.hpp"
#include "attnpos/ops/unary.hpp"

namespace attnpos {
namespace detail {

inline void check_targets(const Indices& targets, Shape logits) {
  require(std::ssize(targets) == logits.rows, "cross_entropy: ", logits.rows, " rows of logits, but ",
          targets.size(), " targets");
  for (const Index target : targets)
    require(0 <= target && target < logits.cols, "cross_entropy: target ", target, " is outside ",
            logits.cols, " classes");
}

/// Adds `slopes` times `dy`, a column or one number, to x's gradient. `slopes` is overwritten.
template <class Backend>
void add_scaled_gradient(const Tensor<Backend>& x, const Values<Backend>& slopes, const Values<Backend>& dy) {
  if (!x.tracked()) return;
  Backend::for_each(
      x.rows(), x.cols(),
      ApplyBinary<Backend, Times>{Wanted::value, slopes.view(), {slopes.view()}, {dy.view()}, {}});
  add_gradient(x, slopes);
}

}  // namespace detail

/// -log softmax(logits[r])[targets[r]] for each row, as a column.
template <class Backend>
Tensor<Backend> cross_entropy_per_row(const Tensor<Backend>& logits, const Indices& targets) {
  detail::check_targets(targets, logits.shape());
  auto losses = detail::result<Backend>({logits}, {logits.rows(), 1});
  const auto workspace = detail::workspace_of(losses);
  const auto slopes =
      logits.tracked() ? workspace.allocate(logits.rows(), logits.cols()) : detail::Values<Backend>{};
  Backend::cross_entropy(workspace, detail::write(losses), slopes.view(), detail::read(logits),
                         workspace.upload(targets).view());
  detail::on_backward(losses,
                      [x = detail::without_values(logits), slopes](const detail::Values<Backend>& dy) {
                        detail::add_scaled_gradient(x, slopes, dy);
                      });
  return losses;
}

/// The mean over the rows. With `smoothing`, that share of each target is spread over all the classes.
template <class Backend>
Tensor<Backend> cross_entropy(const Tensor<Backend>& logits, const Indices& targets, double smoothing = 0) {
  require(!targets.empty(), "cross_entropy: there is no target to score");
  require(smoothing >= 0 && smoothing <= 1, "cross_entropy: the smoothing must be from 0 to 1, got ",
          smoothing);
  auto total = sum(cross_entropy_per_row(logits, targets));
  if (smoothing > 0) {
    // The smoothed loss exceeds the plain one by smoothing * (the target's logit - the mean logit).
    Indices places;
    for (Index r = 0; r < logits.rows(); ++r) places.push_back(r * logits.cols() + targets[r]);
    const auto chosen = sum(take_rows(reshape(logits, {logits.size(), 1}), places));
    total = total + smoothing * (chosen - sum(logits) / static_cast<double>(logits.cols()));
  }
  return total / static_cast<double>(targets.size());
}

/// cross_entropy(x classes^T, targets), by chunks of rows with at most `most_logits` logits each. A chunk's
/// gradients are taken while its logits exist, so nothing is computed twice.
template <class Backend>
Tensor<Backend> projected_cross_entropy(const Tensor<Backend>& x, const Tensor<Backend>& classes,
                                        const Indices& targets, Index most_logits = Index{1} << 24) {
  require(!targets.empty(), "cross_entropy: there is no target to score");
  require(x.cols() == classes.cols(), "cross_entropy: the widths of ", x.shape(), " and ", classes.shape(),
          " differ");
  detail::check_targets(targets, {x.rows(), classes.rows()});
  auto total = detail::result<Backend>({x, classes}, {1, 1});
  const auto workspace = detail::workspace_of(total);
  const auto if_tracked = [&](const Tensor<Backend>& tracked, Shape shape) {
    return tracked.tracked() ? workspace.allocate(shape.rows, shape.cols) : detail::Values<Backend>{};
  };
  const Index chunks = divide_up(x.rows(), detail::larger<Index>(1, most_logits / classes.rows()));
  const auto logits = workspace.allocate(divide_up(x.rows(), chunks), classes.rows());
  const auto slopes = if_tracked(total, {logits.rows, logits.cols});
  const auto dx = if_tracked(x, x.shape());
  const auto dclasses = if_tracked(classes, classes.shape());
  const auto losses = workspace.allocate(x.rows(), 1);
  const auto uploaded = workspace.upload(targets);
  for (Index chunk = 0; chunk < chunks; ++chunk) {
    const detail::Range rows = detail::share(x.rows(), chunks, chunk);
    const auto inputs = detail::read(x).row_range(rows);
    const auto scores = logits.view().row_range({0, rows.size()});
    const auto dscores = slopes.view().row_range({0, rows.size()});
    const detail::Product<Backend> projection{scores, {inputs}, {detail::read(classes), true}};
    Backend::products(workspace, {&projection, 1});
    Backend::cross_entropy(workspace, losses.view().row_range(rows), dscores, scores,
                           uploaded.view().col_range(rows));
    detail::Products<Backend> gradients;
    if (dx) gradients.push_back({dx.view().row_range(rows), {dscores}, {detail::read(classes)}});
    if (dclasses)
      gradients.push_back({dclasses.view(),
                           {dscores, true},
                           {inputs},
                           chunk > 0 ? dclasses.view() : detail::View<Backend>{}});
    Backend::products(workspace, gradients);
  }
  Backend::zero(detail::write(total));
  Backend::sum_rows(workspace, detail::write(total), losses.view());
  detail::on_backward(total, [dx, dclasses, x = detail::without_values(x),
                              classes = detail::without_values(classes)](const detail::Values<Backend>& dy) {
    detail::add_scaled_gradient(x, dx, dy);
    detail::add_scaled_gradient(classes, dclasses, dy);
  });
  return total / static_cast<double>(targets.size());
}

}  // namespace attnpos
