#pragma once

#include <Eigen/Core>
#include <functional>
#include <memory>
#include <ostream>
#include <utility>
#include <vector>

#include "attnpos/core/workspace.hpp"

static_assert(EIGEN_VERSION_AT_LEAST(3, 4, 0), "attnpos needs Eigen 3.4 or later");

namespace attnpos {

template <class Scalar>
using HostMatrix = Eigen::Matrix<Scalar, Eigen::Dynamic, Eigen::Dynamic>;

struct Shape {
  Index rows = 0;
  Index cols = 0;
  bool operator==(const Shape&) const = default;
  friend std::ostream& operator<<(std::ostream& out, const Shape& shape) {
    return out << shape.rows << " x " << shape.cols;
  }
};

namespace detail {

template <class Scalar>
using RowMajorMatrix = Eigen::Matrix<Scalar, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

/// What the tensors of one tape share.
template <class Backend>
struct Recording {
  Workspace<Backend> workspace = Workspace<Backend>::pooled();
  std::vector<std::function<void()>> backward_steps;
};

template <class Backend>
struct TensorState {
  Values<Backend> values;
  std::shared_ptr<Recording<Backend>> recording;  // null outside a tape
  std::shared_ptr<Values<Backend>> gradient;      // null for a constant; empty until a gradient arrives
};

template <class Backend, class Derived>
Values<Backend> upload_matrix(const Workspace<Backend>& workspace, const Eigen::DenseBase<Derived>& matrix) {
  using Scalar = typename Backend::Scalar;
  if constexpr (Backend::host_memory) {
    auto values = workspace.allocate(matrix.rows(), matrix.cols());
    Eigen::Map<RowMajorMatrix<Scalar>>(values.data(), values.rows, values.cols) =
        matrix.derived().matrix().template cast<Scalar>();
    return values;
  } else {
    const RowMajorMatrix<Scalar> host = matrix.derived().matrix().template cast<Scalar>();
    return workspace.upload(host.data(), host.rows(), host.cols());
  }
}

}  // namespace detail

/// A matrix on a backend. Copies share the values, and operations never change their inputs.
template <class Backend>
class Tensor {
 public:
  using Scalar = typename Backend::Scalar;

  /// An absent tensor, for optional arguments.
  Tensor() = default;

  /// A constant with the values of any Eigen expression.
  template <class Derived>
  explicit Tensor(const Eigen::DenseBase<Derived>& matrix)
      : state_{detail::upload_matrix(detail::Workspace<Backend>{}, matrix), {}, {}} {}

  explicit Tensor(detail::TensorState<Backend> state) : state_(std::move(state)) {}

  explicit operator bool() const { return static_cast<bool>(state_.values); }
  Index rows() const { return state_.values.rows; }
  Index cols() const { return state_.values.cols; }
  Index size() const { return state_.values.size(); }
  Shape shape() const { return {rows(), cols()}; }

  /// Whether a tape follows this tensor's gradient.
  bool tracked() const { return state_.gradient != nullptr; }

  /// The values row by row, on the host.
  std::vector<Scalar> to_vector() const {
    std::vector<Scalar> host(static_cast<std::size_t>(size()));
    if (size() > 0) Backend::download(host.data(), state_.values.data(), host.size() * sizeof(Scalar));
    return host;
  }

  HostMatrix<Scalar> to_matrix() const {
    using Rows = Eigen::Map<const detail::RowMajorMatrix<Scalar>>;
    if constexpr (Backend::host_memory) {
      return Rows(state_.values.data(), rows(), cols());
    } else {
      return Rows(to_vector().data(), rows(), cols());
    }
  }

  Scalar item() const {
    require(size() == 1, "item: expected a 1 x 1 tensor, got ", shape());
    return to_vector()[0];
  }

  friend const detail::TensorState<Backend>& detail_state(const Tensor& tensor) { return tensor.state_; }

 private:
  detail::TensorState<Backend> state_;
};

namespace detail {

template <class Backend>
ConstView<Backend> read(const Tensor<Backend>& tensor) {
  return detail_state(tensor).values.view();
}

/// For the operation that makes the tensor, and for its owner (a parameter, a cache).
template <class Backend>
View<Backend> write(const Tensor<Backend>& tensor) {
  return detail_state(tensor).values.view();
}

template <class Backend>
Tensor<Backend> constant(Values<Backend> values) {
  return Tensor<Backend>(TensorState<Backend>{std::move(values), {}, {}});
}

template <class Backend>
Workspace<Backend> workspace_of(const Tensor<Backend>& tensor) {
  const auto& recording = detail_state(tensor).recording;
  return recording ? recording->workspace : Workspace<Backend>{};
}

}  // namespace detail
}  // namespace attnpos
