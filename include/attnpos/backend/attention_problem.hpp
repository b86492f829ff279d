#pragma once

#include <variant>
#include <vector>

#include "attnpos/backend/arguments.hpp"
#include "attnpos/core/layout.hpp"

// What a backend's fused attention kernel is asked to compute. i is a query, j a key, h a head.
namespace attnpos::detail {

/// A differentiable input. The backward pass adds to `gradient`; forward it is absent.
/// Columns hold equal groups, and consecutive heads share a group if there are fewer groups than heads.
template <class Backend>
struct Operand {
  ConstView<Backend> value;
  View<Backend> gradient;
  ATTNPOS_HOST_DEVICE explicit operator bool() const { return static_cast<bool>(value); }
};

/// code(i, j) = query[row of i] - key[j]: valid for every pair of a sequence, masked or not.
template <class Backend>
struct PairCodes {
  IndexView<Backend> query;
  IndexView<Backend> key;
};

/// score += table[h, code(i, j)]
template <class Backend>
struct PairTerm {
  Operand<Backend> table;  // [1 or heads, codes]
  PairCodes<Backend> codes;
};

/// score += scale q_i . key_table[row]; output_i += weight_ij value_table[row]; row = rows[code(i, j)]
template <class Backend>
struct QueryTerm {
  Operand<Backend> queries;
  Operand<Backend> key_table;    // [table rows, groups * head size]
  Operand<Backend> value_table;  // the same, or absent
  PairCodes<Backend> codes;
  IndexView<Backend> rows;
  typename Backend::Scalar scale;
};

/// p_ij = sum of g_ik over k = j..i, where g is the sigmoid of the content score or of a second product.
/// With a table, score += scale q_i . table[min(p_ij, rows - 1)], interpolated; else score += slope_h p_ij.
template <class Backend>
struct CountTerm {
  Operand<Backend> queries;
  Operand<Backend> gate_keys;  // laid out like the keys; absent: gates read the content scores
  Operand<Backend> table;      // [positions, groups * head size]
  Operand<Backend> slopes;     // [1, groups]
  typename Backend::Scalar scale;
  View<Backend> gates_seen;  // for inspection, like AttentionProblem::weights_seen
  View<Backend> positions_seen;
};

/// score += sum of steps[k, h] over k = j + 1..i
template <class Backend>
struct SpanTerm {
  Operand<Backend> steps;  // [key rows, groups]
};

template <class Backend>
using KernelTerm = std::variant<PairTerm<Backend>, QueryTerm<Backend>, CountTerm<Backend>, SpanTerm<Backend>>;

struct Mask {
  static constexpr Index endless = Index{1} << 26;  // beyond any two places of a Layout

  bool causal = true;
  Index window = 0;

  /// The keys that a query at `position` sees among `keys`. May be empty.
  ATTNPOS_HOST_DEVICE Range visible(Index position, Index keys) const {
    const Index reach = window > 0 ? smaller(window, endless) : endless;
    const Index begin = larger<Index>(0, position - reach + 1);
    const Index end = smaller(keys, position + (causal ? 1 : reach));
    return end > begin ? Range{begin, end} : Range{0, 0};
  }
};

template <class Backend>
struct AttentionProblem {
  const Layout* layout;
  Index heads;
  Index head_size;
  Mask mask;
  typename Backend::Scalar scale;
  Operand<Backend> queries;  // [query rows, heads * key size]
  Operand<Backend> keys;     // [key rows, groups * key size]
  Operand<Backend> values;   // [key rows, groups * head size]
  std::vector<KernelTerm<Backend>> terms;
  DropoutMask<Backend> dropout;  // a weight's key is hash(row key, head), its coordinate j
  View<Backend> weights_seen;    // for inspection, zeroed beforehand: [heads * query rows, most keys]
  View<Backend> remembered =
      {};  // if present, the backend's own notes from the forward for the backward pass

  /// The head size, unless an encoding has widened the queries and keys.
  Index key_size() const { return queries.value.cols / heads; }
};

/// Which of `groups` groups serves `head`.
ATTNPOS_HOST_DEVICE constexpr Index group_of(Index head, Index heads, Index groups) {
  return head / (heads / groups);
}

}  // namespace attnpos::detail
