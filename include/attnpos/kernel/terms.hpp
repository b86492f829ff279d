#pragma once

#include <memory>
#include <vector>

#include "attnpos/core/view.hpp"
#include "attnpos/kernel/rules/call.hpp"
#include "attnpos/kernel/view.hpp"

// A term changes the score of query i and key j. It is a look-up or a rule.
namespace attnpos {
namespace detail {

/// A view, with its gradient during the backward pass.
struct Operand : kernel::View {
  using kernel::View::View;
  Operand() = default;
  Operand(const kernel::View& view) : kernel::View(view) {}
  Operand(const kernel::MutableView& view) : kernel::View(view) {}

  kernel::MutableView gradient;
};

enum class TermKind { pair_table, query_table, key_table, rule, walk };

/// What a backend does: see cpu/engine.hpp.
template <class Backend>
struct Engine;

/// Runs one kind of term. It travels with the term, so a program compiles only the kinds that it makes.
template <class Backend>
struct TermCode;

namespace gpu {
struct TileLaunch;
}

constexpr bool has_second(kernel::InputKind kind) {
  return kind == kernel::InputKind::pair_product || kind == kernel::InputKind::query_curve ||
         kind == kernel::InputKind::walk;
}

constexpr const char* name_of(kernel::InputKind kind) {
  constexpr const char* names[] = {"per_head",    "per_query",   "per_key",      "pair_product",
                                   "query_curve", "head_curve",  "indexed",      "indexed_wholes",
                                   "key_table",   "value_table", "rank_one_walk"};
  return names[static_cast<int>(kind)];
}

/// A look-up's table goes by the look-up's name.
constexpr const char* name_of(TermKind term, kernel::InputKind kind) {
  if (term == TermKind::pair_table) return "pair_table";
  return term == TermKind::query_table && kind == kernel::InputKind::query_curve ? "query_table"
                                                                                 : name_of(kind);
}

}  // namespace detail

namespace kernel {

struct Input {
  InputKind kind;
  detail::Operand first = {}, second = {};
  double scale = 1;
  int indices = 4;               // the fewest that a table is read with
  const void* blocks = nullptr;  // of a table's bounds, which the backend finds
};

/// Pair (i, j) has the code of_queries[i] - of_keys[j], and the table row rows[code]. Only the pairs that the
/// causal mask and the window leave need a valid code.
struct PairCodes {
  List<Index> of_queries = {};  // for each query of the batch
  List<Index> of_keys = {};     // for each place
  List<Index> rows = {};        // absent: the code itself, for a pair_table
  bool by_token = false;        // `of_keys` is for each key of the batch instead
};

/// A rule with its type erased.
template <class S>
struct CompiledRule {
  std::shared_ptr<const void> rule = {};
  std::size_t bytes = 0;
  bool sums = false;
  bool additive = false;
  Weights weights = Weights::softmax;
  void (*sweep)(const void* rule, const detail::RuleCalls<S>& calls) = nullptr;
  /// On a GPU: starts the tile kernel for it and the next `tile_rules - 1` rules, or says why not.
  const char* (*tiles)(const void* rule, const detail::gpu::TileLaunch& launch) = nullptr;
  int tile_rules = 1;
  S saturation = detail::never_saturates<S>;  // as the checks prove it
  bool hide_excuses = false;                  // likewise: see StrayPolicy
};

template <class Backend>
struct Term {
  detail::TermKind kind = {};
  std::vector<Input> inputs = {};
  const detail::TermCode<Backend>* code = nullptr;
  PairCodes codes = {};
  CompiledRule<detail::ScalarOf<Backend>> rule = {};
  MutableView steps = {}, sums = {};  // if present, they get a rule's, as Problem::weights gets the weights
};

/// A term that takes its backend from the problem.
template <detail::TermKind Kind>
struct PlainTerm {
  std::vector<Input> inputs;
  PairCodes codes = {};

  template <class Backend>
  operator Term<Backend>() const {
    return {Kind, inputs, detail::Engine<Backend>::template code<Kind>(), codes};
  }
};

/// score += table[row(i, j)], with the table [1, heads, 1, rows].
inline PlainTerm<detail::TermKind::pair_table> pair_table(const View& table, const PairCodes& codes) {
  return {{{InputKind::head_curve, table}}, codes};
}

/// score += scale queries_i . table[row(i, j)], with the table [1, heads, rows, size]. Given a value table,
/// output_i += the sum of weight_ij value_table[row(i, j)].
inline PlainTerm<detail::TermKind::query_table> query_table(const View& queries, const View& table,
                                                            const PairCodes& codes, double scale = 1,
                                                            const View& value_table = {}) {
  PlainTerm<detail::TermKind::query_table> term{{{InputKind::query_curve, queries, table, scale}}, codes};
  if (value_table) term.inputs.push_back({InputKind::value_table, value_table});
  return term;
}

/// score += table_j[row(i, j)], with a table for each key: [batch, heads, keys, rows].
inline PlainTerm<detail::TermKind::key_table> key_table(const View& tables, const PairCodes& codes) {
  return {{{InputKind::key_table, tables}}, codes};
}

/// For Problem::walk. From the query's own key outward, score = x . k_j, and then x -= (x . reads_j)
/// writes_j, starting from x = scale q. Both are shaped like the keys.
inline PlainTerm<detail::TermKind::walk> rank_one_walk(const View& reads, const View& writes) {
  return {{{InputKind::walk, reads, writes}}};
}

}  // namespace kernel

namespace detail {

/// 0 for an input that is no curve.
inline Index rows_of_curve(const kernel::Input& input) {
  return input.kind == InputKind::query_curve  ? input.second.shape.tokens
         : input.kind == InputKind::head_curve ? input.first.shape.size
                                               : 0;
}

}  // namespace detail
}  // namespace attnpos
