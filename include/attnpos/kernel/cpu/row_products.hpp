#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "attnpos/kernel/cpu/resources.hpp"

// The products of a few queries, which are rows, with keys and values that are read once. Those are widened
// as they are loaded, a panel at a time from the last to the first.
namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// Some rows of the host's, each of whole vectors.
template <class T>
struct RowPanel {
  static constexpr Index most = 32;

  std::array<const T*, most> rows;  // the last fills any spare places
  Index count;
  Index ahead;  // bytes from a row to the next panel's, which need not exist

  template <class Row>
  RowPanel(Index number, Index elements_ahead, const Row& row)
      : count(number), ahead(elements_ahead * Index{sizeof(T)}) {
    for (Index n = 0; n < count; ++n) rows[n] = row(n);
    std::fill(rows.begin() + count, rows.end(), rows[count - 1]);
  }

  /// Rows are too short, or too far apart, for the processor to foresee the next.
  template <class V>
  V load(Index row, Index channel) const {
    const T* const from = rows[row] + channel;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<std::intptr_t>(from) + ahead), 0, 2);
    return load_as<V>(from);
  }
};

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

/// out[q][n] = queries[q] . keys[n], for up to `Height` queries. It writes whole vectors of keys.
template <Index Height, class S, class T>
[[gnu::noinline, gnu::flatten]] void dot_rows(Rows<S> out, ConstRows<S> queries, const RowPanel<T>& keys) {
  using V = Vector<S>;
  constexpr Index width = V::size / Height, together = smaller<Index>(width, 4);
  const S* query[Height];
  unrolled<Height>([&](Index q) { query[q] = queries.row(smaller(q, queries.rows - 1)); });
  for (Index first = 0; first < keys.count; first += width) {
    V sums[V::size];  // [query][key]
    unrolled<V::size>([&](Index n) { sums[n] = V(0); });
    unrolled<width / together>([&](Index part) __attribute__((always_inline)) {
      for (Index c = 0; c < queries.cols; c += V::size) {
        unrolled<together>([&](Index k) __attribute__((always_inline)) {
          const Index n = part * together + k;
          const V key = keys.template load<V>(first + n, c);
          unrolled<Height>([&](Index q) {
            sums[q * width + n] = multiply_add(V::load(query[q] + c), key, sums[q * width + n]);
          });
        });
      }
    });
    S found[V::size];
    sum_of_each<V::size / 2>(sums).store(found);
    unrolled<Height>([&](Index q) {
      if (q < queries.rows) std::memcpy(&out(q, first), found + q * width, width * sizeof(S));
    });
  }
}

/// to[channel][n] = keys[n][channel], for whole vectors of both.
template <class S, class T>
[[gnu::noinline, gnu::flatten]] void transpose_rows(Rows<S> to, const RowPanel<T>& keys) {
  using V = Vector<S>;
  for (Index first = 0; first < keys.count; first += V::size) {
    for (Index c = 0; c < to.rows; c += V::size) {
      V square[V::size];
      unrolled<V::size>([&](Index n) { square[n] = keys.template load<V>(first + n, c); });
      swap_blocks<V::size / 2>(square);
      unrolled<V::size>([&](Index n) { square[n].store(&to(c + n, first)); });
    }
  }
}

/// sums[q] += the sum over n of weights[q][n] values[n], for up to `Height` queries.
template <Index Height, class S, class T>
[[gnu::noinline, gnu::flatten]] void mix_rows(Rows<S> sums, ConstRows<S> weights, const RowPanel<T>& values) {
  using V = Vector<S>;
  const S* weight[Height];
  unrolled<Height>([&](Index q) { weight[q] = weights.row(smaller(q, sums.rows - 1)); });
  Index c = 0;
  const auto while_there_are = [&]<Index Vectors>(Index end) __attribute__((always_inline)) {
    for (; c + Vectors * V::size <= end; c += Vectors * V::size) {
      V own[Height * Vectors];
      unrolled<Height * Vectors>([&](Index n) { own[n] = V(0); });
      for (Index n = 0; n < values.count; ++n) {
        unrolled<Vectors>([&](Index v) __attribute__((always_inline)) {
          const V value = values.template load<V>(n, c + v * V::size);
          unrolled<Height>([&](Index q) {
            own[q * Vectors + v] = multiply_add(V(weight[q][n]), value, own[q * Vectors + v]);
          });
        });
      }
      unrolled<Height * Vectors>([&](Index n) {
        if (n / Vectors < sums.rows) own[n].add_to(&sums(n / Vectors, c + n % Vectors * V::size));
      });
    }
  };
  // Two middling widths beat a full one and a sliver, whose few accumulators wait on each other.
  const Index vectors = sums.cols / V::size,
              middling = vectors % 4 == 1 || vectors % 4 == 2 ? 4 + vectors % 4 : 0;
  if constexpr (Height * 4 <= tile_rows * tile_vectors)
    while_there_are.template operator()<4>(sums.cols - middling * V::size);
  if constexpr (Height * 4 <= tile_rows * tile_vectors) while_there_are.template operator()<3>(sums.cols);
  while_there_are.template operator()<2>(sums.cols);
  while_there_are.template operator()<1>(sums.cols);
}

