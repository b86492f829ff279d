#pragma once

#include "attnpos/backend/cuda/attention/strip_term.hpp"

namespace attnpos::detail::gpu {

template <class S>
struct AddSpans {
  Matrices<S> steps, scores;

  ATTNPOS_HOST_DEVICE void operator()(const Strip<S>&, const Query& q) const {
    S span = 0;
    for (Index key = q.keys.end - 1; key >= q.keys.begin; --key) {
      q.at(scores, key) += span;
      span += steps(q.matrix, key, 0);
    }
  }
};

/// Step k is in the span of every key j < k.
template <class S>
struct SumFarther {
  Matrices<S> scores_gradient, out;

  ATTNPOS_HOST_DEVICE void operator()(const Strip<S>& strip, const Query& q) const {
    q.clear_unseen(out, strip.keys);
    S farther = 0;
    for (Index key = q.keys.begin; key < q.keys.end; ++key) {
      q.at(out, key) = farther;
      farther += q.at(scores_gradient, key);
    }
  }
};

template <class S>
class SpanStrips final : public StripTerm<S> {
 public:
  SpanStrips(Resources<S>& r, const SpanTerm<Cuda<S>>& term)
      : steps_(r, term.steps, PanelKind::keys, 1), farther_(r.lanes_per(r.backward() ? r.most_keys : 0)) {}

  void begin(const Strip<S>& strip) override { steps_.begin(strip); }
  void add_scores(const Strip<S>& strip, Matrices<S> scores) override {
    for_each_query(strip, AddSpans<S>{steps_.values, scores});
  }

  void add_scores_backward(const Strip<S>& strip, Matrices<S> gradient) override {
    for_each_query(strip, SumFarther<S>{gradient, farther_});
    steps_.add_gradient(strip, strip.keys, farther_);
  }

  void end(const Strip<S>& strip) override { steps_.end(strip); }

 private:
  Panel<S> steps_;
  Matrices<S> farther_;
};

}  // namespace attnpos::detail::gpu
