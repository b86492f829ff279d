#pragma once

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <vector>

#include "attnpos/attention/hooks.hpp"
#include "attnpos/attention/pair_maps.hpp"

#include "attnpos/ops/binary.hpp"
#include "attnpos/ops/linear.hpp"
#include "attnpos/ops/ops.hpp"
#include "attnpos/ops/unary.hpp"

namespace attnpos {

/// The distinct distances of a batch, so that f(distance) is evaluated once for each.
template <class Backend>
struct Distances {
  Tensor<Backend> values;  // [n, 1], ascending from 0; with real positions, one for each pair
  PairIndex index;         // rows 0 to n - 1, and row n for pairs with a class token
  bool class_token;

  /// f(values) with the class token's row after it, if there is one: `class_row`, or zeros.
  Tensor<Backend> table(const Tensor<Backend>& by_distance, const Tensor<Backend>& class_row = {}) const {
    if (!class_token) return by_distance;
    return stack_rows(by_distance, class_row ? class_row
                                             : detail::constant<Backend>(detail::workspace_of(values).zeros(
                                                   1, by_distance.cols())));
  }
};

/// What a Layer's optional `blocks(in)` returns. `score_terms` is then called for some queries of each
/// sequence at a time, and again in the backward pass, so what it computes per pair is never held whole.
struct Blocks {
  static constexpr Index unlimited = (std::numeric_limits<Index>::max)();

  Index pairs = Index{1} << 16;                        // a block has about this many
  double span = (std::numeric_limits<double>::max)();  // and one sequence's query positions lie within this

  static Blocks when(bool wanted) { return wanted ? Blocks{} : Blocks{unlimited}; }
};

/// What the `score_terms` hook is given.
template <class Backend>
struct ScoreInputs : HookContext<Backend> {
  const Layout& layout;
  double scale;             // of the content scores
  Tensor<Backend> queries;  // before `encode_heads`
  Tensor<Backend> keys;     // after it, cached ones included
  Tensor<Backend> values;
  Tensor<Backend> features;              // this encoding's `token_features`, one row per key
  Tensor<Backend> encoded_queries = {};  // after `encode_heads`
  detail::HookSource<Backend>* detail_source = nullptr;

  /// The keys before `encode_heads`. A cache keeps them too, once they are asked for.
  Tensor<Backend> plain_keys() const { return detail::present(detail_source).plain_keys(); }

  /// `features` with one row per query.
  Tensor<Backend> query_features() const { return detail::present(detail_source).features(Role::queries); }

  /// Of a tensor with a row per key, those of the queries' own tokens.
  Tensor<Backend> at_queries(const Tensor<Backend>& per_key) const {
    return detail::present(detail_source).query_rows(per_key);
  }

  /// Whether `Batch::with_positions` gave any. If not, positions are places.
  bool has_positions() const { return detail_source != nullptr && detail_source->has_positions(); }
  std::vector<double> query_positions() const {
    return detail::present(detail_source).positions(Role::queries);
  }
  std::vector<double> key_positions() const { return detail::present(detail_source).positions(Role::keys); }

  /// How many keys each query sees.
  Indices keys_seen() const {
    Indices counts;
    for (Index s = 0; s < layout.sequences(); ++s) {
      for (Index q = layout.query_offsets()[s]; q < layout.query_offsets()[s + 1]; ++q)
        counts.push_back(mask().visible(layout.query_positions()[q], layout.key_count(s)).size());
    }
    return counts;
  }

  /// The offsets i - j of the batch, ascending, in `values`. In causal attention the least is 0.
  Distances<Backend> offsets() const {
    return distinct(map_by_offset([](Index offset) { return offset; }));
  }

  /// `row_of(i - j)` gives a pair's table row. Causal attention never asks for a negative offset.
  PairIndex index_by_offset(const std::function<Index(Index)>& row_of) const {
    return detail::share_map(map_by_offset(row_of));
  }

  /// Whether given positions lie so far apart that a table by offset outgrows the tokens, and wants blocks.
  bool spread_out() const {
    if (!has_positions()) return false;
    const detail::WholePositions whole = whole_positions();
    return !whole.fit || whole.offsets.size() > 16 * layout.key_rows();
  }

  /// `row_of(rows, cols)` takes the query's place minus the key's.
  PairIndex index_by_grid_offset(const std::function<Index(Index, Index)>& row_of, Index class_row) const {
    const std::optional<Grid>& grid = this->attention.grid;
    if (!grid) throw detail::OtherKind("index_by_grid_offset: the attention options have no grid");
    require(!has_positions(),
            "offsets on a grid go by places, and take no positions from Batch::with_positions");
    return detail::map_grid_offsets(layout, *grid, row_of, class_row);
  }

