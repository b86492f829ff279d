#pragma once

#include <algorithm>
#include <array>

#include "attnpos/kernel/cpu/head.hpp"
#include "attnpos/kernel/terms.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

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

  /// Calls `body(rows, the same as the input numbers them)` on runs of at most `most_rows`.
  template <class Body>
  void for_each_run(Range some, Index most_rows, const Body& body) const {
    const auto in_parts = [&](Range own, Index shift) {
      cpu::for_each_run(own, most_rows, [&](Range part) {
        body(part, Range{part.begin + shift, part.end + shift});
      });
    };
    masked_by != nullptr ? masked_by->for_each_run(some, in_parts) : in_parts(some, 0);
  }

  /// Likewise, with the lanes of each block, for the pairs of the first `width` lanes.
  template <class Body>
  void for_each_block(Index width, Index most_rows, const Body& body) const {
    if (width > 0)
      for_each_run({rows.begin, rows.end - late.size()}, most_rows, [&](Range some, Range own) {
        body(some, own, Range{0, width});
      });
    for_each_run(late, most_rows, [&](Range some, Range own) {
      body(some, own, Range{strip_lanes / 2, width});
    });
  }
};

/// Up to `strip_lanes` queries against the keys they see. Its matrices are [key][query], so running
/// sums, maxima and totals over keys are plain vector operations. They have a row for each key that it
/// visits, and its ranges of keys are those rows. It counts places from `origin`.
template <class S>
struct Strip {
  using V = Vector<S>;

  const Head& head;
  Index number;  // within its head
  Range query_rows;
  Lookahead& ahead;
  Index width;          // lanes in use: the queries, rounded up to whole vectors
  Index origin = 0;     // the place of the first key that any query sees
  Range keys{};         // seen by any query
  KeySchedule visited;  // the places of those
  Range common{};       // seen by all
  Range late{};         // seen by none in the first half of the lanes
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
    std::array<Index, strip_lanes> places;
    std::array<Range, strip_lanes> seen;
    Range by_any{head.keys.count, 0}, by_all{0, head.keys.count};
    for (Index lane = 0; lane < query_rows.size(); ++lane) {
      places[lane] = sequences.place(head.queries, head.keys, query_rows.begin + lane);
      const Range own = seen[lane] = sequences.mask.visible(places[lane], head.keys.count);
      by_all = {larger(by_all.begin, own.begin), smaller(by_all.end, own.end)};
      if (own.size() > 0) by_any = {smaller(by_any.begin, own.begin), larger(by_any.end, own.end)};
    }
    if (by_any.size() > 0) origin = by_any.begin;
    if (by_any.size() > 0) keys = {0, by_any.size()};
    if (by_all.size() > 0) common = {by_all.begin - origin, by_all.end - origin};
    last_key.fill(-1);
    for (Index lane = 0; lane < query_rows.size(); ++lane) {
      place[lane] = static_cast<S>(places[lane] - origin);
      if (seen[lane].size() == 0) continue;
      first_key[lane] = static_cast<S>(seen[lane].begin - origin);
      last_key[lane] = static_cast<S>(seen[lane].end - 1 - origin);
    }

    visited = KeySchedule(keys);
    find_late();
  }

  /// The same queries with fewer keys, which are given by their places.
  Strip narrowed(const KeySchedule& places) const {
    Strip own = *this;
    const Range all = places.count > 0 ? places.hull() : Range{origin, origin};
    own.origin = all.begin;
    own.keys = {0, places.keys()};
    own.visited = places.within(all, all.begin);
    const auto shift = static_cast<S>(all.begin - origin);
    const auto row_of = [&](S key) { return own.visited.keys_before(OneLane<S>(key - shift)).value; };
    own.common = {static_cast<Index>(row_of(static_cast<S>(common.begin))),
                  static_cast<Index>(row_of(static_cast<S>(common.end)))};
    for (Index lane = 0; lane < strip_lanes; ++lane) {
      own.place[lane] = place[lane] - shift;
      own.first_key[lane] = row_of(first_key[lane]);
      own.last_key[lane] = row_of(last_key[lane] + 1) - 1;
    }
    own.find_late();
    return own;
  }

  Range key_places() const { return {origin, origin + visited.hull().end}; }
  Pairs<S> with_keys() const { return {keys, query_rows.size(), &ahead, late, this}; }
  Pairs<S> with_rows(Range rows) const { return {rows, query_rows.size(), &ahead}; }

  const Index* query_codes(const kernel::PairCodes& codes) const {
    return &codes.of_queries[head.queries.number + query_rows.begin];
  }
  const Index* key_codes(const kernel::PairCodes& codes) const {
    return codes.of_keys.data + (codes.by_token ? head.keys.number : 0) + origin;
  }

  /// Calls `body(rows, their places minus them)` on the parts of some keys that have no gap.
  template <class Body>
  void for_each_run(Range some, const Body& body) const {
    Index first = 0;
    for (const Range run : visited) {
      const Range rows{larger(first, some.begin), smaller(first + run.size(), some.end)};
      if (rows.size() > 0) body(rows, origin + run.begin - first);
      first += run.size();
    }
  }

  /// Calls `body(row, place)`.
  template <class Body>
  void for_each_key(const Body& body) const {
    for_each_run(keys, [&](Range rows, Index shift) {
      for (Index row = rows.begin; row < rows.end; ++row) body(row, row + shift);
    });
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
    const HostRows<S> out = head.rows<S>(view, Per::query);
    for (Index lane = 0; out && lane < query_rows.size(); ++lane) {
      S* const row = out.template row<S>(query_row(lane));
      for (Index key = visible(lane).begin; key < visible(lane).end; ++key)
        row[head.keys.slot(origin + key)] = *values.at(key, lane);
    }
  }

 private:
  void find_late() {
    constexpr Index half = strip_lanes / 2;  // finer steps would lose in narrow tiles what they save
    const auto beyond = static_cast<Index>(*std::max_element(last_key.begin(), last_key.begin() + half)) + 1;
    late = query_rows.size() > half + 1 && keys.begin < beyond ? Range{beyond, keys.end} : Range{};
  }
};

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
