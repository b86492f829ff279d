#pragma once

#include "attnpos/kernel/cpu/strip_term.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// Carries each query's state x along its keys. The backward pass walks back, and restores x by adding what
/// was taken away, so only one number per pair is kept.
template <class S>
class WalkStrips final : public StripTerm<S> {
  using V = Vector<S>;

 public:
  explicit WalkStrips(const TermStart<S>& from)
      : size_(from.term.inputs[0].first.shape.size),
        queries_(from.queries),
        keys_(from.keys),
        reads_(from.resources, from.term.inputs[0].first, Per::key, Access::at_once),
        writes_(from.resources, from.term.inputs[0].second, Per::key, Access::at_once),
        state_(from.resources.lanes(size_)),
        state_gradient_(from.resources.lanes(size_)),
        amounts_(from.resources.lanes_per_key()),
        by_channel_(from.resources.scratch(V::size, round_up(size_, V::size))),
        unsummed_(from.resources.scratch(3 * by_channel_.cols, V::size)) {
    from.resources.can_save = false;
  }

  void begin(const Head& head) override {
    reads_.begin(head);
    writes_.begin(head);
    zero_rows(unsummed_);
  }

  void add_scores(const Strip<S>& strip, Lanes<S> scores) override {
    rows_ = {keys_.rows(strip), reads_.rows(strip), writes_.rows(strip)};
    copy_rows<S>(state_.view({0, size_}, strip.width), queries_.lanes());
    for_each_group(strip, [&]<Index Count>(Index lane) {
      for (Index key = strip.keys.end - 1; key >= strip.keys.begin; --key)
        step<Count>(strip, key, lane, scores);
    });
  }

  void add_scores_backward(const Strip<S>& strip, Lanes<S> gradient) override {
    gradients_ = {keys_.gradient(strip), reads_.gradient(strip), writes_.gradient(strip)};
    state_gradient_.zero({0, size_});
    for_each_group(strip, [&]<Index Count>(Index lane) {
      for (Index key = strip.keys.begin; key < strip.keys.end; ++key)
        step_back<Count>(strip, key, lane, gradient);
    });
    add_rows<S>(queries_.gradient().view({0, size_}, strip.width),
                state_gradient_.view({0, size_}, strip.width));
    gradient.zero(strip.keys);  // the content scores were not used
  }

  void end() override {
    reads_.end();
    writes_.end();
  }

 private:
  template <class Matrix>
  struct ByKey {
    Matrix keys, reads, writes;
  };

  template <class Body>
  static void for_each_group(const Strip<S>& strip, const Body& body) {
    Index lane = 0;
    for (; lane + 4 * V::size <= strip.width; lane += 4 * V::size) body.template operator()<4>(lane);
    for (; lane < strip.width; lane += V::size) body.template operator()<1>(lane);
  }

  /// x += amount * direction. A key that a query does not see has the amount 0, but 0 times infinity is NaN.
  template <Index Count>
  static void move(const Strip<S>& strip, Index key, Index lane, Lanes<S> x, const V* amounts,
                   const S* direction, Index size) {
    if (strip.common.begin <= key && key < strip.common.end) {
      for (Index c = 0; c < size; ++c) {
        const V along = direction[c];
        unrolled<Count>([&](Index v) {
          multiply_add(amounts[v], along, x.load(c, lane + v * V::size)).store(x.at(c, lane + v * V::size));
        });
      }
      return;
    }
    for (Index v = 0; v < Count; ++v) {
      const V seen = strip.where_visible(key, lane + v * V::size, V(1), V(0));
      for (Index c = 0; c < size; ++c)
        if_less(V(0), seen, amounts[v] * direction[c], V(0)).add_to(x.at(c, lane + v * V::size));
    }
  }

