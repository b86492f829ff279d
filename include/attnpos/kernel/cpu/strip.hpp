#pragma once

#include <algorithm>
#include <array>

#include "attnpos/kernel/cpu/tile.hpp"
#include "attnpos/kernel/sequences.hpp"
#include "attnpos/kernel/terms.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// Queries per strip. Fewer would reread the keys too often; more would push a strip out of cache and
/// waste more of the causal diagonal. A strip fills the register tile's width.
inline constexpr Index strip_lanes = larger<Index>(32, tile_cols<float>);

/// A sum over the keys goes by blocks of so many, each from 0, so that weak keys count beside a strong one.
inline constexpr Index keys_per_sum = 64;

/// One head of one sequence, as a worker meets it.
struct Head {
  Index sequence = 0;
  Index number = 0, of = 1;  // among so many heads
  Span queries = {}, keys = {};
  Index chunk = 0;      // the slot for gradients that all sequences share
  Index part = 0;       // the slot for gradients of the keys, when workers split one head
  bool narrow = false;  // the keys' rows lie close together

  Index strips() const { return divide_up(queries.count, strip_lanes); }
  /// Too few strips read the keys to repay a copy of them.
  bool in_place() const { return strips() <= (narrow ? 6 : 2); }

  /// The queries of strip `n`; none beyond the last.
  Range strip_rows(Index n) const {
    return {smaller(n * strip_lanes, queries.count), smaller((n + 1) * strip_lanes, queries.count)};
  }

  /// Its rows of a view: those of `span`, or all of a table's.
  template <class S, class Void>
  auto rows(const kernel::ViewOf<Void>& view, const Span& span) const {
    using T = std::conditional_t<std::is_const_v<Void>, const S, S>;
    return BasicView<T, Cpu<S>>{start_of<T>(view, span, number, of), span.count, view.shape.size,
                                view.strides.tokens};
  }
  template <class S, class Void>
  auto rows(const kernel::ViewOf<Void>& table) const {
    return rows<S>(table, {.count = table.shape.tokens});
  }
};

/// A pointer to a [row][strip_lanes] matrix.
template <class S>
struct Lanes {
  S* data = nullptr;

  S* at(Index row, Index lane) const { return data + row * strip_lanes + lane; }
  Vector<S> load(Index row, Index lane) const { return Vector<S>::load(at(row, lane)); }
  Rows<S> view(Range rows, Index width) const { return {at(rows.begin, 0), rows.size(), width, strip_lanes}; }
  void zero(Range rows) const { std::fill(at(rows.begin, 0), at(rows.end, 0), S{0}); }
};

template <class S>
struct Strip;

/// What one product covers: a strip's queries with some keys or table rows.
template <class S>
struct Pairs {
  Range rows;
  Index queries;
  Lookahead* ahead;
  Range late{};  // the last rows, where the first half of the lanes is masked and so left out
  const Strip<S>* masked_by = nullptr;  // present if the rows are keys

  /// Calls `body(rows, lanes)` on the one or two blocks that hold the pairs of the first `width` lanes.
  template <class Body>
  void for_each_block(Index width, const Body& body) const {
    if (width > 0) body(Range{rows.begin, rows.end - late.size()}, Range{0, width});
    if (late.size() > 0) body(late, Range{strip_lanes / 2, width});
  }
};

/// Up to `strip_lanes` queries against the keys they see. Its matrices are [key][query], so running
/// sums, maxima and totals over keys are plain vector operations.
template <class S>
struct Strip {
  using V = Vector<S>;

  const Head& head;
  Index number;  // within its head
  Range query_rows;
  Lookahead& ahead;
  Index width;     // lanes in use: the queries, rounded up to whole vectors
  Range keys{};    // seen by any query
  Range common{};  // seen by all
  Range late{};    // seen by none in the first half of the lanes
  std::array<S, strip_lanes> first_key{};
  std::array<S, strip_lanes> last_key{};
  std::array<S, strip_lanes> place{};
  Lanes<S> kept{};        // what goes from computing the weights to the gradients
  bool keeps = false;     // gradients will follow, in this pass or in the next
  bool restored = false;  // the forward pass has saved it

