#pragma once

#include "attnpos/kernel/cpu/streams.hpp"
#include "attnpos/kernel/cpu/strip.hpp"

// A query with a vector of lanes to itself: the last of 49 or 65 in an image, or one that a look-up decodes.
// Its products run along the channels instead, where every lane has work.
namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// The lanes that go through the register tile: all, or all but a lone query's.
template <class S>
Index tiled_lanes(Index queries) {
  return queries % Vector<S>::size == 1 ? queries - 1 : round_up(queries, Vector<S>::size);
}

/// out[r][0] = panel[r] . query, with zeros in the spare lanes after it.
template <class S>
void lone_dot(Lanes<S> out, ConstRows<S> panel, const S* query) {
  for_each_stream_of_rows({0, panel.rows}, [&]<Index Count>(Index first) {
    S sums[Count] = {};
    add_dot_products<Count>(sums, query, panel.row_range({first, first + Count}));
    for (Index n = 0; n < Count; ++n) {
      Vector<S>(0).store(out.at(first + n, 0));
      *out.at(first + n, 0) = sums[n];
    }
  });
}

/// out[channel][0] += sum over r of weights[r][0] panel[r][channel]; `sums` is scratch for two rows.
template <class S>
void lone_mix(Lanes<S> out, ConstRows<S> panel, Lanes<S> weights, Rows<S> sums) {
  const Rows<S> total = sums.row_range({0, 1}), block = sums.row_range({1, 2});
  zero_rows(total);
  for_each_run({0, panel.rows}, keys_per_sum, [&](Range rows) {
    zero_rows(block);
    for_each_stream_of_rows(rows, [&]<Index Count>(Index first) {
      S factors[Count];
      for (Index n = 0; n < Count; ++n) factors[n] = *weights.at(first + n, 0);
      add_weighted_rows<Count>(block.data, factors, panel.row_range({first, first + Count}));
    });
    add_rows<S>(total, block);
  });
  for (Index c = 0; c < panel.cols; ++c) *out.at(c, 0) += total[c];
}

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
