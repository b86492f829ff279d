#pragma once

#include <array>
#include <cstdint>

#include "attnpos/kernel/cpu/strip.hpp"
#include "attnpos/kernel/cpu/tile.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// Calls `body(v, offset)` for `Count` vectors of each key's lanes, from `lane` on.
template <Index Count, class S, class Body>
[[gnu::always_inline]] inline void for_each_key(const Range keys, Index lane, const Body& body) {
  for (Index key = keys.begin; key < keys.end; ++key)
    unrolled<Count>([&](Index v) { body(v, key * strip_lanes + lane + v * Vector<S>::size); });
}

/// A sum of vectors that is kept in double.
template <class V>
class LongSum {
  static constexpr Index halves = V::size / Vector<double>::size;

 public:
  void add(const V& x) {
    if constexpr (halves == 1) {
      halves_[0] += x;
    } else {
      for (const int half : {0, 1}) halves_[half] += x.widened(half);
    }
  }
  V total() const {
    if constexpr (halves == 1) {
      return halves_[0];
    } else {
      return V::narrowed(halves_[0], halves_[1]);
    }
  }

 private:
  Vector<double> halves_[2] = {0, 0};
};

/// sums[v] += the sum of `term(v, offset)` over the keys. Added one by one to the weight of a strong key,
/// those of weak ones would be lost. So they are summed in blocks, and the blocks in double.
template <Index Count, class S, class Term>
[[gnu::always_inline]] inline void add_over_keys(Vector<S> (&sums)[Count], const Strip<S>& strip, Index lane,
                                                 const Term& term) {
  using V = Vector<S>;
  LongSum<V> all[Count];
  unrolled<Count>([&](Index v) { all[v].add(sums[v]); });
  for (Index first = strip.keys.begin; first < strip.keys.end; first += keys_per_sum) {
    V block[Count];
    unrolled<Count>([&](Index v) { block[v] = V(0); });
    for_each_key<Count, S>({first, smaller(first + keys_per_sum, strip.keys.end)}, lane,
                           [&](Index v, Index at) { block[v] += term(v, at); });
    unrolled<Count>([&](Index v) { all[v].add(block[v]); });
  }
  unrolled<Count>([&](Index v) { sums[v] = all[v].total(); });
}

/// A logit that joins each query's softmax.
template <class S>
struct Sink {
  S logit = hidden_score<S>;
  S* weights = nullptr;  // by lane
};

/// By lane.
template <class S>
struct SoftmaxTotals {
  std::array<S, strip_lanes> row_max{}, row_sum{};
  std::array<S, strip_lanes> inverse{};  // of the sum, or 1 if that is 0
};

/// Turns scores into weights in place, but for each lane's factor `totals.inverse`. Masked weights are
/// exactly 0, also for a query that sees no key.
template <class S>
[[gnu::flatten]] void softmax(const Strip<S>& strip, Lanes<S> scores, const Sink<S> sink,
                              SoftmaxTotals<S>& totals) {
  using V = Vector<S>;
  constexpr S lowest = hidden_score<S>;
  strip.fill_masked(scores, lowest);
  strip.for_each_pair_of_vectors([&, x = scores.data]<Index Count>(Index lane) {
    V row_max[Count];
    V row_sum[Count];
    unrolled<Count>([&](Index v) { row_max[v] = larger(lowest / 2, sink.logit); });
    for_each_key<Count, S>(strip.keys, lane,
                           [&](Index v, Index at) { row_max[v] = maximum(row_max[v], V::load(x + at)); });
    unrolled<Count>([&](Index v) { row_sum[v] = flushed_exp(V(sink.logit) - row_max[v]); });
    add_over_keys(row_sum, strip, lane, [&](Index v, Index at) {
      const V exponential = flushed_exp(V::load(x + at) - row_max[v]);
      exponential.store(x + at);
      return exponential;
    });
    unrolled<Count>([&](Index v) {
      const V inverse = V(1) / if_less(row_sum[v], S{0.5}, V(1), row_sum[v]);
      row_max[v].store(&totals.row_max[lane + v * V::size]);
      row_sum[v].store(&totals.row_sum[lane + v * V::size]);
      inverse.store(&totals.inverse[lane + v * V::size]);
      (flushed_exp(V(sink.logit) - row_max[v]) * inverse).store(&sink.weights[lane + v * V::size]);
    });
  });
}

