#pragma once

#include "attnpos/ops/broadcast.hpp"

// Comparisons, which give constants of 1 and 0, and choosing by them. All broadcast.
namespace attnpos {
namespace detail {

template <class Backend>
struct Compare {
  View<Backend> out;
  Repeated<Backend> a, b;
  bool or_equal;
  ATTNPOS_HOST_DEVICE void operator()(Index r, Index c) const {
    out(r, c) = (or_equal ? a(r, c) <= b(r, c) : a(r, c) < b(r, c)) ? 1 : 0;
  }
};

/// An absent side is 0.
template <class Backend>
struct Choose {
  View<Backend> out;
  Repeated<Backend> condition, yes, no;
  ATTNPOS_HOST_DEVICE void operator()(Index r, Index c) const {
    const Repeated<Backend>& chosen = condition(r, c) != 0 ? yes : no;
    out(r, c) = chosen.source ? chosen(r, c) : 0;
  }
};

template <class Backend>
Tensor<Backend> less(const Tensor<Backend>& a, const Tensor<Backend>& b, bool or_equal) {
  auto y = result<Backend>({stop_gradient(a), stop_gradient(b)}, broadcast("compare", a.shape(), b.shape()));
  Backend::for_each(y.rows(), y.cols(), Compare<Backend>{write(y), {read(a)}, {read(b)}, or_equal});
  return y;
}

template <class Backend>
Tensor<Backend> choose(const Tensor<Backend>& condition, const Tensor<Backend>& yes,
                       const Tensor<Backend>& no) {
  auto y =
      result<Backend>({stop_gradient(condition), yes, no},
                      broadcast("where", broadcast("where", condition.shape(), yes.shape()), no.shape()));
  Backend::for_each(y.rows(), y.cols(),
                    Choose<Backend>{write(y), {read(condition)}, {read(yes)}, {read(no)}});
  on_backward(y, [condition, yes = without_values(yes), no = without_values(no),
                  workspace = workspace_of(y)](const Values<Backend>& dy) {
    const auto send = [&](const Tensor<Backend>& x, ConstView<Backend> if_yes, ConstView<Backend> if_no) {
      if (!x.tracked()) return;
      const auto full = workspace.allocate(dy.rows, dy.cols);
      Backend::for_each(dy.rows, dy.cols, Choose<Backend>{full.view(), {read(condition)}, {if_yes}, {if_no}});
      add_gradient(x, sum_to(workspace, full, x.shape()));
    };
    send(yes, dy.view(), {});
    send(no, {}, dy.view());
  });
  return y;
}

}  // namespace detail

// clang-format off
template <class B, detail::OperandOf<B> T> Tensor<B> operator<(const Tensor<B>& a, const T& b) { return detail::less(a, detail::operand(b, a), false); }
template <class B, detail::OperandOf<B> T> Tensor<B> operator<=(const Tensor<B>& a, const T& b) { return detail::less(a, detail::operand(b, a), true); }
template <class B, detail::OperandOf<B> T> Tensor<B> operator>(const Tensor<B>& a, const T& b) { return detail::less(detail::operand(b, a), a, false); }
template <class B, detail::OperandOf<B> T> Tensor<B> operator>=(const Tensor<B>& a, const T& b) { return detail::less(detail::operand(b, a), a, true); }
template <class B> Tensor<B> operator<(double a, const Tensor<B>& b) { return b > a; }
template <class B> Tensor<B> operator<=(double a, const Tensor<B>& b) { return b >= a; }
template <class B> Tensor<B> operator>(double a, const Tensor<B>& b) { return b < a; }
template <class B> Tensor<B> operator>=(double a, const Tensor<B>& b) { return b <= a; }
// clang-format on

/// `yes` where the condition is not 0, else `no`; each is a tensor or a number. The side that is not chosen
/// may hold anything, even NaN.
template <class Backend, detail::OperandOf<Backend> Yes, detail::OperandOf<Backend> No>
Tensor<Backend> where(const Tensor<Backend>& condition, const Yes& yes, const No& no) {
  return detail::choose(condition, detail::operand(yes, condition), detail::operand(no, condition));
}

}  // namespace attnpos
