#pragma once

#include <utility>

#include "attnpos/core/gradient.hpp"

// Operations that move numbers without changing them.
namespace attnpos {
namespace detail {

template <class Backend>
struct TakeRows {
  View<Backend> out;
  ConstView<Backend> table;
  IndexView<Backend> rows;
  ATTNPOS_HOST_DEVICE void operator()(Index r, Index c) const { out(r, c) = table(rows[r], c); }
};

template <class Backend>
struct Transpose {
  View<Backend> out;
  ConstView<Backend> x;
  ATTNPOS_HOST_DEVICE void operator()(Index r, Index c) const { out(r, c) = x(c, r); }
};

/// `first`, and `second` in the last rows and columns of `shape`.
template <class Backend>
Tensor<Backend> join_corners(const Tensor<Backend>& first, const Tensor<Backend>& second, Shape shape) {
  auto y = result<Backend>({first, second}, shape);
  const auto first_part = [own = first.shape()](View<Backend> all) {
    return all.block({0, own.rows}, {0, own.cols});
  };
  const auto second_part = [own = second.shape()](View<Backend> all) {
    return all.block({all.rows - own.rows, all.rows}, {all.cols - own.cols, all.cols});
  };
  Backend::copy(first_part(write(y)), read(first));
  Backend::copy(second_part(write(y)), read(second));
  on_backward(y,
              [=, first = without_values(first), second = without_values(second)](const Values<Backend>& dy) {
                for (const auto& [x, part] :
                     {std::pair{first, first_part(dy.view())}, std::pair{second, second_part(dy.view())}}) {
                  if (!x.tracked()) continue;
                  const auto sum = gradient_sum(x);
                  Backend::add(sum, sum, part);
                }
              });
  return y;
}

}  // namespace detail

/// Row r of the result is table[rows[r]]: an embedding, or a choice of rows.
template <class Backend>
Tensor<Backend> take_rows(const Tensor<Backend>& table, const Indices& rows) {
  for (const Index row : rows)
    require(0 <= row && row < table.rows(), "take_rows: row ", row, " is outside a table of ", table.rows(),
            " rows");
  auto y = detail::result<Backend>({table}, {std::ssize(rows), table.cols()});
  const auto workspace = detail::workspace_of(y);
  const auto uploaded = workspace.upload(rows);
  Backend::for_each(y.rows(), y.cols(),
                    detail::TakeRows<Backend>{detail::write(y), detail::read(table), uploaded.view()});
  detail::on_backward(y, [=, table = detail::without_values(table)](const detail::Values<Backend>& dy) {
    Backend::scatter_rows(workspace, detail::gradient_sum(table), uploaded.view(), dy.view());
  });
  return y;
}

/// `count` rows, where row n is the sum of the rows r of x with segments[r] = n.
template <class Backend>
Tensor<Backend> segment_sum(const Tensor<Backend>& x, const Indices& segments, Index count) {
  require(std::ssize(segments) == x.rows(), "segment_sum: ", x.rows(), " rows, but ", segments.size(),
          " segment numbers");
  for (const Index n : segments)
    require(0 <= n && n < count, "segment_sum: segment ", n, " is outside ", count, " segments");
  auto y = detail::result<Backend>({x}, {count, x.cols()});
  const auto workspace = detail::workspace_of(y);
  const auto uploaded = workspace.upload(segments);
  Backend::zero(detail::write(y));
  Backend::scatter_rows(workspace, detail::write(y), uploaded.view(), detail::read(x));
  detail::on_backward(y, [=, x = detail::without_values(x)](const detail::Values<Backend>& dy) {
    const auto dx = workspace.allocate(x.rows(), x.cols());
    Backend::for_each(x.rows(), x.cols(), detail::TakeRows<Backend>{dx.view(), dy.view(), uploaded.view()});
    detail::add_gradient(x, dx);
  });
  return y;
}

/// The block of `shape` whose first element is (row, col).
template <class Backend>
Tensor<Backend> slice(const Tensor<Backend>& x, Index row, Index col, Shape shape) {
  require(row >= 0 && col >= 0 && shape.rows <= x.rows() - row && shape.cols <= x.cols() - col,
          "slice: ", shape, " from (", row, ", ", col, ") is outside ", x.shape());
  const detail::Range rows{row, row + shape.rows};
  const detail::Range cols{col, col + shape.cols};
  auto y = detail::result<Backend>({x}, shape);
  Backend::copy(detail::write(y), detail::read(x).block(rows, cols));
  detail::on_backward(y, [=, x = detail::without_values(x)](const detail::Values<Backend>& dy) {
    const auto block = detail::gradient_sum(x).block(rows, cols);
    Backend::add(block, block, dy.view());
  });
  return y;
}

/// The rows of `top`, then those of `bottom`.
template <class Backend>
Tensor<Backend> stack_rows(const Tensor<Backend>& top, const Tensor<Backend>& bottom) {
  require(top.cols() == bottom.cols(), "stack_rows: the widths of ", top.shape(), " and ", bottom.shape(),
          " differ");
  return detail::join_corners(top, bottom, {top.rows() + bottom.rows(), top.cols()});
}

template <class Backend>
Tensor<Backend> transpose(const Tensor<Backend>& x) {
  auto y = detail::result<Backend>({x}, {x.cols(), x.rows()});
  Backend::for_each(y.rows(), y.cols(), detail::Transpose<Backend>{detail::write(y), detail::read(x)});
  detail::on_backward(y, [x = detail::without_values(x)](const detail::Values<Backend>& dy) {
    const auto dx = detail::workspace_of(x).allocate(x.rows(), x.cols());
    Backend::for_each(x.rows(), x.cols(), detail::Transpose<Backend>{dx.view(), dy.view()});
    detail::add_gradient(x, dx);
  });
  return y;
}

/// The same numbers, row by row, in another shape.
template <class Backend>
Tensor<Backend> reshape(const Tensor<Backend>& x, Shape shape) {
  const bool fits = shape.cols > 0 ? x.size() % shape.cols == 0 && x.size() / shape.cols == shape.rows
                                   : shape.cols == 0 && shape.rows >= 0 && x.size() == 0;
  require(fits, "reshape: ", x.shape(), " cannot become ", shape);
  if (detail_state(x).values.stride != x.cols()) return reshape(slice(x, 0, 0, x.shape()), shape);
  auto y = detail::derive<Backend>({x}, {detail_state(x).values.memory, shape.rows, shape.cols});
  detail::on_backward(y, [x = detail::without_values(x)](const detail::Values<Backend>& dy) {
    detail::add_gradient(x, {dy.memory, x.rows(), x.cols()});
  });
  return y;
}

/// The columns of `left`, then those of `right`. With `heads`, that within each head.
template <class Backend>
Tensor<Backend> join_columns(const Tensor<Backend>& left, const Tensor<Backend>& right, Index heads = 1) {
  require(left.rows() == right.rows(), "join_columns: the heights of ", left.shape(), " and ", right.shape(),
          " differ");
  require(heads > 0 && left.cols() % heads == 0 && right.cols() % heads == 0, "join_columns: ", left.cols(),
          " and ", right.cols(), " columns do not both divide into ", heads, " heads");
  const Index rows = left.rows() * heads;
  const Index cols = left.cols() + right.cols();
  return reshape(detail::join_corners(reshape(left, {rows, left.cols() / heads}),
                                      reshape(right, {rows, right.cols() / heads}), {rows, cols / heads}),
                 {left.rows(), cols});
}

/// The same values as a constant: no gradient goes back through it.
template <class Backend>
Tensor<Backend> stop_gradient(const Tensor<Backend>& x) {
  const auto& state = detail_state(x);
  return Tensor<Backend>(detail::TensorState<Backend>{state.values, state.recording, {}, state.revision});
}

}  // namespace attnpos
