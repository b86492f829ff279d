#pragma once

#include "attnpos/kernel.hpp"
#include "attnpos/ops/terms.hpp"

// kernel/score_rule.hpp, on tensors.
namespace attnpos {

/// A differentiable input of a rule. Its columns serve all heads, each key head, or each head.
template <class Backend, kernel::InputKind Kind>
struct RuleInput {
  Tensor<Backend> first, second = {};
  double scale = 1;
};

/// [1, heads]
template <class Backend>
RuleInput<Backend, kernel::InputKind::per_head> per_head(const Tensor<Backend>& numbers) {
  return {numbers};
}

/// [query rows, heads]
template <class Backend>
RuleInput<Backend, kernel::InputKind::per_query> per_query(const Tensor<Backend>& numbers) {
  return {numbers};
}

/// [key rows, heads]
template <class Backend>
RuleInput<Backend, kernel::InputKind::per_key> per_key(const Tensor<Backend>& numbers) {
  return {numbers};
}

/// scale queries_i . keys_j, within each head. The heads may have any size.
template <class Backend>
RuleInput<Backend, kernel::InputKind::pair_product> pair_product(const Tensor<Backend>& queries,
                                                                 const Tensor<Backend>& keys,
                                                                 double scale = 1) {
  return {queries, keys, scale};
}

/// Arrives as a function: z(p) = scale queries_i . table[p], interpolated and clamped. `score` may call it
/// once.
template <class Backend>
RuleInput<Backend, kernel::InputKind::query_curve> query_curve(const Tensor<Backend>& queries,
                                                               const Tensor<Backend>& table, double scale) {
  return {queries, table, scale};
}

/// Likewise z(p) = table[p], with the table [rows, heads].
template <class Backend>
RuleInput<Backend, kernel::InputKind::head_curve> head_curve(const Tensor<Backend>& table) {
  require(static_cast<bool>(table), "head_curve was given an absent tensor");
  return {transpose(table)};
}

/// A function: table(row, column) is an entry of any tensor.
template <class Backend>
RuleInput<Backend, kernel::InputKind::indexed> indexed(const Tensor<Backend>& table) {
  return {table};
}

namespace detail {

template <class Backend, class Rule, kernel::InputKind... Kinds>
Term<Backend> rule_term(const Rule& rule, const RuleInput<Backend, Kinds>&... inputs) {
  Term<Backend> term{
      {"score_rule", {}, kernel::score_rule(rule, kernel::RuleInput<Kinds>{{}, {}, inputs.scale}...)}};
  ((term.data.tensors.push_back(inputs.first),
    detail::has_second(Kinds) ? term.data.tensors.push_back(inputs.second) : void()),
   ...);
  return term;
}

/// A rule with no input to tell its backend.
template <class Rule>
struct AnyBackend {
  Rule rule;
  template <class Backend>
  operator Term<Backend>() const {
    return rule_term<Backend>(rule);
  }
};

}  // namespace detail

/// The term that gives each pair `rule.score(pair, sum, inputs...)`; see docs/writing-an-encoding.md.
template <class Rule, class Backend, kernel::InputKind First, kernel::InputKind... Others>
Term<Backend> score_rule(const Rule& rule, const RuleInput<Backend, First>& first,
                         const RuleInput<Backend, Others>&... others) {
  return detail::rule_term<Backend>(rule, first, others...);
}

template <class Rule>
detail::AnyBackend<Rule> score_rule(const Rule& rule) {
  return {rule};
}

}  // namespace attnpos
