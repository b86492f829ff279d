#pragma once

#include "attnpos/core/gradient.hpp"

// Broadcasting, and the sums that are its gradient.
namespace attnpos {
namespace detail {

/// Reads a matrix as if a single row or column were repeated.
template <class Backend>
struct Repeated {
  ConstView<Backend> source;
  ATTNPOS_HOST_DEVICE auto operator()(Index r, Index c) const {
    return source(source.rows == 1 ? 0 : r, source.cols == 1 ? 0 : c);
  }
};

template <class Backend>
struct Repeat {
  View<Backend> out;
  Repeated<Backend> x;
  ATTNPOS_HOST_DEVICE void operator()(Index r, Index c) const { out(r, c) = x(r, c); }
};

template <class Backend>
struct SumColumns {
  View<Backend> out;
  ConstView<Backend> x;
  ATTNPOS_HOST_DEVICE void operator()(Index r, Index) const {
    typename Backend::Scalar total = 0;
    for (Index c = 0; c < x.cols; ++c) total += x(r, c);
    out(r, 0) = total;
  }
};

/// Sums `x` along the axes where `shape` is 1.
template <class Backend>
Values<Backend> sum_to(const Workspace<Backend>& workspace, Values<Backend> x, Shape shape) {
  if (shape.rows != x.rows) {
    const auto total = workspace.zeros(1, x.cols);
    Backend::sum_rows(workspace, total.view(), x.view());
    x = total;
  }
  if (shape.cols != x.cols) {
    const auto total = workspace.allocate(x.rows, 1);
    Backend::for_each(x.rows, 1, SumColumns<Backend>{total.view(), x.view()});
    x = total;
  }
  return x;
}

template <class Backend>
Tensor<Backend> sum_to(const Tensor<Backend>& x, Shape shape) {
  auto y = derive<Backend>({x}, sum_to(workspace_of(x), detail_state(x).values, shape));
  on_backward(y, [x = without_values(x)](const Values<Backend>& dy) {
    const auto dx = workspace_of(x).allocate(x.rows(), x.cols());
    Backend::for_each(x.rows(), x.cols(), Repeat<Backend>{dx.view(), {dy.view()}});
    add_gradient(x, dx);
  });
  return y;
}

}  // namespace detail

/// The sum of all elements, 1 x 1.
template <class Backend>
Tensor<Backend> sum(const Tensor<Backend>& x) {
  return detail::sum_to(x, {1, 1});
}

/// Axis 0 adds up the rows, giving one row; axis 1 gives one column.
template <class Backend>
Tensor<Backend> sum(const Tensor<Backend>& x, int axis) {
  require(axis == 0 || axis == 1, "sum: the axis is 0 or 1, got ", axis);
  return detail::sum_to(x, axis == 0 ? Shape{1, x.cols()} : Shape{x.rows(), 1});
}

}  // namespace attnpos
