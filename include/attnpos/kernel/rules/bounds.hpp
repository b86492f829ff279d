#pragma once

#include "attnpos/kernel/rules/bound_rule.hpp"
#include "attnpos/kernel/rules/interval_functions.hpp"
#include "attnpos/kernel/rules/table_bounds.hpp"

// What a rule can give over some queries and a range of keys.
namespace attnpos::detail {

template <class S>
struct BoundsCall {
  struct Input {
    Interval<S> values = Interval<S>::any();
    Index rows = 1;  // of a curve
    const IndexedTable* table =
        nullptr;  // where it is absent or costs too much, `values` stand for its numbers
  };

  Interval<S> content = Interval<S>::any(), distance = content, offset = content;
  rules::PairNumbers<WholeRange, WholeRange> numbers;
  Input inputs[most_rule_inputs];
  /// If present, it gives the values of some rows of a curve.
  Interval<S> (*rows_of_curve)(void* context, int input, Range rows) = nullptr;
  void* context = nullptr;

  Interval<S> carried = 0;  // the sum before these keys. From none to all of their steps come on top
  S keys = 0;

  Interval<S> score = content;  // before the rule, and then after it, of the pairs that are not hidden
  Interval<S> hidden = 0;       // after it: 1 for the pairs that it hides
  Interval<S> step = 0;
};

namespace rules {

template <class S>
struct BoundsSite {
  using Lanes = Interval<S>;
  static constexpr bool bounds_entries = true;

  const BoundsCall<S>& call;
  Lanes content = call.content, score = call.score, distance = call.distance, offset = call.offset;
  PairNumbers<WholeRange, WholeRange> numbers = call.numbers;

  template <int N, InputKind>
  ATTNPOS_HOST_DEVICE Lanes number() const {
    return call.inputs[N].values;
  }

  /// Beyond its ends, a curve no longer follows its position.
  template <int N, InputKind>
  ATTNPOS_HOST_DEVICE CurvePoint<Lanes> read(const Lanes& position) const {
    if (position.may_be_nan) return {position, S{0}};
    const Index rows = call.inputs[N].rows;
    const auto last = static_cast<S>(rows - 1);
    const Range reach{static_cast<Index>(clamped<S>(position.low, 0, last)),
                      static_cast<Index>(-std::floor(-clamped<S>(position.high, 0, last))) + 1};
    Lanes value =
        call.rows_of_curve != nullptr ? call.rows_of_curve(call.context, N, reach) : number<N, InputKind{}>();
    if (reach.size() > 1 && !value.may_be_infinite()) {
      const S rounding = magnitude(value).high * function_error<S>;
      value = value.with(value.low - rounding, value.high + rounding);
    }
    value.follows_sum = position.follows_sum && position.low < last && position.high >= 0;
    return {value, S{0}};
  }

  template <int N, InputKind Kind, class... Indices>
  ATTNPOS_HOST_DEVICE auto bound_entries([[maybe_unused]] int axis, const Indices&... indices) const {
    const typename BoundsCall<S>::Input& input = call.inputs[N];
    std::conditional_t<Kind == InputKind::indexed, Lanes, WholeRange> all;
    if constexpr (Kind == InputKind::indexed) all = input.values;
    if (input.table != nullptr) {
      TableBox box(*input.table);
      (box.set(axis++, indices), ...);
      if (box.is_readable()) all = box.template bounds<decltype(all)>();
    }
    all.follows_sum = (input.values.follows_sum || ... || indices.follows_sum);
    return all;
  }
};

template <class S, class Bound>
ATTNPOS_HOST_DEVICE void find_bounds(const Bound& bound, BoundsCall<S>& call) {
  const BoundsSite<S> site{call};
  Interval<S> sum = call.carried;
  if constexpr (Bound::has_step) {
    const Interval<S> step = call.step = bound.template step<false>(site).value;
    // Each addition rounds, but never moves the sum against its step.
    const S rounding = (call.keys + 2) * (sizeof(S) == 4 ? 0x1p-22F : 0x1p-51F);
    const Interval<S> farthest = (sum + Interval<S>(call.keys) * step).widened(rounding);
    const S lost = smaller(magnitude(sum).high, Interval<S>::huge) * rounding;
    if (call.keys > 0)
      sum = sum.with(step.low < 0 ? farthest.low - lost : sum.low,
                     step.high > 0 ? farthest.high + lost : sum.high, farthest);
    sum.follows_sum = true;
  }
  const auto after = bound.template score<false>(site, sum);
  call.score = after.score.value;
  call.hidden = after.hidden.holds;
}

/// find_bounds for a rule whose type is erased.
template <class S>
struct BoundsBySweep {
  const void* rule;
  void (*sweep)(const void*, const RuleCalls<S>&);

