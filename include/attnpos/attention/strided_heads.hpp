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
    return RowMajorMatrix<std::remove_const_t<T>>::NullaryExpr(shape().rows, shape().cols, Reader{*this});
  }

  /// Writes such a matrix back.
  template <class Derived>
  void assign(const Eigen::DenseBase<Derived>& values) const {
    const Shape given{values.rows(), values.cols()};
    require(given == shape(), "StridedHeads: the array holds ", shape(), ", but was given ", given);
    const auto& evaluated = values.eval();
    for_each([&](Index r, Index c, T& element) { element = static_cast<T>(evaluated(r, c)); });
  }

 private:
  struct Reader {
    StridedHeads array;
    std::remove_const_t<T> operator()(Index r, Index c) const { return array(r, c); }

    /// How a tensor reads the whole.
    template <class Scalar>
    void copy_rows_to(Scalar* rows) const {
      array.for_each([=, cols = array.shape().cols](Index r, Index c, T& element) {
        rows[r * cols + c] = static_cast<Scalar>(element);
      });
    }
  };

  /// Calls `body(row, column, element)` with no division.
  template <class Body>
  void for_each(const Body& body) const {
    for (Index s = 0; s < sequences; ++s) {
      for (Index h = 0; h < heads; ++h) {
        for (Index t = 0; t < tokens; ++t) {
          T* const channels = data + s * sequence_stride + h * head_stride + t * token_stride;
          for (Index c = 0; c < head_size; ++c)
            body(s * tokens + t, h * head_size + c, channels[c * channel_stride]);
        }
      }
    }
  }
};

}  // namespace attnpos
