#pragma once

#include <algorithm>

#include "attnpos/attention/options.hpp"
#include "attnpos/core/tensor.hpp"

namespace attnpos {

/// A table with a row for each token of `from`, interpolated bilinearly to one with a row for each token of
/// `to`. Patches are sampled at their centres; a class token keeps its row.
template <class Scalar>
HostMatrix<Scalar> resample_grid(const HostMatrix<Scalar>& table, const Grid& from, const Grid& to) {
  for (const Grid& grid : {from, to})
    checked_size("resample_grid: a grid's size",
                 checked_size("resample_grid: a grid's height", grid.rows) *
                     checked_size("resample_grid: a grid's width", grid.cols));
  require(table.rows() >= from.tokens() && from.class_token == to.class_token, "resample_grid: a table of ",
          table.rows(), " rows for a grid of ", from, " cannot become one for ", to);
  struct Between {
    Index low, high;
    double share;  // of `high`
  };
  const auto between = [](Index n, Index new_count, Index old_count) {
    const double ratio = static_cast<double>(old_count) / static_cast<double>(new_count);
    const double at =
        std::clamp((static_cast<double>(n) + 0.5) * ratio - 0.5, 0.0, static_cast<double>(old_count - 1));
    const auto low = static_cast<Index>(at);
    return Between{low, detail::smaller(low + 1, old_count - 1), at - static_cast<double>(low)};
  };
  const Index first = from.class_token ? 1 : 0;
  HostMatrix<Scalar> resampled(to.tokens(), table.cols());
  for (Index c = 0; c < table.cols(); ++c) {
    resampled(0, c) = table(0, c);
    for (Index patch = 0; patch < to.rows * to.cols; ++patch) {
      const Between y = between(patch / to.cols, to.rows, from.rows);
      const Between x = between(patch % to.cols, to.cols, from.cols);
      const auto along = [&](Index row) {
        return (1 - x.share) * table(first + row * from.cols + x.low, c) +
               x.share * table(first + row * from.cols + x.high, c);
      };
      resampled(first + patch, c) =
          static_cast<Scalar>((1 - y.share) * along(y.low) + y.share * along(y.high));
    }
  }
  return resampled;
}

}  // namespace attnpos