  template <Index Count>
  [[gnu::flatten]] void step(const Strip<S>& strip, Index key, Index lane, Lanes<S> scores) const {
    const S* const k = rows_.keys.row(key);
    const S* const reads = rows_.reads.row(key);
    const Lanes<S> state = state_;
    V score[Count];
    V amount[Count];
    unrolled<Count>([&](Index v) { score[v] = amount[v] = V(0); });
    for (Index c = 0, size = size_; c < size; ++c) {
      unrolled<Count>([&](Index v) {
        const V x = state.load(c, lane + v * V::size);
        score[v] = multiply_add(x, k[c], score[v]);
        amount[v] = multiply_add(x, reads[c], amount[v]);
      });
    }
    unrolled<Count>([&](Index v) {
      score[v].store(scores.at(key, lane + v * V::size));
      amount[v] = strip.where_visible(key, lane + v * V::size, amount[v], V(0));
      amount[v].store(amounts_.at(key, lane + v * V::size));
      amount[v] = V(0) - amount[v];
    });
    move<Count>(strip, key, lane, state, amount, rows_.writes.row(key), size_);
  }

  /// With g the gradient of x after the step: damount = -g . writes, and g += dscore k + damount reads.
  template <Index Count>
  [[gnu::flatten]] void step_back(const Strip<S>& strip, Index key, Index lane, Lanes<S> gradient) const {
    const S* const writes = rows_.writes.row(key);
    const Lanes<S> state = state_;
    const Lanes<S> g = state_gradient_;
    const Index size = size_;
    const Index padded = by_channel_.cols;
    S* const unsummed = unsummed_.data;
    V amount[Count];
    V dscore[Count];
    V damount[Count];
    unrolled<Count>([&](Index v) {
      amount[v] = amounts_.load(key, lane + v * V::size);
      dscore[v] = gradient.load(key, lane + v * V::size);
      damount[v] = V(0);
    });
    move<Count>(strip, key, lane, state, amount, writes, size);
    for (Index c = 0; c < size; ++c) {
      V of_writes(0);
      unrolled<Count>([&](Index v) {
        const V later = g.load(c, lane + v * V::size);
        damount[v] = multiply_add(later, writes[c], damount[v]);
        of_writes = multiply_add(later, amount[v], of_writes);
      });
      (V(0) - of_writes).store(unsummed + c * V::size);
    }
    unrolled<Count>(
        [&](Index v) { damount[v] = strip.where_visible(key, lane + v * V::size, V(0) - damount[v], V(0)); });
    for (Index c = 0; c < size; ++c) {
      V of_key(0);
      V of_reads(0);
      unrolled<Count>([&](Index v) {
        const V x = state.load(c, lane + v * V::size);
        of_key = multiply_add(x, dscore[v], of_key);
        of_reads = multiply_add(x, damount[v], of_reads);
      });
      of_key.store(unsummed + (padded + c) * V::size);
      of_reads.store(unsummed + (2 * padded + c) * V::size);
    }
    move<Count>(strip, key, lane, g, dscore, rows_.keys.row(key), size);
    move<Count>(strip, key, lane, g, damount, rows_.reads.row(key), size);
    Index part = 0;
    for (S* const to : {gradients_.writes.row(key), gradients_.keys.row(key), gradients_.reads.row(key)})
      add_lane_sums(to, unsummed + part++ * padded * V::size);
  }

  /// to[c] += the sum of the lanes of vector c. Turned, those are sums of whole vectors.
  void add_lane_sums(S* to, const S* vectors) const {
    const Rows<S> turned = by_channel_;
    for (Index c = 0; c < turned.cols; c += V::size)
      transpose_square(&turned(0, c), turned.stride, vectors + c * V::size, V::size);
    sweep<S>(size_, [&]<class W>(W total, Index c) {
      unrolled<V::size>([&](Index lane) { total += W::load(&turned(lane, c)); });
      total.add_to(to + c);
    });
  }

  Index size_;
  const Tile<S>& queries_;
  Panel<S>& keys_;
  Panel<S> reads_, writes_;
  ByKey<ConstRows<S>> rows_;  // of the strip
  ByKey<Rows<S>> gradients_;
  Lanes<S> state_, state_gradient_;  // [channel][query]
  Lanes<S> amounts_;                 // x . reads
  Rows<S> by_channel_, unsummed_;
};

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
