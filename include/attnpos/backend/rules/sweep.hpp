#pragma once

#include <utility>

#include "attnpos/backend/rules/call.hpp"
#include "attnpos/backend/rules/dual.hpp"

// Runs any rule over the keys of some lanes, on either backend. Forward goes from each query outward.
// Backward comes back, with carry += dscore * dscore/dsum; each variable x gets dscore * dscore/dx + carry *
// dstep/dx.
ATTNPOS_BEGIN_INLINED
namespace attnpos::detail::rules {

/// The variables of a Dual. Input n is `by_input << n`.
inline constexpr unsigned by_content = 1, by_score = 2, by_sum = 4, by_input = 8;

template <class V, unsigned By, bool Tracked>
using Input = Dual<V, Tracked ? By : 0>;

/// What a rule knows of one query and one key.
template <class V, bool Tracked>
struct Pair {
  Input<V, by_content, Tracked> content;
  Input<V, by_score, Tracked> score;
  Dual<V, 0> distance, offset;

  Pair() = default;
  ATTNPOS_HOST_DEVICE Pair(V of_content, V so_far, V by_position, V by_place)
      : content(of_content), score(so_far), distance(by_position), offset(by_place) {}
};

/// Where a curve was read, for its gradient.
template <class V>
struct CurveReading {
  V offset;  // of the row below
  V share;   // of the row above
  bool at_end = false;
  int count = 0;

  // Not an aggregate, which GCC would clear in memory.
  ATTNPOS_HOST_DEVICE CurveReading() : offset(0), share(0) {}
};

/// z(p): a column of [row][lane], interpolated and clamped. A copy of the last row follows it.
template <class V, unsigned By>
struct Curve {
  using S = typename V::Scalar;
  const S* rows;
  Index last, stride;
  CurveReading<V>* reading;

  template <class Position>
  ATTNPOS_HOST_DEVICE auto operator()(const Position& position) const {
    const auto p = lift<V>(position);
    const V end = static_cast<S>(last);
    const V at = if_less(V(0), p.value, if_less(p.value, end, p.value, end),
                         V(0));  // also keeps a NaN from becoming an address
    const V row = round_down(at);
    reading->offset = row * V(static_cast<S>(stride));
    reading->share = if_at_most(p.value, p.value, at - row, p.value);  // which still reaches the score
    reading->at_end = at.least() >= static_cast<S>(last);
    ++reading->count;
    const V below = reading->at_end ? V::load(rows + last * stride) : V::gather(rows, reading->offset);
    const V rise = reading->at_end ? V(0) : V::gather(rows + stride, reading->offset) - below;
    return chain(below + reading->share * rise, Dual<V, By>(), V(1), p, if_less(p.value, V(0), V(0), rise));
  }
};

template <class Rule>
concept Saturates = requires(const Rule rule) {
  rule.saturation;
};

template <class V, class Bound>
class Sweeper;

template <class V, class Rule, bool HasStep, RuleInputKind... Kinds>
class Sweeper<V, BoundRule<Rule, HasStep, Kinds...>> {
  using S = typename V::Scalar;
  using Numbers = std::make_index_sequence<sizeof...(Kinds)>;

 public:
  ATTNPOS_HOST_DEVICE Sweeper(const Rule& rule, const RuleCall<S>& call, Index lane)
      : rule_(rule),
        call_(call),
        lane_(lane),
        first_(V::load(call.first_key + lane)),
        last_(V::load(call.last_key + lane)),
        place_(V::load(call.place + lane)),
        keys_{larger(call.keys.begin, static_cast<Index>(first_.least())),
              smaller(call.keys.end, static_cast<Index>(last_.greatest()) + 1)} {}

  ATTNPOS_HOST_DEVICE void run(Sweep direction) const {
    const Range earlier{keys_.begin,
                        HasStep ? smaller(keys_.end, static_cast<Index>(place_.greatest()) + 1) : keys_.end};
    const Range later{larger(keys_.begin, static_cast<Index>(place_.least()) + 1), keys_.end};
    for (int side = 0; side < (HasStep && call_.later_keys ? 2 : 1); ++side) {
      const Side own = side == 0 ? Side{earlier.end - 1, -1, earlier.size(), first_,
                                        HasStep ? minimum(last_, place_) : last_}
                                 : Side{later.begin, 1, later.size(), maximum(first_, place_ + V(1)), last_};
      direction == Sweep::forward ? forward(own, Numbers{}) : backward(own, Numbers{});
    }
  }

