#pragma once

#include <vector>

#include "attnpos/ops/attend.hpp"

namespace attnpos {

/// What one layer did: for each head a matrix [queries, keys], 0 where masked. In a batch, column j is
/// key j of the query's own sequence.
template <class Scalar>
struct Inspection {
  std::vector<HostMatrix<Scalar>> weights;    // before dropout
  std::vector<HostMatrix<Scalar>> gates;      // empty unless the encoding counts, as CoPE does
  std::vector<HostMatrix<Scalar>> positions;  // likewise
};

namespace detail {

template <class Backend>
Inspection<typename Backend::Scalar> split_by_head(const Seen<Backend>& seen, Index heads) {
  const auto split = [heads](const Values<Backend>& stacked) {
    std::vector<HostMatrix<typename Backend::Scalar>> each;
    if (!stacked) return each;
    const auto all = constant<Backend>(stacked).to_matrix();
    for (Index h = 0; h < heads; ++h)
      each.emplace_back(all.middleRows(h * all.rows() / heads, all.rows() / heads));
    return each;
  };
  return {split(seen.weights), split(seen.gates), split(seen.positions)};
}

}  // namespace detail
}  // namespace attnpos
