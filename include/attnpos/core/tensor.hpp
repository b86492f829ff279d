#pragma once

#include <Eigen/Core>
#include <atomic>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

#include "attnpos/core/workspace.hpp"

static_assert(EIGEN_VERSION_AT_LEAST(3, 4, 0), "attnpos needs Eigen 3.4 or later");

namespace attnpos {

template <class Scalar>
using HostMatrix = Eigen::Matrix<Scalar, Eigen::Dynamic, Eigen::Dynamic>;

/// The order in which tensors hold their numbers, so it is copied fastest.
template <class Scalar>
using RowMajorMatrix = Eigen::Matrix<Scalar, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

struct Shape {
  Index rows = 0;
  Index cols = 0;
  bool operator==(const Shape&) const = default;
  friend std::ostream& operator<<(std::ostream& out, const Shape& shape) {
    return out << shape.rows << " x " << shape.cols;
  }
};

namespace detail {

/// Counts the changes to a parameter, so that what was computed from older values can be refused.
struct Revision {
  std::string name;
  std::shared_ptr<std::atomic<Index>> of_model;  // the changes to all of its model's parameters
  Index count = 0;
  std::optional<bool> frozen = {};  // absent until the program says

  void advance() {
    ++count;
    if (of_model) ++*of_model;
  }
};

/// What the tensors of one tape share. Steps are numbered from the tape's start, across all passes.
template <class Backend>
struct Recording {
  struct Read {
    std::shared_ptr<const Revision> parameter;
    Index count;
    Index step;
  };

  Workspace<Backend> workspace = Workspace<Backend>::pooled();
  std::vector<std::function<void()>> backward_steps;
  std::vector<Read> reads;  // of parameters, by those steps
  Index forgotten = 0;      // the steps before them
  bool open = true;         // false once the tape is gone

