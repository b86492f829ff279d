#pragma once

#include "attnpos/kernel/cuda/thrust/strip_term.hpp"

namespace attnpos::detail::gpu {

/// One thread carries one query's state along its keys, and back again, as cpu::WalkStrips explains.
template <class S>
struct Walk {
  Operand queries, keys, reads, writes;
  S scale;
  Matrices<S> state, state_gradient, amounts;
  Matrices<S> by_key = {};  // the scores, or their gradient
  bool comes_back = false;

  ATTNPOS_HOST_DEVICE void operator()(const Strip&, const Query& q) const {
    if (!q.spare()) comes_back ? backward(q) : forward(q);
  }

  ATTNPOS_HOST_DEVICE void forward(const Query& q) const {
    for (Index c = 0; c < state.rows; ++c) q.at(state, c) = scale * q.row<const S>(queries)[c];
    for (Index key = q.keys.end - 1; key >= q.keys.begin; --key) {
      const S *const k = q.row<const S>(keys, key), *const read = q.row<const S>(reads, key),
                     *const write = q.row<const S>(writes, key);
      S score = 0;
      S amount = 0;
      for (Index c = 0; c < state.rows; ++c) {
        score += q.at(state, c) * k[c];
        amount += q.at(state, c) * read[c];
      }
      q.at(by_key, key) = score;
      q.at(amounts, key) = amount;
      for (Index c = 0; c < state.rows; ++c) q.at(state, c) -= amount * write[c];
    }
  }

  ATTNPOS_HOST_DEVICE void backward(const Query& q) const {
    for (Index c = 0; c < state.rows; ++c) q.at(state_gradient, c) = 0;
    for (Index key = q.keys.begin; key < q.keys.end; ++key) {
      const S *const k = q.row<const S>(keys, key), *const read = q.row<const S>(reads, key),
                     *const write = q.row<const S>(writes, key);
      S *const dk = q.row<S>(keys.gradient, key), *const dread = q.row<S>(reads.gradient, key),
               *const dwrite = q.row<S>(writes.gradient, key);
      const S amount = q.at(amounts, key);
      const S dscore = q.at(by_key, key);
      q.at(by_key, key) = 0;  // the content score was not used
      S damount = 0;
      for (Index c = 0; c < state.rows; ++c) damount -= q.at(state_gradient, c) * write[c];
      for (Index c = 0; c < state.rows; ++c) {
        const S x = q.at(state, c) += amount * write[c];
        send(dwrite, c, -amount * q.at(state_gradient, c));
        send(dk, c, dscore * x);
        send(dread, c, damount * x);
        q.at(state_gradient, c) += dscore * k[c] + damount * read[c];
      }
    }
    for (Index c = 0; c < state.rows; ++c)
      send(q.row<S>(queries.gradient), c, scale * q.at(state_gradient, c));
  }

  ATTNPOS_HOST_DEVICE static void send(S* row, Index c, S gradient) {
    if (row != nullptr) atomic_add(row + c, gradient);
  }
};

template <class S>
class WalkStrips final : public StripTerm<S> {
 public:
  WalkStrips(Resources<S>& r, const kernel::Input& input)
      : walk_{r.call.problem.queries,
              r.call.problem.keys,
              input.first,
              input.second,
              r.call.scale,
              r.lanes_per(input.first.shape.size),
              r.lanes_per(input.first.shape.size),
              r.lanes_per(r.most_keys)} {}

  void add_scores(const Strip& strip, Matrices<S> scores) override { run(strip, scores, false); }
  void add_scores_backward(const Strip& strip, Matrices<S> gradient) override { run(strip, gradient, true); }

 private:
  void run(const Strip& strip, Matrices<S> by_key, bool comes_back) {
    walk_.by_key = by_key;
    walk_.comes_back = comes_back;
    for_each_query(strip, walk_);
  }

  Walk<S> walk_;
};

}  // namespace attnpos::detail::gpu