  ATTNPOS_HOST_DEVICE void operator()(BoundsCall<S>& call) const {
    sweep(rule, {.sweep = Sweep::bounds, .bounds = &call});
  }
};

/// Whether what a rule hides is known without its tables. To find out, they pass for its sum.
template <class S, class FindBounds>
ATTNPOS_HOST_DEVICE bool hides_without_tables(const FindBounds& bound,
                                              const bool (&are_tables)[most_rule_inputs]) {
  BoundsCall<S> call;
  for (int n = 0; n < most_rule_inputs; ++n) {
    call.inputs[n].values = Interval<S>::any().or_nan();
    call.inputs[n].values.follows_sum = are_tables[n];
    call.inputs[n].rows = 2;
  }
  call.carried = Interval<S>::any();
  bound(call);
  return !call.hidden.follows_sum;
}

/// The least whole sum from which on the score no longer depends on it, whatever the inputs hold. Then
/// farther keys need take no step. `bound(call)` runs find_bounds, and `rows` are those of the curves.
template <class S, class FindBounds>
ATTNPOS_HOST_DEVICE S find_saturation(const FindBounds& bound, const Index (&rows)[most_rule_inputs],
                                      bool causal) {
  const auto saturates = [&](Index sum) {
    for (int later = 0; later < (causal ? 1 : 2); ++later) {
      BoundsCall<S> call;
      for (int n = 0; n < most_rule_inputs; ++n) call.inputs[n].rows = rows[n];
      call.offset = later == 0 ? Interval<S>(0, Interval<S>::huge) : Interval<S>(-Interval<S>::huge, -1);
      call.carried = {static_cast<S>(sum), Interval<S>::huge};
      bound(call);
      if (call.step.may_be_nan || call.step.low < 0 || call.score.follows_sum || call.hidden.follows_sum)
        return false;
    }
    return true;
  };
  constexpr Index most = Index{1} << 24;
  for (const Index own : rows) {  // most often, it is a curve's last row
    if (own > 1 && saturates(own - 1) && !saturates(own - 2)) return static_cast<S>(own - 1);
  }
  if (!saturates(most)) return never_saturates<S>;
  Range open{0, 1};
  while (!saturates(open.end)) open = {open.end + 1, 2 * open.end};
  while (open.size() > 0) {
    const Index middle = open.begin + open.size() / 2;
    open = saturates(middle) ? Range{open.begin, middle} : Range{middle + 1, open.end};
  }
  return static_cast<S>(open.end);
}

/// Whether, under a causal mask and from a sum of `saturation` on, a rule adds one number to all of a query's
/// scores. To find out, all that differs between the keys passes for its sum: the inputs that are `by_key`
/// too.
template <class S, class FindBounds>
ATTNPOS_HOST_DEVICE bool ends_in_a_bias(const FindBounds& bound, const Index (&rows)[most_rule_inputs],
                                        const bool (&by_key)[most_rule_inputs], S saturation) {
  constexpr S huge = Interval<S>::huge;
  BoundsCall<S> call;
  for (int n = 0; n < most_rule_inputs; ++n) call.inputs[n] = {{-huge, huge, false, by_key[n]}, rows[n]};
  call.content = call.score = call.distance = {-huge, huge, false, true};
  call.offset = {0, huge, false, true};
  call.numbers.key.follows_sum = call.numbers.key_row.follows_sum = true;
  call.score.shifts_score = true;
  call.carried = {saturation, huge};
  bound(call);
  return saturation < never_saturates<S> && call.score.shifts_score && call.hidden.is_below(1);
}

}  // namespace rules
}  // namespace attnpos::detail
