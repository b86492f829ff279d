#pragma once

#include <type_traits>

#include "attnpos/core/tensor.hpp"

namespace attnpos {

/// A caller's array of [sequences, heads, tokens, head size] with any strides, in elements.
template <class T>
struct StridedHeads {
  T* data = nullptr;
  Index sequences = 1;
  Index heads = 1;
  Index tokens = 0;
  Index head_size = 0;
  // The defaults describe a compact array in that order.
  Index sequence_stride = heads * tokens * head_size;
  Index head_stride = tokens * head_size;
  Index token_stride = head_size;
  Index channel_stride = 1;

  Shape shape() const { return {sequences * tokens, heads * head_size}; }

  T& operator()(Index row, Index col) const {
    return data[row / tokens * sequence_stride + row % tokens * token_stride + col / head_size * head_stride +
                col % head_size * channel_stride];
  }

  /// An Eigen expression of [sequences * tokens, heads * head size], as attention takes it.
  auto matrix() const {
    return RowMajorMatrix<std::remove_const_t<T>>::NullaryExpr(
        shape().rows, shape().cols, [array = *this](Index r, Index c) { return array(r, c); });
  }

  /// Writes such a matrix back.
  template <class Derived>
  void assign(const Eigen::DenseBase<Derived>& values) const {
    const Shape given{values.rows(), values.cols()};
    require(given == shape(), "StridedHeads: the array holds ", shape(), ", but was given ", given);
    const auto& evaluated = values.eval();
    for (Index r = 0; r < given.rows; ++r) {
      for (Index c = 0; c < given.cols; ++c) (*this)(r, c) = static_cast<T>(evaluated(r, c));
    }
  }
};

}  // namespace attnpos