/// Multiplies some rows by a factor for each lane.
template <class S>
[[gnu::flatten]] void scale_lanes(const Strip<S>& strip, Lanes<S> matrix, Range rows, const S* factors) {
  using V = Vector<S>;
  strip.for_each_pair_of_vectors([&, x = matrix.data]<Index Count>(Index lane) {
    V factor[Count];
    unrolled<Count>([&](Index v) { factor[v] = V::load(factors + lane + v * V::size); });
    for_each_key<Count, S>(rows, lane,
                           [&](Index v, Index at) { (V::load(x + at) * factor[v]).store(x + at); });
  });
}

/// Turns the weights' gradient g into the scores' in place: w (g - delta), where delta is the sum of w g less
/// the gradient of the lane's lse. Returns the sink's.
template <class S>
[[gnu::flatten]] S softmax_backward(const Strip<S>& strip, Lanes<S> weights, Lanes<S> gradient,
                                    const Sink<S>& sink, const S* lse_gradient) {
  using V = Vector<S>;
  // Masked pairs are dropped, not multiplied by 0: a huge masked value may have made g infinite.
  strip.fill_masked(gradient, V(0));
  V of_sink(0);
  strip.for_each_pair_of_vectors([&, w = weights.data, g = gradient.data]<Index Count>(Index lane) {
    V delta[Count];
    unrolled<Count>([&](Index v) { delta[v] = -V::load(lse_gradient + lane + v * V::size); });
    add_over_keys(delta, strip, lane, [&](Index, Index at) { return V::load(w + at) * V::load(g + at); });
    for_each_key<Count, S>(strip.keys, lane, [&](Index v, Index at) {
      (V::load(w + at) * (V::load(g + at) - delta[v])).store(g + at);
    });
    unrolled<Count>([&](Index v) { of_sink += V::load(&sink.weights[lane + v * V::size]) * delta[v]; });
  });
  return -of_sink.sum();
}

/// For Weights::exp: each weight is its score's exponential.
template <class S>
[[gnu::flatten]] void exponentiate(const Strip<S>& strip, Lanes<S> scores) {
  using V = Vector<S>;
  strip.fill_masked(scores, hidden_score<S>);
  for (Index key = strip.keys.begin; key < strip.keys.end; ++key) {
    for (Index lane = 0; lane < strip.width; lane += V::size)
      unnormalised_weight(scores.load(key, lane)).store(scores.at(key, lane));
  }
}

template <class S>
void exponentiate_backward(const Strip<S>& strip, Lanes<S> weights, Lanes<S> gradient) {
  strip.fill_masked(gradient, S{0});
  for (Index key = strip.keys.begin; key < strip.keys.end; ++key) {
    for (Index lane = 0; lane < strip.width; lane += Vector<S>::size)
      (weights.load(key, lane) * gradient.load(key, lane)).store(gradient.at(key, lane));
  }
}

/// out = in times the dropout mask. `out` may be `in`.
template <class S>
void drop(const DropoutMask<S> mask, const Strip<S>& strip, Lanes<S> out, Lanes<S> in) {
  std::array<std::uint32_t, strip_lanes> query_keys;
  for (Index lane = 0; lane < strip_lanes; ++lane)
    query_keys[lane] =
        mask.hash(mask.row_keys[strip.head.queries.number + strip.query_row(lane)], strip.head.number);
  strip.for_each_key([&](Index key, Index place) {
    std::array<S, strip_lanes> factors;  // a loop of fixed length, which compilers vectorise
    for (Index lane = 0; lane < strip_lanes; ++lane) factors[lane] = mask.factor(query_keys[lane], place);
    for (Index lane = 0; lane < strip.width; lane += Vector<S>::size)
      (in.load(key, lane) * Vector<S>::load(&factors[lane])).store(out.at(key, lane));
  });
}

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