  /// Spare lanes see no key, but do not count as masked: a rule's vectors may be wider than ours, so all are
  /// filled.
  Strip(const Head& of, Index n, const Sequences& sequences, Lookahead& lookahead)
      : head(of),
        number(n),
        query_rows(of.strip_rows(n)),
        ahead(lookahead),
        width(round_up(query_rows.size(), V::size)) {
    keys = {head.keys.count, 0};
    common = {0, head.keys.count};
    last_key.fill(-1);
    for (Index lane = 0; lane < query_rows.size(); ++lane) {
      const Index own = sequences.place(head.queries, head.keys, query_rows.begin + lane);
      const Range seen = sequences.mask.visible(own, head.keys.count);
      place[lane] = static_cast<S>(own);
      first_key[lane] = static_cast<S>(seen.begin);
      last_key[lane] = static_cast<S>(seen.end - 1);
      common = {larger(common.begin, seen.begin), smaller(common.end, seen.end)};
      if (seen.size() > 0) keys = {smaller(keys.begin, seen.begin), larger(keys.end, seen.end)};
    }
    if (keys.size() <= 0) keys = {0, 0};
    if (common.size() <= 0) common = {keys.begin, keys.begin};

    constexpr Index half = strip_lanes / 2;  // finer steps would lose in narrow tiles what they save
    const auto beyond = static_cast<Index>(*std::max_element(last_key.begin(), last_key.begin() + half)) + 1;
    if (query_rows.size() > half + 1 && keys.begin < beyond) late = {beyond, keys.end};
  }

  Pairs<S> with_keys() const { return {keys, query_rows.size(), &ahead, late, this}; }
  Pairs<S> with_keys(Range some) const { return {some, query_rows.size(), &ahead, {}, this}; }
  Pairs<S> with_rows(Range rows) const { return {rows, query_rows.size(), &ahead}; }

  const Index* query_codes(const kernel::PairCodes& codes) const {
    return &codes.of_queries[head.queries.number + query_rows.begin];
  }
  const Index* key_codes(const kernel::PairCodes& codes) const {
    return codes.of_keys.data + (codes.by_token ? head.keys.number : 0);
  }

  Range visible(Index lane) const {
    return {static_cast<Index>(first_key[lane]), static_cast<Index>(last_key[lane]) + 1};
  }

  /// Spare lanes stand in for the last query.
  Index query_row(Index lane) const { return smaller(query_rows.begin + lane, query_rows.end - 1); }

  /// `seen` in the lanes whose query sees `key`, else `hidden`.
  V where_visible(Index key, Index lane, V seen, V hidden) const {
    if (common.begin <= key && key < common.end) return seen;
    const V at = static_cast<S>(key);
    return if_less(at, V::load(&first_key[lane]), hidden,
                   if_less(V::load(&last_key[lane]), at, hidden, seen));
  }

  /// Calls `body<Count>(lane)` on two vectors of lanes at a time, and on a last single one. A pass over the
  /// keys then uses whole cache lines, and has two running sums to alternate between.
  template <class Body>
  void for_each_pair_of_vectors(const Body& body) const {
    Index lane = 0;
    for (; lane + 2 * V::size <= width; lane += 2 * V::size) body.template operator()<2>(lane);
    if (lane < width) body.template operator()<1>(lane);
  }

  /// Sets the masked pairs to `value`.
  void fill_masked(Lanes<S> matrix, V value) const {
    const auto fill = [&](Index begin, Index end) {
      for (Index key = begin; key < end; ++key) {
        for (Index lane = 0; lane < width; lane += V::size)
          where_visible(key, lane, matrix.load(key, lane), value).store(matrix.at(key, lane));
      }
    };
    fill(keys.begin, common.begin);
    fill(common.end, keys.end);
  }

  /// Copies what the queries see of `values` into their rows of `view`, if that is present.
  void reveal(const kernel::MutableView& view, Lanes<S> values) const {
    const Rows<S> out = head.rows<S>(view, head.queries);
    for (Index lane = 0; out && lane < query_rows.size(); ++lane) {
      for (Index key = visible(lane).begin; key < visible(lane).end; ++key)
        out(query_row(lane), key) = *values.at(key, lane);
    }
  }
};

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
