#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

#include "attnpos/attention/options.hpp"
#include "attnpos/core/layout.hpp"
#include "attnpos/ops/terms.hpp"

// Codes for the pairs of a batch. A user's function runs here, once per distinct offset, and never in a
// kernel.
namespace attnpos {

/// Lists pairs, for a dense `pair_table` with one row for each.
struct PairList {
  Indices query_rows;  // empty in a list of positions
  Indices key_rows;
  Indices query_positions;
  Indices key_positions;
  PairIndex index;
};

namespace detail {

inline PairIndex share_map(PairMap map) { return {std::make_shared<const PairMap>(std::move(map))}; }

/// The places from the first to the last key that any query of these sequences sees.
inline Range keys_in_reach(const Layout& layout, Range sequences, Mask mask) {
  Range reach{Mask::endless, 0};
  for (Index s = sequences.begin; s < sequences.end; ++s) {
    for (Index q = layout.query_offsets()[s]; q < layout.query_offsets()[s + 1]; ++q) {
      if (const Range seen = mask.visible(layout.query_positions()[q], layout.key_count(s)); seen.size() > 0)
        reach = {smaller(reach.begin, seen.begin), larger(reach.end, seen.end)};
    }
  }
  return reach.size() > 0 ? reach : Range{};
}

/// The offsets i - j that occur, masked ones included.
inline Range offset_range(const Layout& layout) {
  const Indices& positions = layout.query_positions();
  if (positions.empty()) return {0, 1};
  const auto [least, most] = std::minmax_element(positions.begin(), positions.end());
  return {*least - larger<Index>(layout.most_keys() - 1, 0), *most + 1};
}

/// A code's row is its offset.
inline PairMap map_offsets(const Layout& layout) {
  const Range offsets = offset_range(layout);
  PairMap map{layout.query_positions(), {}, {}, offsets.size()};
  for (Index j = 0; j < layout.most_keys(); ++j) map.key_codes.push_back(j + offsets.begin);
  for (Index offset = offsets.begin; offset < offsets.end; ++offset) map.rows.push_back(offset);
  return map;
}

/// Gives the distinct rows of `map` in ascending order, and replaces each by its place among them.
inline Indices number_rows(PairMap& map) {
  Indices distinct = map.rows;
  if (!std::is_sorted(distinct.begin(), distinct.end())) std::sort(distinct.begin(), distinct.end());
  distinct.erase(std::unique(distinct.begin(), distinct.end()), distinct.end());
  const bool no_gaps = distinct.back() - distinct.front() + 1 == std::ssize(distinct);
  for (Index& row : map.rows)
    row = no_gaps ? row - distinct.front()
                  : std::lower_bound(distinct.begin(), distinct.end(), row) - distinct.begin();
  return distinct;
}

/// Given positions, each counted from the least among its sequence's keys.
struct WholePositions {
  static constexpr Index most_offsets = Index{1} << 22;  // each gets a code

  Indices of_queries, of_keys;
  Range offsets{0, 1};
  bool fit = true;  // false if one is not whole, or if they lie too far apart

  WholePositions(const Layout& layout, const std::vector<double>& queries, const std::vector<double>& keys) {
    for (Index s = 0; s < layout.sequences(); ++s) {
      const auto own = keys.begin() + layout.key_offsets()[s];
      const double least = layout.key_count(s) > 0 ? *std::min_element(own, own + layout.key_count(s)) : 0;
      const auto counted = [&](double position) {
        const double from_least = layout.key_count(s) > 0 ? position - least : 0;
        fit = fit && std::floor(from_least) == from_least && std::abs(from_least) < most_offsets;
        return fit ? static_cast<Index>(from_least) : 0;
      };
      for (Index j = 0; j < layout.key_count(s); ++j) of_keys.push_back(counted(own[j]));
      for (Index q = layout.query_offsets()[s]; q < layout.query_offsets()[s + 1]; ++q)
        of_queries.push_back(counted(queries[q]));
    }
    if (of_queries.empty() || of_keys.empty()) return;
    const auto [least, most] = std::minmax_element(of_queries.begin(), of_queries.end());
    offsets = {*least - *std::max_element(of_keys.begin(), of_keys.end()), *most + 1};
  }

