#pragma once

#include <memory>
#include <utility>
#include <vector>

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
};

enum class TermKind { pair_table, query_table, counted_table, counted_slope, span_sum };

template <class Backend>
struct TermData {
  TermKind kind;
  Tensor<Backend> table;
  Tensor<Backend> queries = {};
  Tensor<Backend> second = {};  // the value table, or the gate keys
  std::shared_ptr<const PairMap> pairs = {};
  double scale = 1;
};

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
  return {{.kind = detail::TermKind::pair_table,
           .table = transpose(map.rows.empty() ? table : take_rows(table, map.rows)),
           .pairs = index.map}};
}

/// score += scale queries_i . key_table[index(i, j)], and with a value table
/// output_i += sum over j of weight_ij value_table[index(i, j)]. Tables are [rows, (1 or heads) * head size].
template <class Backend>
Term<Backend> query_table(const Tensor<Backend>& queries, const Tensor<Backend>& key_table,
                          const PairIndex& index, double scale, const Tensor<Backend>& value_table = {}) {
  require(!index.map->rows.empty(),
          "query_table: the index must go by offset or distance; a dense one serves pair_table only");
  require(!value_table || value_table.shape() == key_table.shape(), "query_table: the key table is ",
          key_table.shape(), ", but the value table is ", value_table.shape());
  for (const Index row : index.map->rows)
    require(0 <= row && row < key_table.rows(), "query_table: row ", row, " is outside a table of ",
            key_table.rows(), " rows");
  return {{detail::TermKind::query_table, key_table, queries, value_table, index.map, scale}};
}

/// score += scale queries_i . table[p_ij], interpolated and capped at the last row. p_ij sums the gates
/// from j to i: sigmoids of the content scores or, given `gate_keys`, of the queries' scores with those.
template <class Backend>
Term<Backend> counted_table(const Tensor<Backend>& queries, const Tensor<Backend>& table, double scale,
                            const Tensor<Backend>& gate_keys = {}) {
  return {{detail::TermKind::counted_table, table, queries, gate_keys, {}, scale}};
}

/// score += slopes p_ij, with p as for `counted_table` but uncapped, and the slopes [1, 1 or heads].
template <class Backend>
Term<Backend> counted_slope(const Tensor<Backend>& queries, const Tensor<Backend>& slopes,
                            const Tensor<Backend>& gate_keys = {}) {
  return {{detail::TermKind::counted_slope, slopes, queries, gate_keys}};
}

/// score += the sum of steps[k] over k = j + 1..i, with the steps [keys, 1 or heads].
template <class Backend>
Term<Backend> span_sum(const Tensor<Backend>& steps) {
  return {{detail::TermKind::span_sum, steps}};
}

}  // namespace attnpos
