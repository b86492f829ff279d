#pragma once

#include "attnpos/ops/broadcast.hpp"

// Element-wise arithmetic. As in NumPy, a single row or column is repeated to fit the other side.
namespace attnpos {
namespace detail {

template <class S>
struct ValueAndSlopes {
  S value, left, right;
};

struct Plus {
  template <class S>
  ATTNPOS_HOST_DEVICE ValueAndSlopes<S> operator()(S a, S b) const {
    return {a + b, 1, 1};
  }
};
struct Minus {
  template <class S>
  ATTNPOS_HOST_DEVICE ValueAndSlopes<S> operator()(S a, S b) const {
    return {a - b, 1, -1};
  }
};
struct Times {
  template <class S>
  ATTNPOS_HOST_DEVICE ValueAndSlopes<S> operator()(S a, S b) const {
    return {a * b, b, a};
  }
};
struct Over {
  template <class S>
  ATTNPOS_HOST_DEVICE ValueAndSlopes<S> operator()(S a, S b) const {
    return {a / b, 1 / b, -a / b / b};
  }
};
struct Maximum {
  template <class S>
  ATTNPOS_HOST_DEVICE ValueAndSlopes<S> operator()(S a, S b) const {
    return a < b ? ValueAndSlopes<S>{b, 0, 1} : ValueAndSlopes<S>{a, 1, 0};
  }
};

struct Minimum {
  template <class S>
  ATTNPOS_HOST_DEVICE ValueAndSlopes<S> operator()(S a, S b) const {
    return b < a ? ValueAndSlopes<S>{b, 0, 1} : ValueAndSlopes<S>{a, 1, 0};
  }
};

enum class Wanted { value, left_gradient, right_gradient };

template <class Backend, class Function>
struct ApplyBinary {
  Wanted wanted;
  View<Backend> out;
  Repeated<Backend> a, b;
  ConstView<Backend> dy;
  ATTNPOS_HOST_DEVICE void operator()(Index r, Index c) const {
    const auto at = Function{}(a(r, c), b(r, c));
    out(r, c) = wanted == Wanted::value ? at.value
                                        : dy(r, c) * (wanted == Wanted::left_gradient ? at.left : at.right);
  }
};

template <class Function, class Backend>
Tensor<Backend> binary(const char* name, const Tensor<Backend>& a, const Tensor<Backend>& b) {
  auto y = result<Backend>({a, b}, broadcast(name, a.shape(), b.shape()));
  const auto apply = [a, b](Wanted wanted, View<Backend> out, ConstView<Backend> dy) {
    Backend::for_each(out.rows, out.cols,
                      ApplyBinary<Backend, Function>{wanted, out, {read(a)}, {read(b)}, dy});
  };
  apply(Wanted::value, write(y), {});
  on_backward(y, [=, workspace = workspace_of(y)](const Values<Backend>& dy) {
    for (const auto& [x, wanted] :
         {std::pair{a, Wanted::left_gradient}, std::pair{b, Wanted::right_gradient}}) {
      if (!x.tracked()) continue;
      const auto full = workspace.allocate(dy.rows, dy.cols);
      apply(wanted, full.view(), dy.view());
      add_gradient(x, sum_to(workspace, full, x.shape()));
    }
  });
  return y;
}

}  // namespace detail

template <class Backend>
Tensor<Backend> operator+(const Tensor<Backend>& a, const Tensor<Backend>& b) {
  if (a.shape() != b.shape()) return detail::binary<detail::Plus>("add", a, b);
  // The residual connection: both sides share the gradient, and no values are kept.
  auto y = detail::result<Backend>({a, b}, a.shape());
  Backend::add(detail::write(y), detail::read(a), detail::read(b));
  detail::on_backward(
      y, [a = detail::without_values(a), b = detail::without_values(b)](const detail::Values<Backend>& dy) {
        detail::add_gradient(a, dy);
        detail::add_gradient(b, dy);
      });
  return y;
}

template <class Backend>
Tensor<Backend> operator-(const Tensor<Backend>& a, const Tensor<Backend>& b) {
  return detail::binary<detail::Minus>("subtract", a, b);
}

template <class Backend>
Tensor<Backend> operator*(const Tensor<Backend>& a, const Tensor<Backend>& b) {
  return detail::binary<detail::Times>("multiply", a, b);
}

template <class Backend>
Tensor<Backend> operator/(const Tensor<Backend>& a, const Tensor<Backend>& b) {
  return detail::binary<detail::Over>("divide", a, b);
}

template <class Backend>
Tensor<Backend> maximum(const Tensor<Backend>& a, const Tensor<Backend>& b) {
  return detail::binary<detail::Maximum>("maximum", a, b);
}

template <class Backend>
Tensor<Backend> minimum(const Tensor<Backend>& a, const Tensor<Backend>& b) {
  return detail::binary<detail::Minimum>("minimum", a, b);
}

// clang-format off
template <class B, detail::Number N> Tensor<B> maximum(const Tensor<B>& a, N b) { return maximum(a, detail::operand(b, a)); }
template <class B, detail::Number N> Tensor<B> maximum(N a, const Tensor<B>& b) { return maximum(b, a); }
template <class B, detail::Number N> Tensor<B> minimum(const Tensor<B>& a, N b) { return minimum(a, detail::operand(b, a)); }
template <class B, detail::Number N> Tensor<B> minimum(N a, const Tensor<B>& b) { return minimum(b, a); }
// clang-format on

/// Each bound is a tensor or a number. At a bound, the gradient goes to `x`.
template <class Backend, detail::OperandOf<Backend> Low, detail::OperandOf<Backend> High>
Tensor<Backend> clamp(const Tensor<Backend>& x, const Low& low, const High& high) {
  if constexpr (std::is_arithmetic_v<Low> && std::is_arithmetic_v<High>)
    require(low <= high, "clamp: the lower bound ", low, " is above the upper one ", high);
  return minimum(maximum(x, low), high);
}

}  // namespace attnpos
