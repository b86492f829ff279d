#pragma once

#include "attnpos/backend/cuda/attention/strip_term.hpp"

namespace attnpos::detail::gpu {

/// Many queries share a table entry, so its gradient is a sum of no fixed order.
template <class S>
struct PairPass {
  PairTerm<Cuda<S>> term;
  Matrices<S> by_key;
  bool backward;

  ATTNPOS_HOST_DEVICE void operator()(const Strip<S>& strip, const Query& q) const {
    const Index group = group_of(q.head, strip.heads, term.table.value.rows);
    for (Index key = q.keys.begin; key < q.keys.end; ++key) {
      const Index code = term.codes.query[q.row] - term.codes.keys_from(strip.first_key_row(q))[key];
      if (backward) {
        atomic_add(&term.table.gradient(group, code), q.at(by_key, key));
      } else {
        q.at(by_key, key) += term.table.value(group, code);
      }
    }
  }
};

template <class S>
class PairStrips final : public StripTerm<S> {
 public:
  PairStrips(Resources<S>&, const PairTerm<Cuda<S>>& term) : term_(term) {}

  void add_scores(const Strip<S>& strip, Matrices<S> scores) override {
    for_each_query(strip, PairPass<S>{term_, scores, false});
  }
  void add_scores_backward(const Strip<S>& strip, Matrices<S> gradient) override {
    for_each_query(strip, PairPass<S>{term_, gradient, true});
  }

 private:
  PairTerm<Cuda<S>> term_;
};

}  // namespace attnpos::detail::gpu