  /// |i - j| in a sequence, Euclidean on a grid. Those beyond a positive `limit` count as `limit`.
  Distances<Backend> distances(Index limit = 0) const {
    const std::optional<Grid>& grid = this->attention.grid;
    if (has_positions() && !grid) return given_distances(limit);
    const detail::Range offsets = detail::offset_range(layout);
    const GridDistances all(
        grid.value_or(Grid{1, detail::larger<Index>(detail::larger(offsets.end, 1 - offsets.begin), 1)}),
        limit);
    return {this->constant({all.size(), 1}, [&](Index r, Index) { return all[r]; }),
            grid ? index_by_grid_offset(std::cref(all), all.size())
                 : index_by_offset([&](Index offset) { return all(0, offset); }),
            grid && grid->class_token};
  }

  /// Every pair of every sequence, masked ones too: for a term that may depend on anything.
  PairList pairs() const { return detail::list_pairs(layout, false); }

  /// Every pair of positions, once for the whole batch.
  PairList position_pairs() const { return detail::list_pairs(layout, true); }

  /// Like those two, without the keys that lie before or after all that the queries see: the lists for a
  /// block.
  PairList pairs_in_reach() const { return detail::list_pairs(layout, false, mask()); }
  PairList position_pairs_in_reach() const { return detail::list_pairs(layout, true, mask()); }

  /// For each of those, the query's position minus the key's: [pairs, 1].
  Tensor<Backend> pair_distances(const PairList& list) const {
    require(list.query_rows.size() == list.query_positions.size(),
            "pair_distances needs a list with rows, such as pairs_in_reach()");
    const std::vector<double> i = query_positions();
    const std::vector<double> j = key_positions();
    return this->constant({std::ssize(list.query_rows), 1},
                          [&](Index n, Index) { return i[list.query_rows[n]] - j[list.key_rows[n]]; });
  }

  /// The content scores of `pairs_in_reach()`: [pairs, heads].
  Tensor<Backend> pair_content() const {
    if (layout.sequences() == 0) return this->filled({0, this->attention.heads}, 0);
    return content_of(encoded_queries * scale, {0, layout.sequences()});
  }

 private:
  detail::Mask mask() const { return {this->attention.causal, this->attention.window}; }

  detail::PairMap map_by_offset(const std::function<Index(Index)>& row_of) const {
    if (this->attention.grid)
      throw detail::OtherKind(
          "index_by_offset: the tokens are a grid; use index_by_grid_offset or distances");
    detail::PairMap map =
        has_positions() ? whole_positions().map(layout, mask()) : detail::map_offsets(layout);
    for (Index& row : map.rows) row = row_of(this->attention.causal ? detail::larger<Index>(row, 0) : row);
    return map;
  }

  Distances<Backend> distinct(detail::PairMap map) const {
    const auto numbers = this->column(detail::number_rows(map));
    return {numbers, detail::share_map(std::move(map)), false};
  }

  detail::WholePositions whole_positions() const { return {layout, query_positions(), key_positions()}; }

  /// By offset if that makes fewer rows than there are pairs, or if the encoding takes whole positions only.
  Distances<Backend> given_distances(Index limit) const {
    const detail::WholePositions whole = whole_positions();
    const bool real = detail_source->takes_real_positions();
    if (real && (!whole.fit || whole.offsets.size() > layout.query_rows() * layout.most_keys())) {
      const PairList list = pairs_in_reach();
      const auto each = abs(pair_distances(list));
      return {limit > 0 ? minimum(each, static_cast<double>(limit)) : each, list.index, false};
    }
    detail::PairMap map = whole.map(layout, mask());
    for (Index& row : map.rows) row = limit > 0 ? detail::smaller(std::abs(row), limit) : std::abs(row);
    return distinct(std::move(map));
  }

  /// By halves, so that many sequences are not copied many times.
  Tensor<Backend> content_of(const Tensor<Backend>& scaled, detail::Range sequences) const {
    const Index s = sequences.begin;
    if (const Index middle = s + sequences.size() / 2; middle > s)
      return stack_rows(content_of(scaled, {s, middle}), content_of(scaled, {middle, sequences.end}));
    const Index heads = this->attention.heads;
    const Index size = scaled.cols() / heads;
    const Index rows = layout.query_count(s);
    const detail::Range seen = detail::keys_in_reach(layout, sequences, mask());
    const Index reach = seen.size();
    if (rows * reach == 0) return this->filled({0, heads}, 0);
    Tensor<Backend> by_head;
    for (Index h = 0; h < heads; ++h) {
      const auto q = slice(scaled, layout.query_offsets()[s], h * size, {rows, size});
      const auto k = slice(keys, layout.key_offsets()[s] + seen.begin,
                           detail::group_of(h, heads, keys.cols() / size) * size, {reach, size});
      const auto scores = reshape(matmul_transposed(q, k), {1, rows * reach});
      by_head = by_head ? stack_rows(by_head, scores) : scores;
    }
    return transpose(by_head);
  }
};

ATTNPOS_PRECOMPILE_STRUCT(ScoreInputs);

}  // namespace attnpos
