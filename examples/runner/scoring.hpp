#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "attnpos/attention/options.hpp"
#include "attnpos/core/tape.hpp"
#include "attnpos/ops/cross_entropy.hpp"
#include "support/backend.hpp"
#include "support/files.hpp"

namespace attnpos::examples {

/// The column of each row's greatest logit, or -1 for a row with a NaN, which is never a right answer.
inline Indices likeliest(const Tensor<Backend>& logits) {
  const std::vector<float> values = logits.to_vector();
  Indices columns;
  for (auto row = values.begin(); row != values.end(); row += logits.cols()) {
    const bool sound = std::none_of(row, row + logits.cols(), [](float x) { return std::isnan(x); });
    columns.push_back(sound ? std::max_element(row, row + logits.cols()) - row : -1);
  }
  return columns;
}

/// Row `query` of a matrix [queries, keys], laid out like the patches.
inline HostMatrix<float> on_grid(const HostMatrix<float>& pairs, Index query, const Grid& grid) {
  const Index first_patch = grid.class_token ? 1 : 0;
  return HostMatrix<float>::NullaryExpr(
      grid.rows, grid.cols, [&](Index r, Index c) { return pairs(query, first_patch + r * grid.cols + c); });
}

/// Rows of numbers for a picture, with no more digits than one shows.
inline Json as_json(const HostMatrix<float>& matrix) {
  Json rows = Json::array();
  for (Index r = 0; r < matrix.rows(); ++r) {
    Json& row = rows.emplace_back(Json::array());
    for (Index c = 0; c < matrix.cols(); ++c) row.push_back(std::round(1e4 * matrix(r, c)) / 1e4);
  }
  return rows;
}

}  // namespace attnpos::examples
