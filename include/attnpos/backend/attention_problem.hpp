#pragma once

#include <variant>
#include <vector>

#include "attnpos/backend/arguments.hpp"
#include "attnpos/backend/rules/call.hpp"
#include "attnpos/core/layout.hpp"

// What a backend's fused attention kernel is asked to compute. i is a query, j a key, h a head.
namespace attnpos::detail {

/// A differentiable input. The backward pass adds to `gradient`; forward it is absent.
/// Columns hold equal groups, and consecutive heads share a group if there are fewer groups than heads.
template <class Backend>
struct Operand {
  ConstView<Backend> value;
  View<Backend> gradient;
  bool wanted = true;  // false: the gradient will be thrown away, so a kernel may leave it out
  ATTNPOS_HOST_DEVICE explicit operator bool() const { return static_cast<bool>(value); }
};

/// code(i, j) = query[row of i] - key[j]: valid for every pair of a sequence from the first to the last key
/// that any of its queries sees, masked or not.
template <class Backend>
struct PairCodes {
  IndexView<Backend> query;
  IndexView<Backend> key;
  bool by_row = false;  // `key` has a code for each key row, not for each place

  ATTNPOS_HOST_DEVICE const Index* keys_from(Index first_row) const {
    return key.data + (by_row ? first_row : 0);
  }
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

/// score += table[j, h * table rows + rows[code(i, j)]]
template <class Backend>
struct KeyTerm {
  Operand<Backend> table;
  PairCodes<Backend> codes;
  IndexView<Backend> rows;
};

/// In place of the content score: from the query's own key outward, score = x . k_j, then
/// x -= (x . reads_j) writes_j, starting from x = scale q. It comes before all other terms.
template <class Backend>
struct WalkTerm {
  Operand<Backend> reads, writes;  // laid out like the keys
};

/// output_i += (1 - the sum of i's weights) values_i
template <class Backend>
struct LeftoverTerm {
  Operand<Backend> values;  // laid out like the output
};

template <class Backend>
struct RuleTerm {
  struct Input {
    RuleInputKind kind;
    Operand<Backend> first;   // a number per head, or queries
    Operand<Backend> second;  // with queries: keys, or a table
    typename Backend::Scalar scale;
  };
  const CompiledRule<typename Backend::Scalar>* rule;
  std::vector<Input> inputs;
  ConstView<Backend> query_positions, key_positions;  // [2, rows], if they are not the places
};

template <class Backend>
using KernelTerm =
    std::variant<PairTerm<Backend>, QueryTerm<Backend>, CountTerm<Backend>, SpanTerm<Backend>,
                 KeyTerm<Backend>, WalkTerm<Backend>, LeftoverTerm<Backend>, RuleTerm<Backend>>;

enum class TermKind {
  pair_table,
  query_table,
  counted_table,
  counted_slope,
  span_sum,
  key_table,
  walk,
  leftover,
  rule,
  sink,
  factors
};

/// The kinds before `sink` have a kernel of their own.
inline constexpr std::size_t kinds_with_kernels = static_cast<std::size_t>(TermKind::sink);

/// A backend's function that starts one kind of term. It travels with the term, so a program compiles only
/// the kinds that it makes.
using TermKernel = void (*)();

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
  View<Backend> saved = {};      // if present, the backend's own notes from the forward for the backward pass

  Weights weights = Weights::softmax;
  Operand<Backend> sink = {};                 // [1, groups]: a logit that joins the softmax, and has no value
  std::vector<TermKernel> term_kernels = {};  // for each term

  /// The head size, unless an encoding has widened the queries and keys.
  Index key_size() const { return queries.value.cols / heads; }
};

/// Which of `groups` groups serves `head`.
ATTNPOS_HOST_DEVICE constexpr Index group_of(Index head, Index heads, Index groups) {
  return head / (heads / groups);
}

}  // namespace attnpos::detail
