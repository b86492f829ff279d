#pragma once

#include "attnpos/backend/cuda/attention/strip_term.hpp"

namespace attnpos::detail::gpu {

/// One thread carries one query's state along its keys, and back again, as cpu::WalkStrips explains.
template <class S>
struct Walk {
  Operand<Cuda<S>> queries, keys, reads, writes;
  S scale;
  Matrices<S> state, state_gradient, amounts;
  Matrices<S> by_key = {};  // the scores, or their gradient
  Sweep direction = Sweep::forward;

  ATTNPOS_HOST_DEVICE void operator()(const Strip<S>& strip, const Query& q) const {
    if (q.row < 0) return;
    const Index column = group_of(q.head, strip.heads, keys.value.cols / state.rows) * state.rows;
    direction == Sweep::forward ? forward(q, strip.first_key_row(q), column)
                                : backward(q, strip.first_key_row(q), column);
  }

  ATTNPOS_HOST_DEVICE void forward(const Query& q, Index first, Index column) const {
    for (Index c = 0; c < state.rows; ++c)
      q.at(state, c) = scale * queries.value(q.row, q.head * state.rows + c);
    for (Index key = q.keys.end - 1; key >= q.keys.begin; --key) {
      S score = 0;
      S amount = 0;
      for (Index c = 0; c < state.rows; ++c) {
        score += q.at(state, c) * keys.value(first + key, column + c);
        amount += q.at(state, c) * reads.value(first + key, column + c);
      }
      q.at(by_key, key) = score;
      q.at(amounts, key) = amount;
      for (Index c = 0; c < state.rows; ++c) q.at(state, c) -= amount * writes.value(first + key, column + c);
    }
  }

  ATTNPOS_HOST_DEVICE void backward(const Query& q, Index first, Index column) const {
    for (Index c = 0; c < state.rows; ++c) q.at(state_gradient, c) = 0;
    for (Index key = q.keys.begin; key < q.keys.end; ++key) {
      const Index row = first + key;
      const S amount = q.at(amounts, key);
      const S dscore = q.at(by_key, key);
      q.at(by_key, key) = 0;  // the content score was not used
      S damount = 0;
      for (Index c = 0; c < state.rows; ++c)
        damount -= q.at(state_gradient, c) * writes.value(row, column + c);
      for (Index c = 0; c < state.rows; ++c) {
        const S x = q.at(state, c) += amount * writes.value(row, column + c);
        atomic_add(&writes.gradient(row, column + c), -amount * q.at(state_gradient, c));
        atomic_add(&keys.gradient(row, column + c), dscore * x);
        atomic_add(&reads.gradient(row, column + c), damount * x);
        q.at(state_gradient, c) +=
            dscore * keys.value(row, column + c) + damount * reads.value(row, column + c);
      }
    }
    for (Index c = 0; c < state.rows; ++c)
      atomic_add(&queries.gradient(q.row, q.head * state.rows + c), scale * q.at(state_gradient, c));
  }
};

template <class S>
class WalkStrips final : public StripTerm<S> {
 public:
  WalkStrips(Resources<S>& r, const WalkTerm<Cuda<S>>& term)
      : walk_{r.problem.queries,
              r.problem.keys,
              term.reads,
              term.writes,
              r.problem.scale,
              r.lanes_per(r.problem.key_size()),
              r.lanes_per(r.problem.key_size()),
              r.lanes_per(r.most_keys)} {}

  void add_scores(const Strip<S>& strip, Matrices<S> scores) override { run(strip, scores, Sweep::forward); }
  void add_scores_backward(const Strip<S>& strip, Matrices<S> gradient) override {
    run(strip, gradient, Sweep::backward);
  }

 private:
  void run(const Strip<S>& strip, Matrices<S> by_key, Sweep direction) {
    walk_.by_key = by_key;
    walk_.direction = direction;
    for_each_query(strip, walk_);
  }

  Walk<S> walk_;
};

}  // namespace attnpos::detail::gpu
