#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "attnpos/kernel/sequences.hpp"
#include "attnpos/kernel/terms.hpp"
#include "attnpos/ops/rearrange.hpp"
#include "attnpos/ops/unary.hpp"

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

/// A term is not defined for this kind of attention. To `check_encoding`, that is a refusal and no fault.
struct OtherKind : Error {
  using Error::Error;
};

/// Where a term goes in a kernel::Problem. Factors are ordinary operations.
enum class TermRole { score, walk, sink, leftover, factors };

/// The kernel's term, with tensors in place of its views.
template <class Backend>
struct TermData {
  const char* name;
  std::vector<Tensor<Backend>> tensors;
  kernel::Term<Backend> form = {};
  TermRole role = TermRole::score;
  std::shared_ptr<const PairMap> pairs = {};
  bool causal_only = false;
  bool counts = false;  // its steps are gates, of products with the content's scale
};

inline void check_rows(const char* term, const PairMap& map, Index table_rows) {
  require(!map.rows.empty(), term,
          ": the index must go by offset or distance; a dense one serves pair_table only");
  for (const Index row : map.rows)
    require(0 <= row && row < table_rows, term, ": row ", row, " is outside a table of ", table_rows, " rows",
            row == table_rows
                ? "; if it is a class token's, pass the distances' values through their .table()"
                : "");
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
  if (!map.rows.empty()) detail::check_rows("pair_table", map, table.rows());
  return {{.name = "pair_table",
           .tensors = {transpose(map.rows.empty() ? table : take_rows(table, map.rows))},
           .form = kernel::pair_table({}, {}),
           .pairs = index.map}};
}

/// score += scale queries_i . table[index(i, j)], and with a value table
/// output_i += sum over j of weight_ij value_table[index(i, j)]. Tables are [rows, (1 or heads) * size].
template <class Backend>
Term<Backend> query_table(const Tensor<Backend>& queries, const Tensor<Backend>& table,
                          const PairIndex& index, double scale, const Tensor<Backend>& value_table = {}) {
  detail::check_rows("query_table", *index.map, table.rows());
  Term<Backend> term{{.name = "query_table",
                      .tensors = {queries, table},
                      .form = kernel::query_table({}, {}, {}, scale),
                      .pairs = index.map}};
  if (value_table) {
    term.data.tensors.push_back(value_table);
    term.data.form.inputs.push_back({kernel::InputKind::value_table});
  }
  return term;
}

/// score += scale keys_j . table[index(i, j)]: the twin of `query_table`, with a table of the same shape.
template <class Backend>
Term<Backend> key_table(const Tensor<Backend>& keys, const Tensor<Backend>& table, const PairIndex& index,
                        double scale) {
  detail::check_rows("key_table", *index.map, table.rows());
  return {{.name = "key_table",
           .tensors = {keys, table * scale},
           .form = kernel::key_table({}, {}),
           .pairs = index.map}};
}

/// Multiplies the queries and the keys of the content scores, after `encode_heads` and the cache. Each factor
/// is absent, or has a row for each and columns for one channel, one head or all.
template <class Backend>
Term<Backend> content_factors(const Tensor<Backend>& of_queries, const Tensor<Backend>& of_keys = {}) {
  return {{"content_factors", {of_queries, of_keys}, {}, detail::TermRole::factors}};
}

/// In place of the content score: x starts as scale q_i and walks from key i outward. Key j scores x . k_j,
/// and then x -= (x . reads_j) writes_j. Both are shaped like the keys.
template <class Backend>
Term<Backend> rank_one_walk(const Tensor<Backend>& reads, const Tensor<Backend>& writes) {
  return {
      {"rank_one_walk", {reads, writes}, kernel::rank_one_walk({}, {}), detail::TermRole::walk, {}, true}};
}

/// The logits [1, 1 or heads] join the softmax's denominator, and have no value.
template <class Backend>
Term<Backend> sink_logit(const Tensor<Backend>& logits) {
  return {{"sink_logit", {logits}, {}, detail::TermRole::sink}};
}

/// output_i += (1 - the sum of i's weights) values_i, with the values shaped like the output.
template <class Backend>
Term<Backend> leftover_weight(const Tensor<Backend>& values) {
  return {{"leftover_weight", {values}, {}, detail::TermRole::leftover}};
}

}  // namespace attnpos
