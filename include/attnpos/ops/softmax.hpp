#pragma once

#include <cmath>

#include "attnpos/ops/binary.hpp"
#include "attnpos/ops/unary.hpp"

namespace attnpos {
namespace detail {

template <class Backend>
struct RowPeak {
  View<Backend> out;
  ConstView<Backend> x;
  ATTNPOS_HOST_DEVICE void operator()(Index r, Index) const {
    auto peak = x(r, 0);
    for (Index c = 1; c < x.cols; ++c) peak = larger(peak, x(r, c));
    out(r, 0) = peak;
  }
};

}  // namespace detail

/// Over each row or, with `heads`, over each head's columns.
template <class Backend>
Tensor<Backend> softmax(const Tensor<Backend>& x, Index heads = 1) {
  require(heads > 0 && x.cols() > 0 && x.cols() % heads == 0, "softmax: ", x.cols(),
          " columns do not divide into ", heads, " heads");
  const auto rows = reshape(x, {x.rows() * heads, x.cols() / heads});
  const auto peaks = detail::result<Backend>({stop_gradient(x)}, {rows.rows(), 1});
  Backend::for_each(rows.rows(), 1, detail::RowPeak<Backend>{detail::write(peaks), detail::read(rows)});
  const auto exponentials = exp(rows - peaks);
  return reshape(exponentials / sum(exponentials, 1), x.shape());
}

}  // namespace attnpos