 private:
  /// The keys before the queries, or those after them, from near to far.
  struct Side {
    Index nearest, outward, count;
    V first, last;  // of each lane

    /// Whether each lane has `key` on this side.
    ATTNPOS_HOST_DEVICE Condition<V> has(Index key) const {
      const V at = static_cast<S>(key);
      return {if_less(at, first, V(0), if_less(last, at, V(0), V(1)))};
    }
  };

  ATTNPOS_HOST_DEVICE Index at(Index key) const { return key * call_.stride + lane_; }

  template <bool Tracked>
  ATTNPOS_HOST_DEVICE Pair<V, Tracked> pair(Index key, V score) const {
    const V offset = place_ - V(static_cast<S>(key));
    const V distance = call_.key_position[0] == nullptr
                           ? offset
                           : (V::load(call_.query_position[0] + lane_) - V(call_.key_position[0][key])) +
                                 (V::load(call_.query_position[1] + lane_) - V(call_.key_position[1][key]));
    return {V::load(call_.content + at(key)), score, distance, offset};
  }

  template <bool Tracked, RuleInputKind Kind, std::size_t N>
  ATTNPOS_HOST_DEVICE auto input([[maybe_unused]] Index key,
                                 [[maybe_unused]] CurveReading<V>* readings) const {
    constexpr unsigned by = Tracked ? by_input << N : 0;
    const S* const values = call_.inputs[N].values;
    if constexpr (Kind == RuleInputKind::query_curve) {
      return Curve<V, by>{values + lane_, call_.inputs[N].rows - 1, call_.stride, readings + N};
    } else if constexpr (Kind == RuleInputKind::per_key) {
      return Dual<V, by>(V(values[key]));
    } else {
      return Dual<V, by>(V::load(values + (Kind == RuleInputKind::pair_product ? at(key) : lane_)));
    }
  }

  template <bool Tracked, std::size_t... Ns>
  ATTNPOS_HOST_DEVICE auto step([[maybe_unused]] Index key, [[maybe_unused]] V score,
                                std::index_sequence<Ns...>) const {
    if constexpr (HasStep) {
      [[maybe_unused]] CurveReading<V> unused[sizeof...(Ns) + 1];
      return lift<V>(rule_.step(pair<Tracked>(key, score), input<Tracked, Kinds, Ns>(key, unused)...));
    } else {
      return lift<V>(0);
    }
  }

  template <bool Tracked, std::size_t... Ns>
  ATTNPOS_HOST_DEVICE auto score(Index key, V before, [[maybe_unused]] V sum,
                                 [[maybe_unused]] CurveReading<V>* readings,
                                 std::index_sequence<Ns...>) const {
    if constexpr (HasStep) {
      return as_hidden<V>(rule_.score(pair<Tracked>(key, before), Input<V, by_sum, Tracked>(sum),
                                      input<Tracked, Kinds, Ns>(key, readings)...));
    } else {
      return as_hidden<V>(
          rule_.score(pair<Tracked>(key, before), input<Tracked, Kinds, Ns>(key, readings)...));
    }
  }

  /// Whether, in every lane, the rule says that further steps change no score.
  ATTNPOS_HOST_DEVICE bool saturated([[maybe_unused]] V sum) const {
    if constexpr (Saturates<Rule>) {
      return sum.least() >= static_cast<S>(rule_.saturation);
    } else {
      return false;
    }
  }

  ATTNPOS_HOST_DEVICE static Condition<V> not_hidden(V score) {
    return {if_less(score, V(hidden_score<S> / 2), V(0), V(1))};
  }

