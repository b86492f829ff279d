#pragma once

#include <type_traits>

#include "attnpos/core/index.hpp"

namespace attnpos::detail {

/// A row-major matrix in a backend's memory. The backend is part of the type, so host and device
/// pointers cannot be mixed up. A stride of 0 repeats one row; a default view stands for "absent".
template <class T, class Backend>
struct BasicView {
  T* data = nullptr;
  Index rows = 0;
  Index cols = 0;
  Index stride = 0;

  ATTNPOS_HOST_DEVICE explicit operator bool() const { return data != nullptr; }
  ATTNPOS_HOST_DEVICE T* row(Index r) const { return data + r * stride; }
  ATTNPOS_HOST_DEVICE T& operator()(Index r, Index c) const { return data[r * stride + c]; }
  ATTNPOS_HOST_DEVICE T& operator[](Index c) const { return data[c]; }

  ATTNPOS_HOST_DEVICE BasicView block(Range r, Range c) const {
    return data == nullptr ? BasicView{} : BasicView{row(r.begin) + c.begin, r.size(), c.size(), stride};
  }
  ATTNPOS_HOST_DEVICE BasicView row_range(Range r) const { return block(r, {0, cols}); }
  ATTNPOS_HOST_DEVICE BasicView col_range(Range c) const { return block({0, rows}, c); }

  template <class U, std::enable_if_t<std::is_same_v<U, const T> && !std::is_const_v<T>, int> = 0>
  ATTNPOS_HOST_DEVICE operator BasicView<U, Backend>() const {
    return {data, rows, cols, stride};
  }
};

/// Of a backend that may be only declared.
template <template <class> class Backend, class S>
S scalar_of(const Backend<S>*);
template <class Backend>
using ScalarOf = decltype(scalar_of(static_cast<const Backend*>(nullptr)));

template <class Backend>
using View = BasicView<typename Backend::Scalar, Backend>;
template <class Backend>
using ConstView = BasicView<const typename Backend::Scalar, Backend>;
/// One row of indices.
template <class Backend>
using IndexView = BasicView<const Index, Backend>;

/// One side of a matrix product.
template <class Backend>
struct Factor {
  BasicView<const ScalarOf<Backend>, Backend> matrix;
  bool transposed = false;
  Index rows() const { return transposed ? matrix.cols : matrix.rows; }
  Index cols() const { return transposed ? matrix.rows : matrix.cols; }
};

}  // namespace attnpos::detail
