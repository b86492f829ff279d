#pragma once

#include "attnpos/backend/cpu/attention/strip_term.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// Sums outward from each query. A difference of two prefix sums would lose digits in a long text.
template <class S>
class SpanStrips final : public StripTerm<S> {
  using V = Vector<S>;

 public:
  SpanStrips(Resources<S>& resources, const SpanTerm<Cpu<S>>& term)
      : resources_(resources), source_(term.steps.value), sums_(resources.key_sums(term.steps)) {}

  void begin(const Head& head) override {
    const Range column = resources_.columns(head.number, source_.cols, 1);
    steps_ = source_.block(head.key_rows, column);
    gradient_ = sums_.slot(head.part).block(head.key_rows, column);
  }

  void add_scores(const Strip<S>& strip, Lanes<S> scores) override {
    const ConstRows<S> steps = steps_;
    for (Index lane = 0; lane < strip.width; lane += V::size) {
      V span(0);
      for (Index key = strip.keys.end - 1; key >= strip.keys.begin; --key) {
        span.add_to(scores.at(key, lane));
        span += strip.where_visible(key, lane, steps(key, 0), V(0));
      }
    }
  }

  void add_scores_backward(const Strip<S>& strip, Lanes<S> scores_gradient) override {
    const Rows<S> gradient = gradient_;
    for (Index lane = 0; lane < strip.width; lane += V::size) {
      V farther(0);
      for (Index key = strip.keys.begin; key < strip.keys.end; ++key) {
        gradient(key, 0) += strip.where_visible(key, lane, farther, V(0)).sum();
        farther += scores_gradient.load(key, lane);
      }
    }
  }

 private:
  const Resources<S>& resources_;
  ConstRows<S> source_;
  const PartialSums<S>& sums_;
  ConstRows<S> steps_;
  Rows<S> gradient_;
};

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
