#pragma once

#include "attnpos/kernel/cpu/streams.hpp"
#include "attnpos/kernel/cpu/strip.hpp"

// A query with a vector of lanes to itself: a decoded token, or the last of 49 or 65 in an image. Its
// products run along the channels instead, where every lane has work.
namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// The lanes that go through the register tile: all, or all but a lone query's.
template <class S>
Index tiled_lanes(Index queries) {
  return queries % Vector<S>::size == 1 ? queries - 1 : round_up(queries, Vector<S>::size);
}

/// out[r][lane] = panel[r] . query, with zeros in the spare lanes after it.
template <class S>
void lone_dot(Lanes<S> out, Index lane, ConstRows<S> panel, Range rows, const S* query) {
  for_each_stream_of_rows(rows, [&]<Index Count>(Index first) {
    S sums[Count] = {};
    add_dot_products<Count>(sums, query, panel.row_range({first, first + Count}));
    for (Index n = 0; n < Count; ++n) {
      Vector<S>(0).store(out.at(first + n, lane));
      *out.at(first + n, lane) = sums[n];
    }
  });
}

/// out[channel][lane] += sum over r of weights[r][lane] panel[r][channel]; `sums` is scratch for a row.
template <class S>
void lone_mix(Lanes<S> out, Index lane, ConstRows<S> panel, Range rows, Lanes<S> weights, Rows<S> sums) {
  zero_rows(sums);
  for_each_stream_of_rows(rows, [&]<Index Count>(Index first) {
    S factors[Count];
    for (Index n = 0; n < Count; ++n) factors[n] = *weights.at(first + n, lane);
    add_weighted_rows<Count>(sums.data, factors, panel.row_range({first, first + Count}));
  });
  for (Index c = 0; c < panel.cols; ++c) *out.at(c, lane) += sums[c];
}

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
