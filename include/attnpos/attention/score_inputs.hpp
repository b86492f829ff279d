#pragma once

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <vector>

#include "attnpos/attention/hooks.hpp"
#include "attnpos/attention/pair_maps.hpp"

namespace attnpos {

/// The distinct distances of a batch, so that f(distance) is evaluated once for each.
template <class Backend>
struct Distances {
  Tensor<Backend> values;  // [n, 1], ascending from 0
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

  /// `row_of(i - j)` gives a pair's table row. Causal attention never asks for a negative offset.
  PairIndex index_by_offset(const std::function<Index(Index)>& row_of) const {
    require(!this->attention.grid,
            "index_by_offset: the tokens are a grid; use index_by_grid_offset or distances");
    return detail::map_offsets(layout, [&](Index offset) {
      return row_of(this->attention.causal ? detail::larger<Index>(offset, 0) : offset);
    });
  }

  /// `row_of(rows, cols)` takes the query's place minus the key's.
  PairIndex index_by_grid_offset(const std::function<Index(Index, Index)>& row_of, Index class_row) const {
    const std::optional<Grid>& grid = this->attention.grid;
    if (!grid) throw_error("index_by_grid_offset: the attention options have no grid");
    return detail::map_grid_offsets(layout, *grid, row_of, class_row);
  }

  /// |i - j| in a sequence, Euclidean on a grid. Those beyond a positive `limit` count as `limit`.
  Distances<Backend> distances(Index limit = 0) const {
    const std::optional<Grid>& grid = this->attention.grid;
    limit = detail::smaller(limit, Index{1} << 31);  // beyond any distance, and its square fits
    const auto squared = [limit](Index y, Index x) {
      return limit > 0 ? detail::smaller(y * y + x * x, limit * limit) : y * y + x * x;
    };
    const detail::Range offsets = detail::offset_range(layout);
    const Index extent =
        grid ? grid->cols : detail::larger<Index>(detail::larger(offsets.end, 1 - offsets.begin), 1);
    Indices squares;
    for (Index y = 0; y < (grid ? grid->rows : 1); ++y) {
      for (Index x = 0; x < extent; ++x) squares.push_back(squared(y, x));
    }
    std::sort(squares.begin(), squares.end());
    squares.erase(std::unique(squares.begin(), squares.end()), squares.end());

    const auto row_of = [&](Index y, Index x) {
      return std::lower_bound(squares.begin(), squares.end(), squared(y, x)) - squares.begin();
    };
    return {this->constant({std::ssize(squares), 1},
                           [&](Index r, Index) { return std::sqrt(static_cast<double>(squares[r])); }),
            grid ? index_by_grid_offset(row_of, std::ssize(squares))
                 : index_by_offset([&](Index offset) { return row_of(0, offset); }),
            grid && grid->class_token};
  }

  /// Every pair of every sequence, masked ones too: for a term that may depend on anything.
  PairList pairs() const { return detail::list_pairs(layout, false); }

  /// Every pair of positions, once for the whole batch.
  PairList position_pairs() const { return detail::list_pairs(layout, true); }
};

}  // namespace attnpos
