#pragma once

#include <concepts>
#include <memory>
#include <type_traits>

#include "attnpos/backend/rules/one_lane.hpp"
#include "attnpos/backend/rules/sweep.hpp"
#include "attnpos/ops/terms.hpp"

// A rule is a function of one query-key pair, with an optional running sum, that runs inside the fused
// kernel.
namespace attnpos {

/// A differentiable input of a rule. Its columns serve all heads, each key head, or each head.
template <class Backend, detail::RuleInputKind Kind>
struct RuleInput {
  detail::RuleInputData<Backend> data;
};

/// [1, heads]
template <class Backend>
RuleInput<Backend, detail::RuleInputKind::per_head> per_head(const Tensor<Backend>& numbers) {
  return {{detail::RuleInputKind::per_head, numbers}};
}

/// [query rows, heads]
template <class Backend>
RuleInput<Backend, detail::RuleInputKind::per_query> per_query(const Tensor<Backend>& numbers) {
  return {{detail::RuleInputKind::per_query, numbers}};
}

/// [key rows, heads]
template <class Backend>
RuleInput<Backend, detail::RuleInputKind::per_key> per_key(const Tensor<Backend>& numbers) {
  return {{detail::RuleInputKind::per_key, numbers}};
}

/// scale queries_i . keys_j, within each head. The heads may have any size.
template <class Backend>
RuleInput<Backend, detail::RuleInputKind::pair_product> pair_product(const Tensor<Backend>& queries,
                                                                     const Tensor<Backend>& keys,
                                                                     double scale = 1) {
  return {{detail::RuleInputKind::pair_product, queries, keys, scale}};
}

/// Arrives as a function: z(p) = scale queries_i . table[p], interpolated and clamped. `score` may call it
/// once.
template <class Backend>
RuleInput<Backend, detail::RuleInputKind::query_curve> query_curve(const Tensor<Backend>& queries,
                                                                   const Tensor<Backend>& table,
                                                                   double scale) {
  return {{detail::RuleInputKind::query_curve, queries, table, scale}};
}

namespace detail::rules {

// A rule is tried on these types first, so that a mistake is reported in a line.
using TrialNumber = Dual<OneLane<double>, 0>;
using TrialPair = Pair<OneLane<double>, false>;
template <RuleInputKind Kind>
using TrialInput =
    std::conditional_t<Kind == RuleInputKind::query_curve, Curve<OneLane<double>, 0>, TrialNumber>;

struct WithNames {
  int step, score;
};
template <class Rule>
struct BothNames : Rule, WithNames {};

/// Whatever its arguments: the name is then ambiguous in BothNames.
template <class Rule>
concept NamesStep = !requires(BothNames<Rule> both) {
  both.step;
};
template <class Rule>
concept NamesScore = !requires(BothNames<Rule> both) {
  both.score;
};

// Calling a rule's function would compile its body, and a mistake in there would pass for a wrong signature.
// So each gets a rival, with which a call is ambiguous exactly if the rule's own takes the arguments.
template <class Rule>
struct RivalStep : Rule {
  using Rule::step;
  void step(...);
};
template <class Rule>
struct RivalScore : Rule {
  using Rule::score;
  void score(...);
};

template <class Rule, class... Inputs>
concept StepIsRivals = requires(RivalStep<Rule> rival, TrialPair pair, Inputs... inputs) {
  { rival.step(pair, inputs...) } -> std::same_as<void>;
};
template <class Rule, class... Inputs>
concept ScoreIsRivals = requires(RivalScore<Rule> rival, TrialPair pair, Inputs... inputs) {
  { rival.score(pair, inputs...) } -> std::same_as<void>;
};

template <class Rule, class... Inputs>
concept Steps = NamesStep<Rule> && !StepIsRivals<Rule, Inputs...>;
template <class Rule, class... Inputs>
concept ScoreFits = NamesScore<Rule> &&
    ((Steps<Rule, Inputs...> && !ScoreIsRivals<Rule, TrialNumber, Inputs...>) ||
     (!Steps<Rule, Inputs...> && !ScoreIsRivals<Rule, Inputs...>));

template <RuleInputKind Kind>
TrialInput<Kind> trial_input([[maybe_unused]] CurveReading<OneLane<double>>* reading) {
  static constexpr double zero = 0;
  if constexpr (Kind == RuleInputKind::query_curve) {
    return {&zero, 0, 0, reading};
  } else {
    return TrialNumber();
  }
}

/// A curve's gradient goes to the one place where it was read. A rule cannot branch, so one trial tells.
template <bool HasStep, RuleInputKind... Kinds, class Rule, std::size_t... Ns>
void check_curves(const Rule& rule, std::index_sequence<Ns...>) {
  CurveReading<OneLane<double>> in_step[sizeof...(Ns) + 1];
  CurveReading<OneLane<double>> in_score[sizeof...(Ns) + 1];
  if constexpr (HasStep) {
    rule.step(TrialPair(), trial_input<Kinds>(in_step + Ns)...);
    rule.score(TrialPair(), TrialNumber{}, trial_input<Kinds>(in_score + Ns)...);
  } else {
    rule.score(TrialPair(), trial_input<Kinds>(in_score + Ns)...);
  }
  for (std::size_t n = 0; n < sizeof...(Ns); ++n)
    require(in_step[n].count == 0 && in_score[n].count <= 1,
            "score_rule: a curve may be read once, in score; input ", n, " is read ", in_score[n].count,
            " times in score and ", in_step[n].count, " in step. Pass it once for each reading");
}

template <class Backend, class Rule, RuleInputKind... Kinds>
Term<Backend> make_term(const Rule& rule, const RuleInput<Backend, Kinds>&... inputs) {
  constexpr bool steps = Steps<Rule, TrialInput<Kinds>...>;
  constexpr bool step_fits = steps || !NamesStep<Rule>;
  constexpr bool score_fits = ScoreFits<Rule, TrialInput<Kinds>...>;
  static_assert(step_fits,
                "attnpos: a rule's step is `auto step(auto pair, auto inputs...) const`, with an argument "
                "for each input");
  static_assert(!step_fits || score_fits,
                "attnpos: a rule needs `auto score(auto pair, auto sum, auto inputs...) const`, with an "
                "argument for each "
                "input, and with `sum` only if it has a step");
  static_assert(sizeof...(Kinds) <= most_rule_inputs, "attnpos: a rule takes at most 6 inputs");
  static_assert(std::is_trivially_copyable_v<Rule>,
                "attnpos: a rule may hold only numbers; give it tensors as inputs");
  Term<Backend> term{with_kernel<TermKind::rule, Backend>({.table = {}, .inputs = {inputs.data...}})};
  if constexpr (step_fits && score_fits) {
    if constexpr (((Kinds == RuleInputKind::query_curve) || ...))
      check_curves<steps, Kinds...>(rule, std::make_index_sequence<sizeof...(Kinds)>{});
    using Bound = BoundRule<Rule, steps, Kinds...>;
    CompiledRule<typename Backend::Scalar> compiled{std::shared_ptr<const void>(new Bound{rule}),
                                                    &Backend::template sweep<Bound>, steps, false,
                                                    Weights::softmax};
    if constexpr (!Backend::host_memory) compiled.tiles = Backend::template tile_kernels<Bound>();
    if constexpr (requires { Rule::additive; }) compiled.additive = Rule::additive;
    if constexpr (requires { Rule::weights; }) compiled.weights = Rule::weights;
    term.data.rule = std::make_shared<const decltype(compiled)>(std::move(compiled));
  }
  return term;
}

/// A rule with no input to tell its backend.
template <class Rule>
struct AnyBackend {
  Rule rule;
  template <class Backend>
  operator Term<Backend>() const {
    return make_term<Backend>(rule);
  }
};

}  // namespace detail::rules

/// The term that gives each pair `rule.score(pair, sum, inputs...)`; see docs/writing-an-encoding.md.
template <class Rule, class Backend, detail::RuleInputKind First, detail::RuleInputKind... Others>
Term<Backend> score_rule(const Rule& rule, const RuleInput<Backend, First>& first,
                         const RuleInput<Backend, Others>&... others) {
  return detail::rules::make_term<Backend>(rule, first, others...);
}

template <class Rule>
detail::rules::AnyBackend<Rule> score_rule(const Rule& rule) {
  return {rule};
}

}  // namespace attnpos