/// The rows of an input that some consecutive queries share.
template <class S>
struct SharedRows {
  HostRows<S> host;
  Range queries;
};

template <class S>
class RowProducts {
  using V = Vector<S>;
  using Sources = std::span<const SharedRows<S>>;
  static constexpr Index height = smaller<Index>(V::size, 4), panel_rows = RowPanel<S>::most;

 public:
  RowProducts(Resources<S>& r, Index most_size)
      : copy_(r.scratch(panel_rows, round_up(most_size, V::size)).data),
        transposed_(r.scratch(round_up(most_size, V::size), panel_rows)) {}

  /// out[q][n] = queries[q] . host[rows.begin + n]. Both are padded to whole vectors.
  void dot(Rows<S> out, ConstRows<S> queries, Sources sources, Range rows) const {
    for_each_panel(sources, rows, [&](const auto& panel, Range own, Index first) {
      // Each query pays for summing its lanes, so many repay transposing the keys.
      if (own.size() > larger(height, queries.cols / 6)) {
        const Rows<S> keys = transposed_.row_range({0, queries.cols});
        transpose_rows(keys, panel);
        return multiply<S>(out.block(own, {first, first + round_up(panel.count, V::size)}),
                           as_stored(queries.row_range(own)), keys);
      }
      for_each_run(own, height, [&](Range some) {
        const Rows<S> to = out.block(some, {first, out.cols});
        some.size() == 1 ? dot_rows<1>(to, queries.row_range(some), panel)
                         : dot_rows<height>(to, queries.row_range(some), panel);
      });
    });
  }

  /// sums[q] += the sum over n of weights[q][n] host[rows.begin + n]
  void mix(Rows<S> sums, ConstRows<S> weights, Sources sources, Range rows) const {
    for_each_panel(sources, rows, [&](const auto& panel, Range own, Index first) {
      for_each_run(own, height, [&](Range some) {
        const ConstRows<S> from = weights.block(some, {first, weights.cols});
        some.size() == 1 ? mix_rows<1>(sums.row_range(some), from, panel)
                         : mix_rows<height>(sums.row_range(some), from, panel);
      });
    });
  }

 private:
  /// Calls `body(panel, its queries, its first row among the rows)`. A panel stays in L1 for all its queries.
  /// The heads take turns, since their rows may lie side by side.
  template <class Body>
  void for_each_panel(Sources sources, Range rows, const Body& body) const {
    for (Index first = round_up(rows.size(), panel_rows) - panel_rows; first >= 0; first -= panel_rows) {
      const Range some{rows.begin + first, smaller(rows.begin + first + panel_rows, rows.end)};
      for (const SharedRows<S>& source : sources)
        with_panel(source.host, some, [&](const auto& panel) { body(panel, source.queries, first); });
    }
  }

  template <class Body>
  void with_panel(const HostRows<S>& host, Range rows, const Body& body) const {
    const Index cols = round_up(host.size(), V::size);
    bool loads = false;
    with_element(host.type(), [&]<class T>(T) {
      if constexpr (std::is_same_v<T, S> || converts_at_once<V, T>) {
        loads = host.contiguous() && cols == host.size();
        if (loads)
          body(RowPanel<T>(rows.size(), -panel_rows * host.stride(),
                           [&](Index n) { return host.template row<T>(rows.begin + n); }));
      }
    });
    if (loads) return;
    host.read({copy_, panel_rows, cols, cols}, rows);
    body(RowPanel<S>(rows.size(), 0, [&](Index n) { return copy_ + n * cols; }));
  }

  S* copy_;  // for rows that cannot be loaded as whole vectors
  Rows<S> transposed_;
};

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
