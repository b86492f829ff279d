#pragma once

#include <utility>

#include "attnpos/kernel/rules/functions.hpp"
#include "attnpos/kernel/rules/table.hpp"
#include "attnpos/kernel/rules/wholes.hpp"

// A rule at one pair, for the CPU's sweep and the GPU's tile alike. They differ in their `Site`, which knows
// the pair:
//   content, score, distance, offset   as a rule's `pair` has them
//   numbers                            its PairNumbers
//   number<N, Kind>()                  the value of input N
//   read<N, Kind>(position)            the CurvePoint of input N
//   table<N>()                         its IndexedTable
//   look_up<N, Kind>(entry)            what that holds at a TableEntry
//   strays(), seen()                   the StrayPolicy, and the lanes that no mask or earlier term hides
// A site of bounds has `bound_entries<N, Kind>(indices...)` in place of the last four.
ATTNPOS_BEGIN_INLINED
namespace attnpos::detail::rules {

/// The variables of a Dual, by the number of their bit. Input n is `first_input + n`.
enum Variable { of_content, of_score, of_sum, first_input };

template <class V, int Number, bool Tracked>
using Seed = Dual<V, Tracked ? 1U << Number : 0>;

/// Where a pair lies. Along the lanes lie the queries, the keys, or neither.
template <class OfQuery, class OfKey, class Uniform = typename OfQuery::Uniform>
struct PairNumbers {
  OfQuery query, query_row;
  OfKey key, key_row;
  Uniform head, sequence, batch;
};

/// What a rule knows of one query and one key.
template <class Site, bool Tracked, class V = typename Site::Lanes>
struct Pair {
  Seed<V, of_content, Tracked> content;
  Seed<V, of_score, Tracked> score;
  Dual<V, 0> distance, offset;
  Whole<V, decltype(Site::numbers.query)> query, query_row;
  Whole<V, decltype(Site::numbers.key)> key, key_row;
  Whole<V, decltype(Site::numbers.head)> head, sequence, batch;

  ATTNPOS_HOST_DEVICE explicit Pair(const Site& site)
      : content(site.content),
        score(site.score),
        distance(site.distance),
        offset(site.offset),
        query{site.numbers.query},
        query_row{site.numbers.query_row},
        key{site.numbers.key},
        key_row{site.numbers.key_row},
        head{site.numbers.head},
        sequence{site.numbers.sequence},
        batch{site.numbers.batch} {}
};

/// Of two positions, each rounded and with what the rounding lost. The bound keeps -ffast-math from adding
/// each position's parts first.
template <class V, class S = typename V::Scalar>
ATTNPOS_HOST_DEVICE V distance_between(const V& query, const V& query_lost, const V& key, const V& key_lost) {
  return minimum(query - key, V(S{-hidden_score<S>})) + (query_lost - key_lost);
}

template <class V>
struct CurvePoint {
  V value;
  V rise;  // from the row below to the next
};

/// Between two rows of a head_curve, which may hide pairs by -inf. The rise is then 0, and each row counts
/// only if it has a share.
template <class V, class S = typename V::Scalar>
ATTNPOS_HOST_DEVICE CurvePoint<V> between_rows(const V& below, const V& above, const V& share) {
  const V rise = above - below;
  const V limit(S{-hidden_score<S>});
  const V mixed =
      if_equal(share, V(1), V(0), (V(1) - share) * below) + if_equal(share, V(0), V(0), share * above);
  return {if_less(magnitude(rise), limit, below + share * rise, mixed),
          if_less(magnitude(rise), limit, rise, V(0))};
}

/// A position among the rows 0 to `last`.
template <class V>
struct CurvePlace {
  V row;    // below it; a NaN never becomes an address
  V share;  // of the next row; a NaN still reaches the score

  ATTNPOS_HOST_DEVICE CurvePlace(const V& position, const V& last) {
    const V within = minimum(maximum(position, V(0)), last);
    row = whole_part(if_at_most(V(0), within, within, V(0)));
    share = within - row;
  }
};

/// z(p), interpolated and clamped.
template <class Site, int N, InputKind Kind, bool Tracked>
struct Curve {
  Site* site;

  template <class Position>
  ATTNPOS_HOST_DEVICE auto operator()(const Position& position) const {
    using V = typename Site::Lanes;
    const auto p = lift<V>(position);
    const CurvePoint<V> point = site->template read<N, Kind>(p.value);
    return chain(point.value, Seed<V, first_input + N, Tracked>(), V(1), p,
                 if_less(p.value, V(0), V(0), point.rise));
  }
};

ATTNPOS_HOST_DEVICE constexpr bool is_curve(InputKind kind) {
  return kind == InputKind::query_curve || kind == InputKind::head_curve;
}

template <class Site>
concept BoundsEntries = Site::bounds_entries;

/// table(indices...)
template <class Site, int N, InputKind Kind, bool Tracked, class V = typename Site::Lanes>
struct Table {
  Site* site;
  Strays<WholesOf<V>>* strays;

