#pragma once

#include "attnpos/kernel/cpu/strip_term.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

template <class S>
class LeftoverStrips final : public StripTerm<S> {
  using V = Vector<S>;

 public:
  explicit LeftoverStrips(Resources<S>& r)
      : size_(r.call.problem.leftover.shape.size), values_(r, r.call.problem.leftover, 1) {}

  void read_content(const Strip<S>& strip, Lanes<S>) override { values_.load(strip); }

  void add_output(const Strip<S>& strip, Lanes<S> weights, Lanes<S> output) override {
    for (Index lane = 0; lane < strip.width; lane += V::size) {
      const V rest = leftover(strip, weights, lane);
      for (Index c = 0; c < size_; ++c)
        (rest * V::load(&values_.lanes()(c, lane))).add_to(output.at(c, lane));
    }
  }

  void add_output_backward(const Strip<S>& strip, Lanes<S> weights, const Tile<S>& output_gradient,
                           Lanes<S> weights_gradient) override {
    for (Index lane = 0; lane < strip.width; lane += V::size) {
      const V rest = leftover(strip, weights, lane);
      V taken(0);
      for (Index c = 0; c < size_; ++c) {
        const V incoming = V::load(&output_gradient.lanes()(c, lane));
        (rest * incoming).add_to(values_.gradient().at(c, lane));
        taken = taken - incoming * V::load(&values_.lanes()(c, lane));
      }
      for (Index key = strip.keys.begin; key < strip.keys.end; ++key)
        taken.add_to(weights_gradient.at(key, lane));
    }
    values_.store_gradient(strip.head);
  }

 private:
  static V leftover(const Strip<S>& strip, Lanes<S> weights, Index lane) {
    V rest(1);
    for (Index key = strip.keys.begin; key < strip.keys.end; ++key) rest = rest - weights.load(key, lane);
    return rest;
  }

  Index size_;
  Tile<S> values_;
};

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
