#pragma once

#include <vector>

#include "attnpos/kernel/problem.hpp"

// The one list of a problem's views, and of what each stands for.
namespace attnpos::detail {

/// What the rows of an operand stand for.
enum class Per { query, key, table };

struct OperandUse {
  Operand* operand;
  const char* name;
  Per per;
  bool factor;                           // of a matrix product; otherwise one row may serve all tokens
  Index size = 0;                        // the channels that it must have; 0 allows any
  bool indexed = false, wholes = false;  // a table of any shape; one of whole numbers, which has no gradient

  /// Otherwise it has one row for each head.
  bool has_rows() const { return per != Per::table || factor; }
};

template <class Backend>
void list_operands(std::vector<OperandUse>& uses, kernel::Term<Backend>& term, Index key_size,
                   Index value_size) {
  for (kernel::Input& input : term.inputs) {
    using enum kernel::InputKind;
    const char* const name = name_of(term.kind, input.kind);
    const auto add = [&](Operand& x, Per per, bool factor, Index size) {
      uses.push_back({&x, name, per, factor, size});
    };
    switch (input.kind) {
      case per_head:
        add(input.first, Per::table, false, 1);
        break;
      case head_curve:
        add(input.first, Per::table, false, 0);
        break;
      case per_query:
        add(input.first, Per::query, false, 1);
        break;
      case per_key:
        add(input.first, Per::key, false, 1);
        break;
      case key_table:
        add(input.first, Per::key, false, 0);
        break;
      case indexed:
      case indexed_wholes:
        uses.push_back({&input.first, "indexed", Per::table, false, 0, true, input.kind == indexed_wholes});
        break;
      case value_table:
        add(input.first, Per::table, true, value_size);
        break;
      case walk:
        add(input.first, Per::key, true, key_size);
        break;
      case pair_product:
      case query_curve:
        add(input.first, Per::query, true, 0);
        break;
    }
    if (has_second(input.kind))
      add(input.second, input.kind == query_curve ? Per::table : Per::key, true, input.first.shape.size);
  }
}

/// The queries, the keys, the values, the sink and the leftover; then those of the walk, and of each term.
template <class Backend>
std::vector<OperandUse> operands_of(kernel::ProblemOn<Backend>& problem) {
  const Index key_size = problem.queries.shape.size, value_size = problem.values.shape.size;
  std::vector<OperandUse> uses;
  uses.reserve(8);
  uses.push_back({&problem.queries, "queries", Per::query, true, key_size});
  uses.push_back({&problem.keys, "keys", Per::key, true, key_size});
  uses.push_back({&problem.values, "values", Per::key, true});
  if (problem.sink) uses.push_back({&problem.sink, "sink", Per::table, false, 1});
  if (problem.leftover) uses.push_back({&problem.leftover, "leftover", Per::query, true, value_size});
  list_operands(uses, problem.walk, key_size, value_size);
  for (kernel::Term<Backend>& term : problem.terms) list_operands(uses, term, key_size, value_size);
  return uses;
}

/// Gives each axis that broadcasts the length 1 and the stride 0. A table's rows are no such axis.
template <class Void>
void normalise(kernel::ViewOf<Void>& view, Per per) {
  const auto broadcast = [](Index& length, Index& stride, bool may) {
    if (may && length > 1 && stride == 0) length = 1;
    if (length == 1) stride = 0;
  };
  broadcast(view.shape.batch, view.strides.batch, true);
  broadcast(view.shape.heads, view.strides.heads, true);
  broadcast(view.shape.tokens, view.strides.tokens, per != Per::table);
  if (view.shape.size == 1) view.strides.size = 1;
}

}  // namespace attnpos::detail
