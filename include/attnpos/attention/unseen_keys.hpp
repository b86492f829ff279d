#pragma once

#include <limits>
#include <vector>

#include "attnpos/ops/ops.hpp"

namespace attnpos::detail {

/// In the rows that no query sees, turns what is not finite into 0. Those rows get a gradient of 0, but an
/// encoding's own operations would multiply that by their NaN.
template <class Backend>
void clear_unseen_faults(const Layout& layout, Mask mask, Tensor<Backend>& keys, Tensor<Backend>& values) {
  using Scalar = typename Backend::Scalar;
  Indices changes(
      static_cast<std::size_t>(layout.key_rows() + 1));  // of the number of queries that see a row
  for (Index s = 0; s < layout.sequences(); ++s) {
    for (Index q = layout.query_offsets()[s]; q < layout.query_offsets()[s + 1]; ++q) {
      const Range seen = mask.visible(layout.query_positions()[q], layout.key_count(s));
      ++changes[layout.key_offsets()[s] + seen.begin];
      --changes[layout.key_offsets()[s] + seen.end];
    }
  }
  std::vector<Scalar> seen;
  bool all = true;
  for (Index row = 0, queries = 0; row < layout.key_rows(); ++row) {
    queries += changes[row];
    seen.push_back(queries > 0 ? 1 : 0);
    all = all && queries > 0;
  }
  if (all) return;
  for (Tensor<Backend>* x : {&keys, &values}) {
    if constexpr (Backend::host_memory) {
      if (is_finite(Backend::sum_squares(workspace_of(*x), read(*x)))) continue;
    }
    const auto is_seen = constant<Backend>(workspace_of(*x).upload(seen.data(), x->rows(), 1));
    *x = where(is_seen + (abs(*x) <= (std::numeric_limits<Scalar>::max)()), *x, 0);
  }
}

}  // namespace attnpos::detail