  template <class... Indices>
  ATTNPOS_HOST_DEVICE auto operator()(const Indices&... indices) const {
    static_assert(sizeof...(Indices) <= IndexedTable::axes && (Integral<Indices> && ...),
                  "attnpos: a table takes up to four whole numbers; whole(x) rounds a real one toward 0");
    constexpr int first_axis = IndexedTable::axes - int{sizeof...(Indices)};
    const auto found = look_up<CommonWholes<V, Indices...>>(first_axis, wholes_of<V>(indices)...);
    if constexpr (Kind == InputKind::indexed) {
      return Seed<V, first_input + N, Tracked>(found);
    } else {
      return Whole<V, std::remove_const_t<decltype(found)>>{found};
    }
  }

 private:
  template <class W, class... Each>
  ATTNPOS_HOST_DEVICE auto look_up(int first_axis, const Each&... indices) const {
    if constexpr (BoundsEntries<Site>) {
      return site->template bound_entries<N, Kind>(first_axis, indices...);
    } else {
      const IndexedTable& table = site->template table<N>();
      TableEntry<W> entry;
      [[maybe_unused]] int axis = first_axis;
      ((entry = entry + TableEntry<W>(TableEntry<Each>(table, axis++, indices))), ...);
      if (any_nonzero(entry.outside)) [[unlikely]] {
        axis = first_axis;
        ((strays->note(N, axis, indices, TableEntry<Each>(table, axis, indices).outside), ++axis), ...);
        entry = entry.kept_inside();
      }
      return site->template look_up<N, Kind>(entry);
    }
  }
};

template <int N, InputKind Kind, bool Tracked, class Site, class OwnStrays>
ATTNPOS_HOST_DEVICE auto input_at(Site& site, [[maybe_unused]] OwnStrays& strays) {
  if constexpr (is_table(Kind)) {
    return Table<Site, N, Kind, Tracked>{&site, &strays};
  } else if constexpr (is_curve(Kind)) {
    return Curve<Site, N, Kind, Tracked>{&site};
  } else {
    return Seed<typename Site::Lanes, first_input + N, Tracked>(site.template number<N, Kind>());
  }
}

/// The gradients of one pair's variables.
template <class V, int Inputs>
struct PairGradients {
  V of[first_input + Inputs];

  /// Adding to -0 changes nothing, so compilers drop it.
  ATTNPOS_HOST_DEVICE PairGradients() : PairGradients(Numbers{}) {}

  /// Sends `gradient` back through `result`, where `counts` holds. Elsewhere a slope may be NaN.
  template <unsigned By>
  ATTNPOS_HOST_DEVICE void add(const Dual<V, By>& result, const V& gradient, const Condition<V>& counts) {
    add(result, gradient, counts, Numbers{});
  }

 private:
  using Numbers = std::make_integer_sequence<int, first_input + Inputs>;

  template <int... Ns>
  ATTNPOS_HOST_DEVICE explicit PairGradients(std::integer_sequence<int, Ns...>)
      : of{(static_cast<void>(Ns), V(-0.0F))...} {}

  template <unsigned By, int... Ns>
  ATTNPOS_HOST_DEVICE void add(const Dual<V, By>& result, const V& gradient, const Condition<V>& counts,
                               std::integer_sequence<int, Ns...>) {
    (((By >> Ns & 1) != 0 ? void(of[Ns] += counts.choose(gradient * result.template slope<1U << Ns>(), V(0)))
                          : void()),
     ...);
  }
};

template <int N, InputKind Kind>
struct InputTag {
  static constexpr int number = N;
  static constexpr InputKind kind = Kind;
};

template <template <int, InputKind> class Each, class Numbers, InputKind... Kinds>
struct AllOf;
template <template <int, InputKind> class Each, int... Ns, InputKind... Kinds>
struct AllOf<Each, std::integer_sequence<int, Ns...>, Kinds...> : Each<Ns, Kinds>... {};

/// A user's rule with the kinds of its inputs.
template <class Rule, bool HasStep, InputKind... Kinds>
struct BoundRule {
  static constexpr bool has_step = HasStep;
  static constexpr int inputs = sizeof...(Kinds);
  template <InputKind Kind>
  static constexpr int count = ((Kinds == Kind ? 1 : 0) + ... + 0);
  template <InputKind Kind, int N>
  static constexpr int count_before = [] {
    int found = 0, n = 0;
    ((found += n++ < N && Kinds == Kind ? 1 : 0), ...);
    return found;
  }();
  static constexpr bool has_tables = (is_table(Kinds) || ...);
  static constexpr bool exclusive = requires { requires Rule::exclusive; };
  static constexpr bool additive = requires { requires Rule::additive; };
  static constexpr Weights weights = requires { requires Rule::weights == Weights::exp; }
  ? Weights::exp : Weights::softmax;

  /// It derives from Each<N, Kind> for each input.
  template <template <int, InputKind> class Each>
  using OneForEachInput = AllOf<Each, std::make_integer_sequence<int, inputs>, Kinds...>;

  Rule rule;