  Index next_step() const { return forgotten + std::ssize(backward_steps); }
  /// Runs and forgets the latest steps, until `count` are left.
  void run_back_to(std::size_t count) {
    while (backward_steps.size() > count) {
      const auto step = std::move(backward_steps.back());
      backward_steps.pop_back();
      ++forgotten;
      step();
    }
  }
  void forget() {
    forgotten = next_step();
    backward_steps.clear();
    reads.clear();
  }
};

template <class Backend>
struct TensorState {
  Values<Backend> values;
  std::shared_ptr<Recording<Backend>> recording;  // null outside a tape
  std::shared_ptr<Values<Backend>> gradient;      // null for a constant; empty until a gradient arrives
  std::shared_ptr<Revision> revision = {};        // null unless the values are a parameter's
  Index first_step = (std::numeric_limits<Index>::max)();  // the earliest that its gradient passes through
};

/// The matrix as it lies in memory, a row for each of its inner vectors. Absent if a kernel cannot read it
/// there.
template <class Backend, class Derived>
ConstView<Backend> stored_vectors([[maybe_unused]] const Derived& matrix) {
  if constexpr (Backend::host_memory && std::is_same_v<typename Derived::Scalar, typename Backend::Scalar> &&
                (Derived::Flags & Eigen::DirectAccessBit) != 0) {
    const Index stride = matrix.outerSize() > 1 ? matrix.outerStride() : matrix.innerSize();
    if (matrix.size() > 0 && matrix.innerStride() == 1 && stride >= matrix.innerSize())
      return {matrix.data(), matrix.outerSize(), matrix.innerSize(), stride};
  }
  return {};
}

template <class Backend, class Derived>
Values<Backend> rows_in_place(const Derived& matrix) {
  using Scalar = typename Backend::Scalar;
  const ConstView<Backend> stored = stored_vectors<Backend>(matrix);
  if (!stored || !Derived::IsRowMajor) return {};
  return {
      {std::make_shared<char>(), const_cast<Scalar*>(stored.data)}, stored.rows, stored.cols, stored.stride};
}

template <class Backend, class Derived>
Values<Backend> upload_matrix(const Workspace<Backend>& workspace, const Eigen::DenseBase<Derived>& matrix) {
  using Scalar = typename Backend::Scalar;
  if constexpr (Backend::host_memory) {
    auto values = workspace.allocate(matrix.rows(), matrix.cols());
    if constexpr (requires { matrix.derived().functor().copy_rows_to(values.data()); }) {
      matrix.derived().functor().copy_rows_to(values.data());
    } else if (const ConstView<Backend> stored = stored_vectors<Backend>(matrix.derived())) {
      Derived::IsRowMajor ? Backend::copy(values.view(), stored) : Backend::transpose(values.view(), stored);
    } else {
      Eigen::Map<RowMajorMatrix<Scalar>>(values.data(), values.rows, values.cols) =
          matrix.derived().matrix().template cast<Scalar>();
    }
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

  /// A constant that reads the caller's rows in place, in the backend's memory: on the device for Cuda. They
  /// lie `stride` numbers apart, or with 0, without gaps. They must stay as they are for as long as the
  /// tensor, or a backward pass through it, is in use.
  static Tensor wrap(const Scalar* data, Shape shape, Index stride = 0) {
    require(data != nullptr, "Tensor::wrap: the address is null");
    return Tensor(detail::TensorState<Backend>{{{std::make_shared<char>(), const_cast<Scalar*>(data)},
                                                shape.rows,
                                                shape.cols,
                                                checked_stride(shape, stride)},
                                               {},
                                               {}});
  }

  /// Writes the rows into the caller's memory, as `wrap` reads them. On a device it joins the queue.
  void copy_to(Scalar* data, Index stride = 0) const {
    require(data != nullptr && *this, "Tensor::copy_to: the address is null, or the tensor absent");
    Backend::copy({data, rows(), cols(), checked_stride(shape(), stride)}, state_.values.view());
  }

  explicit Tensor(detail::TensorState<Backend> state) : state_(std::move(state)) {}

  // Inlined, their four shared pointers would lengthen every user's compile time.
  [[gnu::noinline]] Tensor(const Tensor&) = default;
  Tensor(Tensor&&) noexcept = default;
  [[gnu::noinline]] Tensor& operator=(const Tensor&) = default;
  [[gnu::noinline]] Tensor& operator=(Tensor&&) noexcept = default;
  [[gnu::noinline]] ~Tensor() = default;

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
    const Index pieces = state_.values.stride == cols() ? 1 : rows();
    for (Index n = 0; n < pieces && size() > 0; ++n)
      Backend::download(&host[n * cols()], state_.values.view().row(n),
                        host.size() / pieces * sizeof(Scalar));
    return host;
  }

  /// `to_matrix<RowMajorMatrix<Scalar>>()` saves turning the values.
  template <class Matrix = HostMatrix<Scalar>>
  Matrix to_matrix() const {
    if constexpr (Backend::host_memory) {
      Matrix matrix;
      matrix.resize(rows(), cols());
      const detail::View<Backend> stored{matrix.data(), matrix.outerSize(), matrix.innerSize(),
                                         matrix.innerSize()};
      Matrix::IsRowMajor ? Backend::copy(stored, state_.values.view())
                         : Backend::transpose(stored, state_.values.view());
      return matrix;
    } else {
      return Eigen::Map<const RowMajorMatrix<Scalar>>(to_vector().data(), rows(), cols());
    }
  }

  Scalar item() const {
    require(size() == 1, "item: expected a 1 x 1 tensor, got ", shape());
    return to_vector()[0];
  }

  friend const detail::TensorState<Backend>& detail_state(const Tensor& tensor) { return tensor.state_; }

 private:
  static Index checked_stride(Shape shape, Index stride) {
    require(shape.rows >= 0 && shape.cols >= 0 && (stride == 0 || stride >= shape.cols), "a matrix of ",
            shape, " cannot have a stride of ", stride);
    return stride == 0 ? shape.cols : stride;
  }

  detail::TensorState<Backend> state_;
};

namespace detail {

template <class Backend>
ConstView<Backend> read(const Tensor<Backend>& tensor) {
  return detail_state(tensor).values.view();
}

/// For the operation that makes the tensor, and for its owner (an optimiser, a cache).
template <class Backend>
View<Backend> write(const Tensor<Backend>& tensor) {
  return detail_state(tensor).values.view();
}

/// Like `write`, for a tensor that may be a parameter's.
template <class Backend>
View<Backend> revise(const Tensor<Backend>& tensor) {
  if (const auto& revision = detail_state(tensor).revision) revision->advance();
  return write(tensor);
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
