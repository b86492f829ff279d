#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <vector>

#include "attnpos/attention/options.hpp"
#include "attnpos/core/tape.hpp"
#include "attnpos/ops/cross_entropy.hpp"
#include "common/backend.hpp"
#include "common/files.hpp"

namespace attnpos::examples {

/// How a classifier did on a split.
struct Score {
  double loss = 0;
  Index right = 0;
  Indices predictions;

  double accuracy() const { return static_cast<double>(right) / static_cast<double>(predictions.size()); }
};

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

/// `logits(tape, examples)` gives one row for each example.
inline Score score(const Indices& labels, Index batch,
                   const std::function<Tensor<Backend>(Tape<Backend>&, const Indices&)>& logits) {
  Score result;
  Tape<Backend> tape(Gradients::off);
  for (Index first = 0; first < std::ssize(labels); first += batch) {
    Indices examples(static_cast<std::size_t>(std::min(batch, std::ssize(labels) - first)));
    std::iota(examples.begin(), examples.end(), first);
    const Indices targets(labels.begin() + first, labels.begin() + first + std::ssize(examples));
    const Tensor<Backend> output = logits(tape, examples);
    result.loss += sum(cross_entropy_per_row(output, targets)).item() / static_cast<double>(labels.size());
    for (const Index prediction : likeliest(output)) {
      result.right += prediction == labels[result.predictions.size()] ? 1 : 0;
      result.predictions.push_back(prediction);
    }
  }
  return result;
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
