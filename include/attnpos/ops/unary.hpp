#pragma once

#include <cmath>

#include "attnpos/core/gradient.hpp"

// Element-wise functions. Each is a value and a slope, which every backend runs through `for_each`.
namespace attnpos {
namespace detail {

struct Exp {
  template <class S>
  ATTNPOS_HOST_DEVICE S value(S x) const {
    return std::exp(x);
  }
  template <class S>
  ATTNPOS_HOST_DEVICE S slope(S x) const {
    return std::exp(x);
  }
};
struct Log {
  template <class S>
  ATTNPOS_HOST_DEVICE S value(S x) const {
    return std::log(x);
  }
  template <class S>
  ATTNPOS_HOST_DEVICE S slope(S x) const {
    return 1 / x;
  }
};
struct Abs {
  template <class S>
  ATTNPOS_HOST_DEVICE S value(S x) const {
    return x < 0 ? -x : x;
  }
  template <class S>
  ATTNPOS_HOST_DEVICE S slope(S x) const {
    return x < 0 ? S{-1} : x > 0 ? S{1} : S{0};
  }
};
struct Sin {
  template <class S>
  ATTNPOS_HOST_DEVICE S value(S x) const {
    return std::sin(x);
  }
  template <class S>
  ATTNPOS_HOST_DEVICE S slope(S x) const {
    return std::cos(x);
  }
};
struct Cos {
  template <class S>
  ATTNPOS_HOST_DEVICE S value(S x) const {
    return std::cos(x);
  }
  template <class S>
  ATTNPOS_HOST_DEVICE S slope(S x) const {
    return -std::sin(x);
  }
};
struct Tanh {
  template <class S>
  ATTNPOS_HOST_DEVICE S value(S x) const {
    return std::tanh(x);
  }
  template <class S>
  ATTNPOS_HOST_DEVICE S slope(S x) const {
    return 1 - value(x) * value(x);
  }
};
struct Sigmoid {
  template <class S>
  ATTNPOS_HOST_DEVICE S value(S x) const {
    return 1 / (1 + std::exp(smaller<S>(-x, 80)));
  }
  template <class S>
  ATTNPOS_HOST_DEVICE S slope(S x) const {
    return value(x) * value(-x);
  }
};
struct Softplus {
  template <class S>
  ATTNPOS_HOST_DEVICE S value(S x) const {
    return larger<S>(x, 0) + std::log1p(std::exp(x < 0 ? x : -x));
  }
  template <class S>
  ATTNPOS_HOST_DEVICE S slope(S x) const {
    return Sigmoid{}.value(x);
  }
};
struct Affine {
  double factor;
  double shift;
  template <class S>
  ATTNPOS_HOST_DEVICE S value(S x) const {
    return static_cast<S>(factor) * x + static_cast<S>(shift);
  }
  template <class S>
  ATTNPOS_HOST_DEVICE S slope(S) const {
    return static_cast<S>(factor);
  }
};
struct Power {
  double exponent;
  template <class S>
  ATTNPOS_HOST_DEVICE S value(S x) const {
    return std::pow(x, static_cast<S>(exponent));
  }
  template <class S>
  ATTNPOS_HOST_DEVICE S slope(S x) const {
    return static_cast<S>(exponent) * std::pow(x, static_cast<S>(exponent - 1));
  }
};

/// out = f(x), or with `dy` its gradient.
template <class Backend, class Function>
struct ApplyUnary {
  Function function;
  View<Backend> out;
  ConstView<Backend> x;
  ConstView<Backend> dy;
  ATTNPOS_HOST_DEVICE void operator()(Index r, Index c) const {
    out(r, c) = dy ? dy(r, c) * function.slope(x(r, c)) : function.value(x(r, c));
  }
};

template <class Backend, class Function>
Tensor<Backend> unary(const Tensor<Backend>& x, Function function) {
  auto y = result<Backend>({x}, x.shape());
  Backend::for_each(x.rows(), x.cols(), ApplyUnary<Backend, Function>{function, write(y), read(x), {}});
  on_backward(y, [x, function](const Values<Backend>& dy) {
    const auto dx = reuse(dy, workspace_of(x));
    Backend::for_each(x.rows(), x.cols(),
                      ApplyUnary<Backend, Function>{function, dx.view(), read(x), dy.view()});
    add_gradient(x, dx);
  });
  return y;
}

}  // namespace detail

// clang-format off
template <class B> Tensor<B> exp(const Tensor<B>& x) { return detail::unary(x, detail::Exp{}); }
template <class B> Tensor<B> log(const Tensor<B>& x) { return detail::unary(x, detail::Log{}); }
template <class B> Tensor<B> abs(const Tensor<B>& x) { return detail::unary(x, detail::Abs{}); }
template <class B> Tensor<B> sin(const Tensor<B>& x) { return detail::unary(x, detail::Sin{}); }
template <class B> Tensor<B> cos(const Tensor<B>& x) { return detail::unary(x, detail::Cos{}); }
template <class B> Tensor<B> tanh(const Tensor<B>& x) { return detail::unary(x, detail::Tanh{}); }
template <class B> Tensor<B> sigmoid(const Tensor<B>& x) { return detail::unary(x, detail::Sigmoid{}); }
template <class B> Tensor<B> softplus(const Tensor<B>& x) { return detail::unary(x, detail::Softplus{}); }
template <class B> Tensor<B> pow(const Tensor<B>& x, double p) { return detail::unary(x, detail::Power{p}); }

template <class B> Tensor<B> operator*(const Tensor<B>& x, double a) { return detail::unary(x, detail::Affine{a, 0}); }
template <class B> Tensor<B> operator+(const Tensor<B>& x, double a) { return detail::unary(x, detail::Affine{1, a}); }
template <class B> Tensor<B> operator-(double a, const Tensor<B>& x) { return detail::unary(x, detail::Affine{-1, a}); }
template <class B> Tensor<B> operator*(double a, const Tensor<B>& x) { return x * a; }
template <class B> Tensor<B> operator+(double a, const Tensor<B>& x) { return x + a; }
template <class B> Tensor<B> operator-(const Tensor<B>& x, double a) { return x + -a; }
template <class B> Tensor<B> operator-(const Tensor<B>& x) { return x * -1.0; }
template <class B> Tensor<B> operator/(const Tensor<B>& x, double a) { return x * (1 / a); }
template <class B> Tensor<B> operator/(double a, const Tensor<B>& x) { return pow(x, -1.0) * a; }
template <class B> Tensor<B> sqrt(const Tensor<B>& x) { return pow(x, 0.5); }
// clang-format on

template <class Backend, detail::Number N>
Tensor<Backend> pow(N base, const Tensor<Backend>& x) {
  require(base > 0, "pow: a tensor as the exponent needs a positive base, got ", base);
  return exp(x * std::log(static_cast<double>(base)));
}

}  // namespace attnpos
