#pragma once

#include "attnpos/ops/binary.hpp"
#include "attnpos/ops/rearrange.hpp"
#include "attnpos/ops/unary.hpp"

namespace attnpos {

/// -log softmax(logits[r])[targets[r]] for each row, as a column.
template <class Backend>
Tensor<Backend> cross_entropy_per_row(const Tensor<Backend>& logits, const Indices& targets) {
  require(std::ssize(targets) == logits.rows(), "cross_entropy: ", logits.rows(), " rows of logits, but ",
          targets.size(), " targets");
  for (const Index target : targets)
    require(0 <= target && target < logits.cols(), "cross_entropy: target ", target, " is outside ",
            logits.cols(), " classes");
  auto losses = detail::result<Backend>({logits}, {logits.rows(), 1});
  const auto workspace = detail::workspace_of(losses);
  const auto slopes =
      logits.tracked() ? workspace.allocate(logits.rows(), logits.cols()) : detail::Values<Backend>{};
  Backend::cross_entropy(workspace, detail::write(losses), slopes.view(), detail::read(logits),
                         workspace.upload(targets).view());
  detail::on_backward(
      losses, [x = detail::without_values(logits), slopes](const detail::Values<Backend>& dy) {
        using Scale = detail::ApplyBinary<Backend, detail::Times>;
        Backend::for_each(x.rows(), x.cols(),
                          Scale{detail::Wanted::value, slopes.view(), {slopes.view()}, {dy.view()}, {}});
        detail::add_gradient(x, slopes);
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

}  // namespace attnpos
