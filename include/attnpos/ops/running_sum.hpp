#pragma once

#include "attnpos/core/gradient.hpp"
#include "attnpos/core/layout.hpp"

namespace attnpos {
namespace detail {

/// One sequence's run down (or up) 16 columns, which share a cache line.
template <class Backend>
struct RunningSum {
  static constexpr Index columns = 16;

  View<Backend> out;
  ConstView<Backend> x;
  IndexView<Backend> offsets;
  bool upward;

  ATTNPOS_HOST_DEVICE void operator()(Index sequence, Index group) const {
    double totals[columns] = {};
    const Index first = group * columns;
    const Index count = smaller(Index{columns}, x.cols - first);
    const Range rows{offsets[sequence], offsets[sequence + 1]};
    for (Index n = 0; n < rows.size(); ++n) {
      const Index r = upward ? rows.end - 1 - n : rows.begin + n;
      for (Index c = 0; c < count; ++c)
        out(r, first + c) = static_cast<typename Backend::Scalar>(totals[c] += x(r, first + c));
    }
  }
};

}  // namespace detail

/// Row t is the sum of its sequence's rows up to t; `x` has the layout's key rows. In a hook, use
/// `Tokens::running_sum`, which goes on from the cache.
template <class Backend>
Tensor<Backend> running_sum(const Tensor<Backend>& x, const Layout& layout) {
  require(x.rows() == layout.key_rows(), "running_sum: the layout has ", layout.key_rows(),
          " tokens, but the input is ", x.shape());
  auto y = detail::result<Backend>({x}, x.shape());
  const auto workspace = detail::workspace_of(y);
  const auto run = [offsets = workspace.upload(layout.key_offsets())](
                       detail::View<Backend> out, detail::ConstView<Backend> in, bool upward) {
    using Sum = detail::RunningSum<Backend>;
    Backend::for_each(offsets.cols - 1, divide_up(in.cols, Sum::columns),
                      Sum{out, in, offsets.view(), upward});
  };
  run(detail::write(y), detail::read(x), false);
  detail::on_backward(y, [=, x = detail::without_values(x)](const detail::Values<Backend>& dy) {
    const auto dx = detail::reuse(dy, workspace);
    run(dx.view(), dy.view(), true);
    detail::add_gradient(x, dx);
  });
  return y;
}

}  // namespace attnpos
