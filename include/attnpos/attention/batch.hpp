#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "attnpos/core/layout.hpp"
#include "attnpos/ops/rearrange.hpp"

namespace attnpos {
namespace detail {

/// The real tokens of a padded batch, whose token t of sequence s is row s * tokens + t.
struct RealRows {
  Index padded_rows = 0;
  Indices rows;
  Indices lengths;

  template <class Derived>
  explicit RealRows(const Eigen::DenseBase<Derived>& valid) : padded_rows(valid.size()) {
    for (Index s = 0; s < valid.rows(); ++s) {
      lengths.push_back(0);
      for (Index t = 0; t < valid.cols(); ++t) {
        const auto flag = valid(s, t);
        require(flag == 0 || flag == 1, "a padding mask holds 1 for a token and 0 for padding, got ", +flag,
                " at (", s, ", ", t, ")");
        if (flag == 0) continue;
        rows.push_back(s * valid.cols() + t);
        ++lengths.back();
      }
    }
  }
};

template <class Backend>
Tensor<Backend> pack(const std::optional<RealRows>& real, const Tensor<Backend>& x) {
  if (!real || !x) return x;
  require(x.rows() == real->padded_rows, "the padding mask has ", real->padded_rows,
          " places, but the input has ", x.rows(), " rows");
  return take_rows(x, real->rows);
}

template <class Backend>
Tensor<Backend> unpack(const std::optional<RealRows>& real, const Tensor<Backend>& x) {
  return real ? segment_sum(x, real->rows, real->padded_rows) : x;
}

using GivenPositions = std::optional<std::vector<double>>;

/// The positions of the real rows, checked against their number.
inline GivenPositions pack(const std::optional<RealRows>& real, const GivenPositions& given, Index rows) {
  if (!given) return {};
  const Index wanted = real ? real->padded_rows : rows;
  require(std::ssize(*given) == wanted, "with_positions: there are ", given->size(), " positions for ",
          wanted, " rows");
  std::vector<double> packed;
  for (Index r = 0; r < rows; ++r) {
    const Index row = real ? real->rows[r] : r;
    const double position = packed.emplace_back((*given)[row]);
    require(is_finite(position) && -0x1p53 <= position && position <= 0x1p53, "with_positions: row ", row,
            " has the position ", position, ", but one must lie within +-2^53");
  }
  return packed;
}

struct BatchState {
  std::optional<Layout> layout;
  std::optional<RealRows> queries;
  std::optional<RealRows> keys;
  GivenPositions query_positions = {};  // absent: those of the keys at their places
  GivenPositions key_positions = {};

  Layout layout_for(Index query_rows, Index key_rows) const {
    return layout ? *layout : Layout::packed({query_rows}, {key_rows});
  }
};

}  // namespace detail

/// How the rows of an input form sequences: by default one sequence, else a Layout or a padding mask.
class Batch {
 public:
  Batch() = default;
  Batch(Layout layout) : state_{std::move(layout), {}, {}} {}

  /// `valid` is [sequences, tokens], true for a token; the input is [sequences * tokens, width].
  /// Padding may lie anywhere. It takes no position and no arithmetic, and its output is zero.
  template <class Derived>
  static Batch padded(const Eigen::DenseBase<Derived>& valid) {
    return padded(valid, valid);
  }

  /// The real queries of a sequence are its last real tokens.
  template <class Queries, class Keys>
  static Batch padded(const Eigen::DenseBase<Queries>& valid_queries,
                      const Eigen::DenseBase<Keys>& valid_keys) {
    detail::RealRows queries(valid_queries);
    detail::RealRows keys(valid_keys);
    Batch batch(Layout::packed(queries.lengths, keys.lengths));
    batch.state_.queries = std::move(queries);
    batch.state_.keys = std::move(keys);
    return batch;
  }

  /// The same batch with a position for each row of the input, padding included: any numbers, such as time
  /// stamps. They are data for the encoding; the mask and the cache still go by a token's place.
  template <class Derived>
  [[nodiscard]] Batch with_positions(const Eigen::DenseBase<Derived>& values) const {
    return with_positions(listed(values, state_.keys, &Layout::key_count));
  }

  template <class Number = double>
  [[nodiscard]] Batch with_positions(const std::vector<Number>& values) const {
    Batch batch = *this;
    batch.state_.key_positions.emplace(values.begin(), values.end());
    batch.state_.query_positions.reset();
    return batch;
  }

  /// For queries that are not among the keys.
  template <class Queries, class Keys>
  [[nodiscard]] Batch with_positions(const Queries& of_queries, const Keys& of_keys) const {
    Batch batch = with_positions(of_keys);
    batch.state_.query_positions = listed(of_queries, state_.queries, &Layout::query_count);
    return batch;
  }

  friend const detail::BatchState& detail_state(const Batch& batch) { return batch.state_; }

 private:
  using Count = Index (Layout::*)(Index) const;

  /// A matrix is [sequences, tokens]; a single row or column is a list.
  template <class Derived>
  std::vector<double> listed(const Eigen::DenseBase<Derived>& values,
                             const std::optional<detail::RealRows>& real, Count count) const {
    const Shape given{values.rows(), values.cols()};
    const Index sequences = state_.layout ? state_.layout->sequences() : 1;
    if (given.rows > 1 && given.cols > 1) {
      require(given.rows == sequences, "with_positions: a matrix is [sequences, tokens], and the batch has ",
              sequences, " sequences; got ", given);
      for (Index s = 0; state_.layout && !real && s < sequences; ++s) {
        require((*state_.layout.*count)(s) == given.cols, "with_positions: sequence ", s, " has ",
                (*state_.layout.*count)(s), " tokens, but the matrix is ", given);
      }
    }
    const auto& evaluated = values.eval();
    std::vector<double> by_row;
    for (Index r = 0; r < given.rows; ++r) {
      for (Index c = 0; c < given.cols; ++c) by_row.push_back(static_cast<double>(evaluated(r, c)));
    }
    return by_row;
  }
  template <class Number>
  static std::vector<double> listed(const std::vector<Number>& values, const std::optional<detail::RealRows>&,
                                    Count) {
    return {values.begin(), values.end()};
  }

  detail::BatchState state_;
};

}  // namespace attnpos
