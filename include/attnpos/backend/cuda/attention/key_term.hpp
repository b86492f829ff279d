#pragma once

#include "attnpos/backend/cuda/attention/strip_term.hpp"

namespace attnpos::detail::gpu {

template <class S>
struct KeyPass {
  KeyTerm<Cuda<S>> term;
  Matrices<S> by_key;
  Sweep direction;

  ATTNPOS_HOST_DEVICE void operator()(const Strip<S>& strip, const Query& q) const {
    const Index first = strip.first_key_row(q);
    for (Index key = q.keys.begin; key < q.keys.end; ++key) {
      const Index column = q.head * (term.table.value.cols / strip.heads) +
                           term.rows[term.codes.query[q.row] - term.codes.keys_from(first)[key]];
      if (direction == Sweep::forward) q.at(by_key, key) += term.table.value(first + key, column);
      if (direction == Sweep::backward)
        atomic_add(&term.table.gradient(first + key, column), q.at(by_key, key));
    }
  }
};

template <class S>
class KeyStrips final : public StripTerm<S> {
 public:
  explicit KeyStrips(const KeyTerm<Cuda<S>>& term) : term_(term) {}

  void add_scores(const Strip<S>& strip, Matrices<S> scores) override {
    for_each_query(strip, KeyPass<S>{term_, scores, Sweep::forward});
  }
  void add_scores_backward(const Strip<S>& strip, Matrices<S> gradient) override {
    for_each_query(strip, KeyPass<S>{term_, gradient, Sweep::backward});
  }

 private:
  KeyTerm<Cuda<S>> term_;
};

}  // namespace attnpos::detail::gpu
