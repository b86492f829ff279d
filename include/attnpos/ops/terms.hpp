#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "attnpos/backend/attention_problem.hpp"
#include "attnpos/ops/rearrange.hpp"

// Terms: what an encoding hands to the fused kernel. i is a query, j a key.
//
// Every tensor holds its heads side by side in its columns: one set for all heads, or one for each.
namespace attnpos {
namespace detail {

/// Pair (i, j) has the code query_codes[row of i] - key_codes[j], and the table row rows[code].
struct PairMap {
  Indices query_codes;
  Indices key_codes;
  Indices rows;  // empty: the code itself
  Index codes = 0;
  bool by_row = false;  // there is a key code for each key row, not for each place
};

template <class Backend>
struct RuleInputData {
  RuleInputKind kind;
  Tensor<Backend> first;
  Tensor<Backend> second = {};
  double scale = 1;
};

template <class Backend>
struct TermData {
  Tensor<Backend> table;
  Tensor<Backend> queries = {};
  Tensor<Backend> second = {};  // the value table, the gate keys, or what else goes with the keys
  std::shared_ptr<const PairMap> pairs = {};
  double scale = 1;
  std::shared_ptr<const CompiledRule<typename Backend::Scalar>> rule = {};
  std::vector<RuleInputData<Backend>> inputs = {};
  TermKind kind = {};
  TermKernel kernel = nullptr;
};

template <TermKind Kind, class Backend>
TermData<Backend> with_kernel(TermData<Backend> term) {
  term.kind = Kind;
  term.kernel = Backend::template term_kernel<Kind>();
  return term;
}

inline void check_rows(const char* term, const PairMap& map, Index table_rows) {
  require(!map.rows.empty(), term,
          ": the index must go by offset or distance; a dense one serves pair_table only");
  for (const Index row : map.rows)
    require(0 <= row && row < table_rows, term, ": row ", row, " is outside a table of ", table_rows,
            " rows");
}

}  // namespace detail

/// Gives every pair of a batch a table row. Made by `ScoreInputs`.
struct PairIndex {
  std::shared_ptr<const detail::PairMap> map;
};

template <class Backend>
struct Term {
  detail::TermData<Backend> data;
};

template <class Backend>
using Terms = std::vector<Term<Backend>>;

/// score += table[index(i, j)], with the table [rows, 1 or heads].
template <class Backend>
Term<Backend> pair_table(const Tensor<Backend>& table, const PairIndex& index) {
  const detail::PairMap& map = *index.map;
  require(!map.rows.empty() || table.rows() == map.codes, "pair_table: there are ", map.codes,
          " pairs, but the table is ", table.shape());
  return {detail::with_kernel<detail::TermKind::pair_table, Backend>(
      {.table = transpose(map.rows.empty() ? table : take_rows(table, map.rows)), .pairs = index.map})};
}

/// score += scale queries_i . table[index(i, j)], and with a value table
/// output_i += sum over j of weight_ij value_table[index(i, j)]. Tables are [rows, (1 or heads) * head size].
template <class Backend>
Term<Backend> query_table(const Tensor<Backend>& queries, const Tensor<Backend>& table,
                          const PairIndex& index, double scale, const Tensor<Backend>& value_table = {}) {
  detail::check_rows("query_table", *index.map, table.rows());
  require(!value_table || value_table.shape() == table.shape(), "query_table: the key table is ",
          table.shape(), ", but the value table is ", value_table.shape());

  return {detail::with_kernel<detail::TermKind::query_table, Backend>(
      {table, queries, value_table, index.map, scale})};
}

/// score += scale keys_j . table[index(i, j)]: the twin of `query_table`, with a table of the same shape.
template <class Backend>
Term<Backend> key_table(const Tensor<Backend>& keys, const Tensor<Backend>& table, const PairIndex& index,
                        double scale) {
  detail::check_rows("key_table", *index.map, table.rows());
  return {detail::with_kernel<detail::TermKind::key_table, Backend>({table, {}, keys, index.map, scale})};
}

/// score += scale queries_i . table[p_ij], interpolated and capped at the last row. p_ij sums the gates
/// from j to i: sigmoids of the content scores or, given `gate_keys`, of the queries' scores with those.
template <class Backend>
Term<Backend> counted_table(const Tensor<Backend>& queries, const Tensor<Backend>& table, double scale,
                            const Tensor<Backend>& gate_keys = {}) {
  return {
      detail::with_kernel<detail::TermKind::counted_table, Backend>({table, queries, gate_keys, {}, scale})};
}

/// score += slopes p_ij, with p as for `counted_table` but uncapped, and the slopes [1, 1 or heads].
template <class Backend>
Term<Backend> counted_slope(const Tensor<Backend>& queries, const Tensor<Backend>& slopes,
                            const Tensor<Backend>& gate_keys = {}) {
  return {detail::with_kernel<detail::TermKind::counted_slope, Backend>({slopes, queries, gate_keys})};
}

/// score += the sum of steps[k] over k = j + 1..i, with the steps [keys, 1 or heads].
template <class Backend>
Term<Backend> span_sum(const Tensor<Backend>& steps) {
  return {detail::with_kernel<detail::TermKind::span_sum, Backend>({steps})};
}

/// Multiplies the queries and the keys of the content scores, after `encode_heads` and the cache. Each factor
/// is absent, or has a row for each and columns for one channel, one head or all.
template <class Backend>
Term<Backend> content_factors(const Tensor<Backend>& of_queries, const Tensor<Backend>& of_keys = {}) {
  return {{.table = of_queries, .second = of_keys, .kind = detail::TermKind::factors}};
}

/// In place of the content score: x starts as scale q_i and walks from key i outward. Key j scores x . k_j,
/// and then x -= (x . reads_j) writes_j. Both are shaped like the keys.
template <class Backend>
Term<Backend> rank_one_walk(const Tensor<Backend>& reads, const Tensor<Backend>& writes) {
  return {detail::with_kernel<detail::TermKind::walk, Backend>({.table = reads, .second = writes})};
}

/// The logits [1, 1 or heads] join the softmax's denominator, and have no value.
template <class Backend>
Term<Backend> sink_logit(const Tensor<Backend>& logits) {
  return {{.table = logits, .kind = detail::TermKind::sink}};
}

/// output_i += (1 - the sum of i's weights) values_i, with the values shaped like the output.
template <class Backend>
Term<Backend> leftover_weight(const Tensor<Backend>& values) {
  return {detail::with_kernel<detail::TermKind::leftover, Backend>({values})};
}

}  // namespace attnpos
