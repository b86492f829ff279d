#pragma once

#include <vector>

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
  const detail::Range rows{row, row + shape.rows};
  const detail::Range cols{col, col + shape.cols};
  require(row >= 0 && col >= 0 && rows.end <= x.rows() && cols.end <= x.cols(), "slice: ", shape, " from (",
          row, ", ", col, ") is outside ", x.shape());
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
  auto y = detail::result<Backend>({top, bottom}, {top.rows() + bottom.rows(), top.cols()});
  const std::vector<std::pair<Tensor<Backend>, detail::Range>> parts{{top, {0, top.rows()}},
                                                                     {bottom, {top.rows(), y.rows()}}};
  for (const auto& [x, rows] : parts) Backend::copy(detail::write(y).row_range(rows), detail::read(x));
  detail::on_backward(y, [parts](const detail::Values<Backend>& dy) {
    for (const auto& [x, rows] : parts) {
      if (!x.tracked()) continue;
      const auto sum = detail::gradient_sum(x);
      Backend::add(sum, sum, dy.view().row_range(rows));
    }
  });
  return y;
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
  require(shape.rows >= 0 && shape.cols >= 0 && shape.rows * shape.cols == x.size(), "reshape: ", x.shape(),
          " cannot become ", shape);
  auto y = detail::derive<Backend>({x}, {detail_state(x).values.memory, shape.rows, shape.cols});
  detail::on_backward(y, [x = detail::without_values(x)](const detail::Values<Backend>& dy) {
    detail::add_gradient(x, {dy.memory, x.rows(), x.cols()});
  });
  return y;
}

}  // namespace attnpos
