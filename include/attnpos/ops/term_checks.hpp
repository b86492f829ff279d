#pragma once

#include "attnpos/core/layout.hpp"
#include "attnpos/ops/terms.hpp"

namespace attnpos::detail {

/// Refuses a term that does not fit the attention that it is given to.
template <class Backend>
struct TermChecks {
  const Layout& layout;
  Index heads, head_size;
  bool causal;
  Shape queries, keys, values;

  void operator()(const TermData<Backend>& term) const {
    if (term.kind == TermKind::factors) {
      check_factor("queries", term.table, queries);
      return check_factor("keys", term.second, keys);
    }
    for (const auto& input : term.inputs) check_input(input);
    require(term.table || term.rule, "a term was given an absent tensor");
    const Shape output{queries.rows, heads * head_size};
    require(!term.queries || term.queries.shape() == output, "a term's queries must be ", output, ", got ",
            term.queries.shape());
    require(!term.pairs || (std::ssize(term.pairs->query_codes) == layout.query_rows() &&
                            std::ssize(term.pairs->key_codes) ==
                                (term.pairs->by_row ? layout.key_rows() : layout.most_keys())),
            "a term's PairIndex was made for another batch");
    switch (term.kind) {
      case TermKind::pair_table:
        return check_sets("pair_table", term.table.rows(), 1);
      case TermKind::key_table:
        check_shape("key_table: the keys", term.second, values);
        return check_sets("key_table", term.table.cols(), head_size);
      case TermKind::query_table:
        return check_sets("query_table", term.table.cols(), head_size);
      case TermKind::span_sum:
        check_causal("span_sum");
        require(term.table.rows() == keys.rows, "span_sum: ", keys.rows, " keys, but the steps are ",
                term.table.shape());
        return check_sets("span_sum", term.table.cols(), 1);
      case TermKind::counted_table:
        require(term.table.rows() > 0, "counted_table: the table has no rows");
        check_sets("counted_table", term.table.cols(), head_size);
        return check_gates(term.second);
      case TermKind::counted_slope:
        require(term.table.rows() == 1, "counted_slope: the slopes are one row, got ", term.table.shape());
        check_sets("counted_slope", term.table.cols(), 1);
        return check_gates(term.second);
      case TermKind::walk:
        check_causal("rank_one_walk");
        check_shape("rank_one_walk: the reads", term.table, keys);
        return check_shape("rank_one_walk: the writes", term.second, keys);
      case TermKind::leftover:
        return check_shape("leftover_weight: the values", term.table, output);
      case TermKind::sink:
        require(term.table.rows() == 1, "sink_logit: the logits are one row, got ", term.table.shape());
        return check_sets("sink_logit", term.table.cols(), 1);
      default:
        return;
    }
  }

 private:
  void check_sets(const char* name, Index cols, Index size) const {
    require(cols == size || cols == heads * size, name, ": the table needs ", size, " columns, or ",
            heads * size, " for ", heads, " heads; got ", cols);
  }

  void check_causal(const char* name) const {
    require(causal, name, " is defined for causal attention only, but causal is false");
  }

  static void check_shape(const char* name, const Tensor<Backend>& x, Shape wanted) {
    require(x && x.shape() == wanted, name, " must be ", wanted, ", got ", x.shape());
  }

  void check_gates(const Tensor<Backend>& gate_keys) const {
    check_causal("counting");
    require(!gate_keys || gate_keys.shape() == values, "gate keys must be ", values, " like the keys, got ",
            gate_keys.shape());
  }

  void check_factor(const char* name, const Tensor<Backend>& factor, Shape of) const {
    const Index size = queries.cols / heads;
    require(!factor || (factor.rows() == of.rows &&
                        (factor.cols() == 1 || factor.cols() == size || factor.cols() == of.cols)),
            "content_factors: the ", name, " are ", of, " in heads of ", size, ", but their factor is ",
            factor.shape());
  }

  void check_input(const RuleInputData<Backend>& input) const {
    constexpr const char* names[] = {"per_head", "per_query", "per_key", "pair_product", "query_curve"};
    const char* const name = names[static_cast<int>(input.kind)];
    const bool product = input.kind == RuleInputKind::pair_product;
    const bool curve = input.kind == RuleInputKind::query_curve;
    require(input.first && (input.second || !(product || curve)), name, " was given an absent tensor");
    const Index rows = input.kind == RuleInputKind::per_head  ? 1
                       : input.kind == RuleInputKind::per_key ? keys.rows
                                                              : queries.rows;
    const Shape first = input.first.shape();
    const Index key_heads = values.cols / head_size;
    const auto serves_heads = [&](Index cols, Index size) {
      return cols == size || cols == key_heads * size || cols == heads * size;
    };
    if (!product && !curve)
      return require(first.rows == rows && serves_heads(first.cols, 1), name, ": the numbers must be ",
                     Shape{rows, heads}, ", or have a column for each key head or one for all; got ", first);
    require(first.rows == rows && first.cols > 0 && first.cols % heads == 0, name, ": the queries need ",
            rows, " rows and ", heads, " heads, got ", first);
    const Shape second = input.second.shape();
    require(serves_heads(second.cols, first.cols / heads), name, ": the queries have ", heads,
            " heads of size ", first.cols / heads, ", which do not fit ", second);
    require(curve || second.rows == keys.rows, name, ": there are ", keys.rows, " keys, got ", second);
    // A rule finds a row by its offset in a strip, which it holds in a float.
    require(product || (second.rows > 0 && second.rows <= 1 << 14), name, ": the table needs 1 to ", 1 << 14,
            " rows, got ", second);
  }
};

}  // namespace attnpos::detail