  /// A code for each offset from the least to the greatest or, if those outnumber the pairs, for each pair.
  /// A code's row is its offset.
  PairMap map(const Layout& layout, Mask mask) const {
    require(fit, "a table by offset needs whole positions that lie less than ", most_offsets,
            " apart within a sequence");
    if (offsets.size() > layout.query_rows() * layout.most_keys()) return map_pairs(layout, mask);
    PairMap made{of_queries, of_keys, {}, offsets.size(), true};
    for (Index& code : made.key_codes) code += offsets.begin;
    for (Index offset = offsets.begin; offset < offsets.end; ++offset) made.rows.push_back(offset);
    return made;
  }

 private:
  PairMap map_pairs(const Layout& layout, Mask mask) const {
    PairMap made{{}, {}, {0}};  // a batch with no pairs still has a row
    for (Index j = 0; j < layout.most_keys(); ++j) made.key_codes.push_back(-j);
    for (Index s = 0; s < layout.sequences(); ++s) {
      const Range keys = keys_in_reach(layout, {s, s + 1}, mask);
      for (Index q = layout.query_offsets()[s]; q < layout.query_offsets()[s + 1]; ++q) {
        made.query_codes.push_back(std::ssize(made.rows) - keys.begin);
        for (Index j = keys.begin; j < keys.end; ++j)
          made.rows.push_back(of_queries[q] - of_keys[layout.key_offsets()[s] + j]);
      }
    }
    made.codes = std::ssize(made.rows);
    return made;
  }
};

/// Patch (y, x) has the code y (2 cols - 1) + x, so that a difference of codes tells both offsets.
/// A class token's codes send its pairs beyond those of the patches.
inline PairIndex map_grid_offsets(const Layout& layout, const Grid& grid,
                                  const std::function<Index(Index, Index)>& row_of, Index class_row) {
  GridCodes codes(grid, layout.query_positions(), row_of, class_row);
  codes.of_keys.resize(static_cast<std::size_t>(layout.most_keys()));
  const Index count = std::ssize(codes.rows);
  PairMap map{std::move(codes.of_queries), std::move(codes.of_keys), std::move(codes.rows), count};
  return share_map(std::move(map));
}

/// With `by_position`, queries at one position share their rows across the batch. Keys that `mask` hides from
/// all the queries of a sequence, or by position of the batch, are left out.
inline PairList list_pairs(const Layout& layout, bool by_position, Mask mask = {false}) {
  PairList list;
  PairMap map;
  std::map<Index, Index> starts;  // by position
  for (Index j = 0; j < layout.most_keys(); ++j) map.key_codes.push_back(-j);
  const Range of_batch = keys_in_reach(layout, {0, layout.sequences()}, mask);
  for (Index s = 0; s < layout.sequences(); ++s) {
    const Range keys = by_position ? of_batch : keys_in_reach(layout, {s, s + 1}, mask);
    for (Index q = layout.query_offsets()[s]; q < layout.query_offsets()[s + 1]; ++q) {
      const Index position = layout.query_positions()[q];
      const auto [start, fresh] =
          starts.try_emplace(by_position ? position : q, std::ssize(list.key_positions));
      map.query_codes.push_back(start->second - keys.begin);
      for (Index j = keys.begin; fresh && j < keys.end; ++j) {
        list.query_positions.push_back(position + layout.first_position);
        list.key_positions.push_back(j + layout.first_position);
        if (by_position) continue;
        list.query_rows.push_back(q);
        list.key_rows.push_back(layout.key_offsets()[s] + j);
      }
    }
  }
  map.codes = std::ssize(list.key_positions);
  list.index = share_map(std::move(map));
  return list;
}

}  // namespace detail
}  // namespace attnpos
