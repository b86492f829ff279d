#pragma once

#include "attnpos/ops/rearrange.hpp"

// Broadcasting, and the sums that are its gradient.
namespace attnpos {
namespace detail {

inline Shape broadcast(const char* operation, Shape a, Shape b) {
  const auto fit = [](Index m, Index n) { return m == n || m == 1 || n == 1; };
  require(fit(a.rows, b.rows) && fit(a.cols, b.cols), operation, ": cannot broadcast ", a, " with ", b);
  return {a.rows == 1 ? b.rows : a.rows, a.cols == 1 ? b.cols : a.cols};
}

template <class T, class Backend>
concept OperandOf = Number<T> || std::is_same_v<T, Tensor<Backend>>;

/// A number as a 1 x 1 constant, to go with the tensor `beside`.
template <class Backend>
Tensor<Backend> operand(double number, const Tensor<Backend>& beside) {
  const auto value = static_cast<typename Backend::Scalar>(number);
  return constant<Backend>(workspace_of(beside).upload(&value, 1, 1));
}
template <class Backend>
Tensor<Backend> operand(const Tensor<Backend>& x, const Tensor<Backend>& /*beside*/) {
  return x;
}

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
    double total = 0;
    for (Index c = 0; c < x.cols; ++c) total += x(r, c);
    out(r, 0) = static_cast<typename Backend::Scalar>(total);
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

/// [rows, heads]: the sum of each head's columns.
template <class Backend>
Tensor<Backend> sum_per_head(const Tensor<Backend>& x, Index heads) {
  require(heads > 0 && x.cols() % heads == 0, "sum_per_head: ", x.cols(), " columns do not divide into ",
          heads, " heads");
  return reshape(sum(reshape(x, {x.rows() * heads, x.cols() / heads}), 1), {x.rows(), heads});
}

/// Repeats each run of `size` columns `times` times: a number per head for all its channels, or a key head
/// for all the query heads that share it.
template <class Backend>
Tensor<Backend> repeat_columns(const Tensor<Backend>& x, Index times, Index size = 1) {
  require(size > 0 && x.cols() % size == 0, "repeat_columns: ", x.cols(),
          " columns do not divide into runs of ", size);
  if (checked_size("repeat_columns: the count", times) == 1) return x;
  const Index runs = x.size() / size;
  Indices rows(static_cast<std::size_t>(runs * times));
  for (Index n = 0; n < runs * times; ++n) rows[n] = n / times;
  return reshape(take_rows(reshape(x, {runs, size}), rows), {x.rows(), x.cols() * times});
}

}  // namespace attnpos
