#pragma once

#include <Eigen/Core>

#include "attnpos/backend/arguments.hpp"
#include "attnpos/backend/cpu/threads.hpp"
#include "attnpos/kernel/cpu/float_functions.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

template <class V>
V logistic(const V& x) {
  return if_less(x, V(-exponent_limit<typename V::Scalar>), V(0), V(1) / (V(1) + flushed_exp(-x)));
}

#pragma GCC diagnostic push
#ifndef __clang__  // GCC 12 warns about the undefined operands within its own AVX-512 intrinsics
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
/// Compilers take a vector's roots one by one, to set errno.
template <class V>
[[gnu::flatten]] V root_by_eigen(const V& x) {
  Eigen::Array<typename V::Scalar, V::size, 1> lanes;
  x.store(lanes.data());
  lanes = lanes.sqrt();
  return V::load(lanes.data());
}
#pragma GCC diagnostic pop

/// out = formula(inputs...) over matrices of one shape; a vector of it costs about `cycles`.
template <class S, class Formula, class... Inputs>
void map(Rows<S> out, Index cycles, Formula formula, Inputs... inputs) {
  parallel_for(out.rows, divide_up(out.cols * cycles, Vector<S>::size), [&](Index r) {
    [&](S* to, Index count, const auto*... from) {
      sweep<S>(count, [=]<class V>(V, Index c) { formula(V::load(from + c)...).store(to + c); });
    }(out.row(r), out.cols, inputs.row(r)...);
  });
}

template <class S>
void activate(Activation kind, Rows<S> y, ConstRows<S> input) {
  if (kind == Activation::relu)
    return map(
        y, 2, []<class V>(V x) { return if_less(x, V(0), V(0), x); }, input);
  const auto softplus = []<class V>(V x) {
    return maximum(x, V(0)) + log_of_one_plus_fraction(flushed_exp(minimum(x, V(0) - x)));
  };
  if (kind == Activation::softplus) return map(y, 30, softplus, input);
  if (kind == Activation::silu)
    return map(
        y, 16, [](auto x) { return x * logistic(x); }, input);
  if (kind == Activation::gelu_exact)
    return map(
        y, 200, [](auto x) { return x * x.lane_by_lane(normal_cdf<S>); }, input);
  map(
      y, 20,
      []<class V>(V x) { return x * logistic(x * multiply_add(x * x, S(gelu_cubic), S(gelu_linear))); },
      input);
}

template <class S>
void activate_backward(Activation kind, Rows<S> input_gradient, ConstRows<S> input,
                       ConstRows<S> output_gradient) {
  const auto relu = []<class V>(V x, V dy) { return if_less(V(0), x, dy, V(0)); };
  const auto gelu = []<class V>(V x, V dy) {
    const V gate = logistic(x * multiply_add(x * x, S(gelu_cubic), S(gelu_linear)));
    const V inner_slope = multiply_add(x * x, S(3 * gelu_cubic), S(gelu_linear));
    return dy * gate * multiply_add(x * (V(1) - gate), inner_slope, V(1));
  };
  if (kind == Activation::relu) return map(input_gradient, 3, relu, input, output_gradient);
  const auto silu = []<class V>(V x, V dy) {
    const V gate = logistic(x);
    return dy * gate * multiply_add(x, V(1) - gate, V(1));
  };
  const auto exact = [](auto x, auto dy) { return dy * x.lane_by_lane(gelu_exact_slope<S>); };
  const auto softplus = [](auto x, auto dy) { return dy * logistic(x); };
  if (kind == Activation::softplus) return map(input_gradient, 16, softplus, input, output_gradient);
  if (kind == Activation::silu) return map(input_gradient, 20, silu, input, output_gradient);
  if (kind == Activation::gelu_exact) return map(input_gradient, 300, exact, input, output_gradient);
  map(input_gradient, 24, gelu, input, output_gradient);
}

template <class S>
void adam(const AdamStep<S>& step, Rows<S> weights, ConstRows<S> gradient, Rows<S> mean, Rows<S> square) {
  parallel_for(weights.rows, weights.cols * AdamStep<S>::cycles_per_number, [&](Index r) {
    sweep<S>(weights.cols, [=]<class V>(V, Index c) {
      const V w = V::load(&weights(r, c));
      const V g = V::load(&gradient(r, c)) * step.gradient_scale + w * step.coupled_decay;
      const V m = V::load(&mean(r, c)) * step.beta1 + g * (1 - step.beta1);
      const V v = V::load(&square(r, c)) * step.beta2 + g * g * (1 - step.beta2);
      m.store(&mean(r, c));
      v.store(&square(r, c));
      (w * step.keep - m * step.step_size / (root_by_eigen(v) * step.inverse_correction + step.epsilon))
          .store(&weights(r, c));
    });
  });
}

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