  template <std::size_t... Ns>
  ATTNPOS_HOST_DEVICE void forward(const Side& side, std::index_sequence<Ns...> numbers) const {
    V sum(0);
    bool full = false;
    for (Index n = 0, key = side.nearest; n < side.count; ++n, key += side.outward) {
      const V before = V::load(call_.scores + at(key));
      const Condition<V> own = side.has(key);
      const Condition<V> seen = own && not_hidden(before);
      if (HasStep && !full) {
        sum = sum + seen.choose(step<false>(key, before, numbers).value, V(0));
        full = n % 4 == 3 && saturated(sum);
      }
      CurveReading<V> readings[sizeof...(Ns) + 1];
      const auto after = score<false>(key, before, sum, readings, numbers);
      seen.choose(after.hidden.choose(V(hidden_score<S>), after.score.value), before)
          .store(call_.scores + at(key));
      if (call_.saved_scores == nullptr) continue;
      // The other side has been here, or will be, for the lanes that are not this one's.
      const auto save = [&](V value, S* to) {
        (side.outward < 0 ? value : own.choose(value, V::load(to))).store(to);
      };
      save(before, call_.saved_scores + at(key));
      if constexpr (HasStep) save(sum, call_.saved_sums + at(key));
    }
  }

  template <std::size_t... Ns>
  ATTNPOS_HOST_DEVICE void backward(const Side& side, std::index_sequence<Ns...> numbers) const {
    V carry(0);
    [[maybe_unused]] V totals[sizeof...(Ns) + 1] = {(static_cast<void>(Ns), V(0))..., V(0)};
    for (Index n = 0, key = side.nearest + (side.count - 1) * side.outward; n < side.count;
         ++n, key -= side.outward) {
      const V before = V::load(call_.saved_scores + at(key));
      const V incoming = V::load(call_.gradient + at(key));
      const Condition<V> own = side.has(key);
      const Condition<V> seen = own && not_hidden(before);
      CurveReading<V> readings[sizeof...(Ns) + 1];
      const V sum = HasStep ? V::load(call_.saved_sums + at(key)) : V(0);
      const auto after = score<true>(key, before, sum, readings, numbers);
      // Where the sum has saturated nothing is carried, so any finite slopes serve.
      const auto added =
          saturated(sum) ? decltype(step<true>(key, before, numbers))() : step<true>(key, before, numbers);
      const Condition<V> scored = seen && !after.hidden;
      if constexpr (HasStep)
        carry = carry + scored.choose(incoming * after.score.template slope<by_sum>(), V(0));

      const auto gradient_by = [&](auto variable) {
        constexpr unsigned by = decltype(variable)::value;
        const V direct = scored.choose(incoming * after.score.template slope<by>(), V(0));
        const V through_sum = seen.choose(carry * added.template slope<by>(), V(0));
        return (decltype(added)::by & by) == 0         ? direct
               : (decltype(after.score)::by & by) == 0 ? through_sum
                                                       : direct + through_sum;
      };
      own.choose(gradient_by(std::integral_constant<unsigned, by_score>{}), incoming)
          .store(call_.gradient + at(key));
      if constexpr (((decltype(after.score)::by | decltype(added)::by) & by_content) != 0)
        gradient_by(std::integral_constant<unsigned, by_content>{}).add_to(call_.content_gradient + at(key));
      (collect<Kinds>(call_.inputs[Ns], key,
                      gradient_by(std::integral_constant<unsigned, (by_input << Ns)>{}), readings[Ns],
                      totals[Ns]),
       ...);
    }
    (finish<Kinds>(call_.inputs[Ns], totals[Ns]), ...);
  }

  template <RuleInputKind Kind>
  ATTNPOS_HOST_DEVICE void collect(const typename RuleCall<S>::Input& to, Index key, V gradient,
                                   const CurveReading<V>& reading, V& total) const {
    if (Kind == RuleInputKind::per_key || Kind == RuleInputKind::pair_product) {
      gradient.add_to(to.gradient + at(key));
    } else if (Kind == RuleInputKind::query_curve && !reading.at_end) {
      const V upper = gradient * reading.share;
      V::add_to_two(to.gradient + lane_, call_.stride, reading.offset, gradient - upper, upper);
    } else {
      total = total + gradient;
    }
  }

  template <RuleInputKind Kind>
  ATTNPOS_HOST_DEVICE void finish(const typename RuleCall<S>::Input& to, V total) const {
    if (Kind == RuleInputKind::per_key || Kind == RuleInputKind::pair_product) return;
    total.add_to(to.gradient + at(Kind == RuleInputKind::query_curve ? to.rows - 1 : 0));
  }

  const Rule rule_;
  const RuleCall<S> call_;  // a copy, which the compiler knows that no store changes
  Index lane_;
  V first_, last_, place_;
  Range keys_;
};

}  // namespace attnpos::detail::rules
ATTNPOS_END_INLINED
