#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <ostream>
#include <vector>

#include "attnpos/core/error.hpp"
#include "attnpos/kernel/terms.hpp"

// The codes of pairs of patches, for a look-up.
namespace attnpos {

/// Tokens that are the patches of an image, row by row, after an optional class token.
struct Grid {
  Index rows = 0;
  Index cols = 0;
  bool class_token = false;

  Index tokens() const { return rows * cols + (class_token ? 1 : 0); }
  friend std::ostream& operator<<(std::ostream& out, const Grid& grid) {
    return out << grid.rows << " x " << grid.cols << (grid.class_token ? " with a class token" : "");
  }
};

namespace detail {

inline void check_grid(const Grid& grid) {
  require(grid.rows > 0 && grid.cols > 0 && grid.rows < (Index{1} << 31) / grid.cols,
          "a grid needs rows and columns, and fewer than 2^31 patches; got ", grid);
}

}  // namespace detail

/// The lists of a kernel::PairCodes for images on a grid. It must outlive the terms that read it.
struct GridCodes {
  std::vector<Index> of_queries, of_keys, rows;

  /// `places` has that of each query of the batch. `row_of(down, across)` takes the query's patch minus the
  /// key's, and pairs with the class token get `class_row`.
  GridCodes(const Grid& grid, const std::vector<Index>& places,
            const std::function<Index(Index, Index)>& row_of, Index class_row) {
    detail::check_grid(grid);
    const Index span = 2 * grid.cols - 1;
    const Index offsets = (2 * grid.rows - 1) * span;
    const Index centre = offsets / 2;
    const Index first_patch = grid.class_token ? 1 : 0;
    const auto code = [&](Index token) {
      return (token - first_patch) / grid.cols * span + (token - first_patch) % grid.cols;
    };
    for (const Index token : places)
      of_queries.push_back(centre + (token < first_patch ? offsets : code(token)));
    for (Index token = 0; token < grid.tokens(); ++token)
      of_keys.push_back(token < first_patch ? -offsets : code(token));
    for (Index n = 0; n < (grid.class_token ? 2 * offsets + centre + 1 : offsets); ++n)
      rows.push_back(n < offsets ? row_of(n / span - (grid.rows - 1), n % span - (grid.cols - 1))
                                 : class_row);
  }

  /// For a batch in which every token is a query.
  GridCodes(const Grid& grid, Index images, const std::function<Index(Index, Index)>& row_of, Index class_row)
      : GridCodes(grid, all_places(grid, images), row_of, class_row) {}

  operator kernel::PairCodes() const& { return {of_queries, of_keys, rows}; }
  operator kernel::PairCodes() const&& = delete;  // the lists would be gone before the call

 private:
  static std::vector<Index> all_places(const Grid& grid, Index images) {
    detail::check_grid(grid);
    require(images >= 0, "GridCodes: the number of images must not be negative, got ", images);
    std::vector<Index> places;
    for (Index image = 0; image < images; ++image) {
      for (Index place = 0; place < grid.tokens(); ++place) places.push_back(place);
    }
    return places;
  }
};

/// The distinct Euclidean distances between a grid's patches, rising from 0. As a function of an offset, it
/// gives the number of its distance. Those beyond a positive `limit` count as `limit`.
class GridDistances {
 public:
  explicit GridDistances(const Grid& grid, Index limit = 0)
      : grid_(grid),
        limit_(detail::smaller(limit, Index{1} << 31)) {  // beyond any distance, and its square fits
    detail::check_grid(grid);
    for (Index down = 0; down < grid.rows; ++down) {
      for (Index across = 0; across < grid.cols; ++across) squares_.push_back(square_of(down, across));
    }
    std::sort(squares_.begin(), squares_.end());
    squares_.erase(std::unique(squares_.begin(), squares_.end()), squares_.end());
  }

  Index size() const { return std::ssize(squares_); }
  double operator[](Index n) const {
    require(0 <= n && n < size(), "GridDistances: there are ", size(), " distances, so none has the number ",
            n);
    return std::sqrt(static_cast<double>(squares_[n]));
  }
  Index operator()(Index down, Index across) const {
    require(-grid_.rows < down && down < grid_.rows && -grid_.cols < across && across < grid_.cols,
            "GridDistances: the offset (", down, ", ", across, ") does not occur on a grid of ", grid_);
    return std::lower_bound(squares_.begin(), squares_.end(), square_of(down, across)) - squares_.begin();
  }

 private:
  Index square_of(Index down, Index across) const {
    const Index square = down * down + across * across;
    return limit_ > 0 ? detail::smaller(square, limit_ * limit_) : square;
  }

  Grid grid_;
  Index limit_;
  std::vector<Index> squares_;
};

}  // namespace attnpos
