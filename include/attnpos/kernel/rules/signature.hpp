#pragma once

#include <concepts>
#include <type_traits>

#include "attnpos/kernel/rules/bound_rule.hpp"

// A rule is tried on plain numbers first, so that a mistake is reported in a line.
namespace attnpos::detail::rules {

/// Counts how often each curve and table is read.
struct TrialSite {
  using Lanes = OneLane<double>;
  static constexpr bool bounds_entries = true;

  Lanes content = 0, score = 0, distance = 0, offset = 0;
  PairNumbers<OneWhole, OneWhole> numbers = {};
  int reads[most_rule_inputs] = {};
  int first_axes[most_rule_inputs] = {};  // of a table: the last axis that a read began with

  template <int N, InputKind>
  ATTNPOS_HOST_DEVICE Lanes number() const {
    return 0;
  }
  template <int N, InputKind>
  ATTNPOS_HOST_DEVICE CurvePoint<Lanes> read(const Lanes&) {
    ++reads[N];
    return {0, 0};
  }
  template <int N, InputKind Kind, class... Indices>
  ATTNPOS_HOST_DEVICE auto bound_entries(int first_axis, const Indices&...) {
    ++reads[N];
    first_axes[N] = larger(first_axes[N], first_axis);
    return std::conditional_t<Kind == InputKind::indexed, Lanes, OneWhole>(0);
  }
};

using TrialNumber = Dual<OneLane<double>, 0>;
using TrialPair = Pair<TrialSite, false>;
template <InputKind Kind>
using TrialInput =
    std::conditional_t<is_table(Kind), Table<TrialSite, 0, Kind, false>,
                       std::conditional_t<is_curve(Kind), Curve<TrialSite, 0, Kind, false>, TrialNumber>>;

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

template <class Rule, InputKind... Kinds>
struct Signature {
  static constexpr bool steps = Steps<Rule, TrialInput<Kinds>...>;
  static constexpr bool step_fits = steps || !NamesStep<Rule>;
  static constexpr bool fits =
      step_fits && ScoreFits<Rule, TrialInput<Kinds>...> && sizeof...(Kinds) <= most_rule_inputs;
  using Bound = BoundRule<Rule, steps, Kinds...>;

  static_assert(step_fits,
                "attnpos: a rule's step is `auto step(auto pair, auto inputs...) const`, with an argument "
                "for each input");
  static_assert(!step_fits || ScoreFits<Rule, TrialInput<Kinds>...>,
                "attnpos: a rule needs `auto score(auto pair, auto sum, auto inputs...) const`, with an "
                "argument for each input, and with `sum` only if it has a step");
  static_assert(sizeof...(Kinds) <= most_rule_inputs, "attnpos: a rule takes at most 8 inputs");
  static_assert(std::is_trivially_copyable_v<Rule>,
                "attnpos: a rule may hold only numbers; give it tensors as inputs");
};

}  // namespace attnpos::detail::rules
