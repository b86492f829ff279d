#pragma once

#include <memory>
#include <vector>

#include "attnpos/core/error.hpp"
#include "attnpos/kernel/rules/signature.hpp"
#include "attnpos/kernel/terms.hpp"

// A rule is a function of one query-key pair, with an optional running sum: see docs/writing-an-encoding.md.
namespace attnpos::kernel {

template <InputKind Kind>
struct RuleInput {
  View first = {}, second = {};
  double scale = 1;
};

/// [1, heads, 1, 1]
inline RuleInput<InputKind::per_head> per_head(const View& numbers) { return {numbers}; }
/// [batch, heads, queries, 1]
inline RuleInput<InputKind::per_query> per_query(const View& numbers) { return {numbers}; }
/// [batch, heads, keys, 1]
inline RuleInput<InputKind::per_key> per_key(const View& numbers) { return {numbers}; }
/// scale queries_i . keys_j, for heads of any size.
inline RuleInput<InputKind::pair_product> pair_product(const View& queries, const View& keys,
                                                       double scale = 1) {
  return {queries, keys, scale};
}
/// A function: z(p) = scale queries_i . table[p], interpolated and clamped, with the table [1, heads, rows,
/// size].
inline RuleInput<InputKind::query_curve> query_curve(const View& queries, const View& table,
                                                     double scale = 1) {
  return {queries, table, scale};
}
/// Likewise z(p) = table[p], with the table [1, heads, 1, rows].
inline RuleInput<InputKind::head_curve> head_curve(const View& table) { return {table}; }
/// A function: table(indices...) is an entry of any view, by up to four whole numbers for its last axes.
inline RuleInput<InputKind::indexed> indexed(const View& table) { return {table}; }
inline RuleInput<InputKind::indexed_wholes> indexed(const WholeView& table) { return {table}; }

/// A rule with its inputs. It takes its backend from the problem.
template <class Rule, InputKind... Kinds>
struct RuleTerm {
  using Signature = detail::rules::Signature<Rule, Kinds...>;
  using Bound = typename Signature::Bound;

  Rule rule;
  std::vector<Input> inputs;

  template <class Backend>
  operator Term<Backend>() const {
    return on<Backend, Bound>();
  }

  /// `Fused` are the rules that share its tile kernel.
  template <class Backend, class... Fused>
  Term<Backend> on() const {
    using Engine = detail::Engine<Backend>;
    Term<Backend> term{detail::TermKind::rule, inputs, Engine::template code<detail::TermKind::rule>()};
    if constexpr (Signature::fits) {
      if constexpr (Bound::has_tables || (detail::rules::is_curve(Kinds) || ...)) check_reads(term.inputs);
      term.rule = {std::shared_ptr<const void>(new Bound{rule}),
                   sizeof(Bound),
                   Bound::has_step,
                   Bound::additive,
                   Bound::weights,
                   &Engine::template sweep<Bound>};
      if constexpr (Engine::has_tiles && sizeof...(Fused) > 0)
        term.rule.tiles = &Engine::template tiles<Fused...>;
      term.rule.tile_rules = sizeof...(Fused);
    }
    return term;
  }

 private:
  /// A curve's or a table's gradient goes to the one place where it was read. A rule cannot branch, so one
  /// trial tells.
  void check_reads(std::vector<Input>& all) const {
    detail::rules::TrialSite in_step, in_score;
    Bound{rule}.template step<false>(in_step);
    Bound{rule}.template score<false>(in_score, 0);
    for (int n = 0; n < Bound::inputs; ++n) {
      const int steps = in_step.reads[n], scores = in_score.reads[n];
      require(!detail::rules::is_curve(all[n].kind) || (steps == 0 && scores <= 1),
              "score_rule: a curve may be read once, in score; input ", n, " is read ", scores,
              " times in score and ", steps, " in step. Pass it once for each reading");
      require(all[n].kind != InputKind::indexed || steps + scores <= 1,
              "score_rule: a table of real numbers may be read once; input ", n, " is read ", steps + scores,
              " times. Pass it once for each reading");
      all[n].indices =
          detail::IndexedTable::axes - detail::larger(in_step.first_axes[n], in_score.first_axes[n]);
    }
  }
};

/// The term that gives each pair `rule.score(pair, sum, inputs...)`.
template <class Rule, InputKind... Kinds>
RuleTerm<Rule, Kinds...> score_rule(const Rule& rule, const RuleInput<Kinds>&... inputs) {
  return {rule, {Input{Kinds, inputs.first, inputs.second, inputs.scale}...}};
}

template <class First, class Second>
struct RulePair {
  First first;
  Second second;

  template <class Backend>
  operator std::vector<Term<Backend>>() const {
    return {first.template on<Backend, typename First::Bound, typename Second::Bound>(),
            second.template on<Backend>()};
  }
};

/// The terms {first, second}. A GPU's tile kernel is compiled for its rules, so it takes two only in this
/// form.
template <class First, class Second>
RulePair<First, Second> together(const First& first, const Second& second) {
  return {first, second};
}

}  // namespace attnpos::kernel