  /// What the pair's key adds to the sum.
  template <bool Tracked, class Site>
  ATTNPOS_HOST_DEVICE auto step(Site& site) const {
    return step<Tracked>(site, Numbers{});
  }

  /// The pair's new score, as a Hidden.
  template <bool Tracked, class Site>
  ATTNPOS_HOST_DEVICE auto score(Site& site, const typename Site::Lanes& sum) const {
    return score<Tracked>(site, sum, Numbers{});
  }

  /// Calls `site.send<N, Kind>(gradient)` for each input.
  template <class Site, class V>
  ATTNPOS_HOST_DEVICE static void send(Site& site, const PairGradients<V, inputs>& gradients) {
    send(site, gradients, Numbers{});
  }

  /// Calls `visit(InputTag<N, Kind>())` for each input.
  template <class Visit>
  ATTNPOS_HOST_DEVICE static void for_each_input(const Visit& visit) {
    for_each_input(visit, Numbers{});
  }

  /// Calls `site.end<N, Kind>()` for each input.
  template <class Site>
  ATTNPOS_HOST_DEVICE static void end(Site& site) {
    end(site, Numbers{});
  }

 private:
  using Numbers = std::make_integer_sequence<int, inputs>;

  struct NoStrays {};
  template <class V>
  using StraysOn = std::conditional_t<has_tables, Strays<WholesOf<V>>, NoStrays>;

  template <bool Tracked, class Site, int... Ns>
  ATTNPOS_HOST_DEVICE auto step([[maybe_unused]] Site& site, std::integer_sequence<int, Ns...>) const {
    using V = typename Site::Lanes;
    if constexpr (HasStep) {
      StraysOn<V> strays;
      auto own = lift<V>(rule.step(Pair<Site, Tracked>(site), input_at<Ns, Kinds, Tracked>(site, strays)...));
      Condition<V> excused{V(0)};
      spoil<Tracked>(site, strays, own.value, excused);
      return own;
    } else {
      return lift<V>(0);
    }
  }

  template <bool Tracked, class Site, class V, int... Ns>
  ATTNPOS_HOST_DEVICE auto score(Site& site, const V& sum, std::integer_sequence<int, Ns...>) const {
    StraysOn<V> strays;
    auto own = as_hidden<V>(call_score(Pair<Site, Tracked>(site), Seed<V, of_sum, Tracked>(sum),
                                       input_at<Ns, Kinds, Tracked>(site, strays)...));
    spoil<Tracked>(site, strays, own.score.value, own.hidden);
    return own;
  }

  template <class OwnPair, class Sum, class... Inputs>
  ATTNPOS_HOST_DEVICE auto call_score(const OwnPair& pair, [[maybe_unused]] const Sum& sum,
                                      const Inputs&... each) const {
    if constexpr (HasStep) {
      return rule.score(pair, sum, each...);
    } else {
      return rule.score(pair, each...);
    }
  }

  /// Gives NaN to the pairs that have read outside a table. The gradients' pass has seen that already.
  template <bool Tracked, class Site, class V>
  ATTNPOS_HOST_DEVICE static void spoil([[maybe_unused]] Site& site,
                                        [[maybe_unused]] const StraysOn<V>& strays, [[maybe_unused]] V& value,
                                        [[maybe_unused]] Condition<V>& hidden) {
    if constexpr (has_tables && !Tracked && !BoundsEntries<Site>) {
      if (!strays.any) [[likely]]
        return;
      const StrayPolicy policy = site.strays();
      const Condition<V> excused{policy.hide_excuses ? hidden.holds : V(0)};
      const auto spoiled = Condition<V>{strays.mask.template as_flags<V>()} && site.seen() && !excused;
      value = spoiled.choose(V(same_bits<float>(0x7fc00000)), value);
      hidden = hidden && !spoiled;
      strays.report(policy.report, mask_from(spoiled.holds), site.numbers);
    }
  }

  template <class Site, class Gradients, int... Ns>
  ATTNPOS_HOST_DEVICE static void send([[maybe_unused]] Site& site,
                                       [[maybe_unused]] const Gradients& gradients,
                                       std::integer_sequence<int, Ns...>) {
    (site.template send<Ns, Kinds>(gradients.of[first_input + Ns]), ...);
  }
  template <class Visit, int... Ns>
  ATTNPOS_HOST_DEVICE static void for_each_input([[maybe_unused]] const Visit& visit,
                                                 std::integer_sequence<int, Ns...>) {
    (visit(InputTag<Ns, Kinds>()), ...);
  }
  template <class Site, int... Ns>
  ATTNPOS_HOST_DEVICE static void end([[maybe_unused]] Site& site, std::integer_sequence<int, Ns...>) {
    (site.template end<Ns, Kinds>(), ...);
  }
};

template <class V>
ATTNPOS_HOST_DEVICE Condition<V> not_hidden(const V& score) {
  return {if_less(score, V(hidden_score<typename V::Scalar> / 2), V(0), V(1))};
}

}  // namespace attnpos::detail::rules
ATTNPOS_END_INLINED
