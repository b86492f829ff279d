#pragma once

#include "attnpos/kernel/cpu/resources.hpp"

// The products of a few queries, which are rows, with keys and values that are read once.
namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// Lane l gets the sum of the lanes of x[l].
template <Index Block, class V>
V sum_of_each(V (&x)[V::size]) {
  unrolled<Block>([&](Index n) {
    V::template swap_blocks<Block>(x[n], x[n + Block]);
    x[n] += x[n + Block];
  });
  if constexpr (Block > 1) return sum_of_each<Block / 2>(x);
  return x[0];
}

/// out[q][n] = queries[q] . keys[n] for one vector of keys. The columns are whole vectors.
template <class S>
[[gnu::noinline, gnu::flatten]] void dot_along_channels(Rows<S> out, ConstRows<S> queries,
                                                        ConstRows<S> keys) {
  using V = Vector<S>;
  for (Index q = 0; q < queries.rows; ++q) {
    V sums[V::size];
    unrolled<V::size>([&](Index n) { sums[n] = V(0); });
    for (Index c = 0; c < queries.cols; c += V::size) {
      const V query = V::load(&queries(q, c));
      unrolled<V::size>([&](Index n) { sums[n] = multiply_add(query, V::load(&keys(n, c)), sums[n]); });
    }
    sum_of_each<V::size / 2>(sums).store(out.row(q));
  }
}

/// It widens a panel of rows at a time, which then stays in L1 for all the queries.
template <class S>
class RowProducts {
  using V = Vector<S>;

 public:
  RowProducts(Resources<S>& r, Index most_size)
      : panel_(r.scratch(keys_per_sum, round_up(most_size, V::size)).data),
        turned_(r.scratch(round_up(most_size, V::size), tile_cols<S>)) {}

  /// out[q][n] = queries[q] . host[rows.begin + n]. Both are padded to whole vectors.
  void dot(Rows<S> out, ConstRows<S> queries, const HostRows<S>& host, Range rows) const {
    constexpr Index least_to_turn = 6;  // so many queries repay transposing the keys
    const bool turns = queries.rows >= least_to_turn;
    for_each_run(rows, turns ? tile_cols<S> : V::size, [&](Range some) {
      const Index first = some.begin - rows.begin, width = round_up(some.size(), V::size);
      const Rows<S> to = out.block({0, queries.rows}, {first, first + width});
      Lookahead ahead =
          look_ahead(host, some, turns ? divide_up(queries.rows, tile_rows) + width / V::size : 1);
      if (!turns) {
        ahead.step();
        return dot_along_channels<S>(to, queries, widened(host, some, V::size));
      }
      for_each_run(some, V::size, [&](Range square) {
        ahead.step();
        const Index column = square.begin - some.begin;
        copy_transposed<S>(turned_.block({0, queries.cols}, {column, column + V::size}),
                           widened(host, square, V::size));
      });
      multiply<S>(to, as_stored(queries), turned_.row_range({0, host.size()}), {}, &ahead);
    });
  }

  /// sums[q] += the sum over n of weights[q][n] host[rows.begin + n]
  void mix(Rows<S> sums, ConstRows<S> weights, const HostRows<S>& host, Range rows) const {
    for_each_run(rows, sums.cols <= 64 && sums.rows > 2 ? keys_per_sum : keys_per_sum / 2, [&](Range some) {
      Lookahead ahead =
          look_ahead(host, some, 1 + divide_up(sums.rows, tile_rows) * divide_up(sums.cols, tile_cols<S>));
      ahead.step();
      multiply<S>(sums, {weights.data + some.begin - rows.begin, weights.stride, 1},
                  widened(host, some, some.size()), sums, &ahead);
    });
  }

  /// While the rows from `first` on are at work, as many of `coming` from `coming_first` on are fetched.
  void fetch_alongside(Index first, const HostRows<S>& coming, Index coming_first) {
    coming_ = &coming;
    shift_ = coming_first - first;
  }
  void fetch_nothing() { coming_ = nullptr; }

 private:
  Lookahead look_ahead(const HostRows<S>&, Range some, Index steps) const {
    Lookahead ahead;
    if (coming_ != nullptr) coming_->fetch(ahead, {some.begin + shift_, some.end + shift_});
    ahead.spread_over(steps, 1024);
    return ahead;
  }

  /// With rows of zeros up to `count`, and whole vectors of channels.
  ConstRows<S> widened(const HostRows<S>& host, Range rows, Index count) const {
    const Index cols = round_up(host.size(), V::size);
    if (const Rows<S> all = host.in_place(); all && cols == all.cols && rows.size() == count)
      return all.row_range(rows);
    const Rows<S> copy{panel_, count, cols, cols};
    host.read(copy, rows);
    if (rows.size() < count) zero_rows(copy.row_range({rows.size(), count}));
    return copy;
  }

  S* panel_;
  Rows<S> turned_;  // [channel][key]
  const HostRows<S>* coming_ = nullptr;
  Index shift_ = 0;
};

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
