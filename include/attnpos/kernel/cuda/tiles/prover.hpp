#pragma once

#include "attnpos/kernel/cuda/tiles/call.hpp"
#include "attnpos/kernel/cuda/warp.hpp"
#include "attnpos/kernel/rules/outcome.hpp"
#include "attnpos/kernel/rules/range_tree.hpp"

namespace attnpos::detail::gpu {

template <class Bound>
ATTNPOS_APART void find_bounds_of(const TileRule& rule, BoundsCall<float>& call) {
  rules::find_bounds(*reinterpret_cast<const Bound*>(rule.bytes), call);
}

/// A rule with what its inputs' kinds tell, whatever they hold.
template <class Bound>
struct BlindRule {
  const TileRule& rule;
  Index rows[most_rule_inputs] = {};
  bool are_tables[most_rule_inputs] = {}, by_key[most_rule_inputs] = {};

  ATTNPOS_WARP explicit BlindRule(const TileRule& of) : rule(of) {
    Bound::for_each_input([&]<class Tag>(Tag) {
      rows[Tag::number] = rule.inputs[Tag::number].template rows<Tag::kind>();
      are_tables[Tag::number] = is_table(Tag::kind);
      by_key[Tag::number] = Tag::kind == InputKind::per_key || Tag::kind == InputKind::pair_product;
    });
  }
  ATTNPOS_WARP void operator()(BoundsCall<float>& call) const { find_bounds_of<Bound>(rule, call); }
};

template <class Bound>
ATTNPOS_APART float saturation_of(const TileRule& rule, bool causal) {
  const BlindRule<Bound> blind(rule);
  return rules::find_saturation<float>(blind, blind.rows, causal);
}

template <class Bound>
ATTNPOS_APART bool ends_in_a_bias(const TileRule& rule, float saturation) {
  const BlindRule<Bound> blind(rule);
  return rules::ends_in_a_bias<float>(blind, blind.rows, blind.by_key, saturation);
}

template <class Bound>
ATTNPOS_APART bool hides_without_tables(const TileRule& rule) {
  const BlindRule<Bound> blind(rule);
  return rules::hides_without_tables<float>(blind, blind.are_tables);
}

/// Runs the rules on intervals for some queries of one head, as cpu/prover.hpp does. ProveTiles has built the
/// trees that it reads.
template <class... Bounds>
struct TileProver {
  using Bounded = Interval<float>;
  using Sums = Bounded[sizeof...(Bounds) + 1];

  /// What is known of the inputs. Only the last two prove anything; the others tell whether a proof is worth
  /// trying, and take all products for 0.
  enum class Known { nothing, hopes, numbers, norms };

  const TileCall& call;
  Index sequence;
  int head;
  Range query_rows, places;

  /// `carried` has each rule's sum before the keys.
  template <Known What>
  ATTNPOS_WARP Outcome<float> run(Range keys, const Sums& carried) const {
    BoundsCall<float> bounds;
    bounds.content = product<What>(0, keys);
    bounds.score =
        call.lookup_count > 0 && What >= Known::numbers ? bounds.content + Bounded::any() : bounds.content;
    bounds.distance = bounds.offset = offsets_between<float>(places, keys, call.sequences.mask);
    if (call.key_positions[0] != nullptr)
      bounds.distance = What == Known::nothing ? Bounded::any()
                                               : distances_between(of_queries(call.proofs.query_positions),
                                                                   of_keys(call.proofs.key_positions, keys));
    if (What != Known::nothing)
      bounds.numbers = {WholeRange(places),
                        rows_of(call.sequences.queries, call.query_slots, query_rows),
                        WholeRange(keys),
                        rows_of(call.sequences.keys, call.key_slots, keys),
                        head,
                        sequence,
                        call.sequences.keys.of(sequence).batch};
    bounds.keys = static_cast<float>(keys.size());
    Outcome<float> outcome;
    int slot = 0;
    ((add_rule<What, Bounds>(call.rules[slot], keys, carried[slot], bounds, outcome), ++slot), ...);
    outcome.score = bounds.score;
    return outcome;
  }

  /// Whether any of the keys may get a weight beside a score of `row_max`.
  ATTNPOS_APART bool may_get_weight(Range keys, const Sums& carried, float row_max) const {
    const Outcome<float> outcome = run<Known::norms>(keys, carried);
    return !outcome.hidden && !outcome.score.is_below(least_that_matters(row_max, call.proofs.floor));
  }

 private:
  ATTNPOS_WARP WholeRange rows_of(const Spans& spans, const std::int32_t* slots, Range some) const {
    const Span span = spans.of(sequence);
    return {row_of_token(span, slots, some.begin), row_of_token(span, slots, some.end - 1)};
  }

  ATTNPOS_WARP Bounded over(const Trees& trees, const Spans& spans, Range rows) const {
    const Span span = spans.of(sequence);
    return hull_of_leaves(divide_up(span.count, rows_per_leaf),
                          {rows.begin / rows_per_leaf, divide_up(rows.end, rows_per_leaf)},
                          [nodes = trees.of(span, sequence, head)](unsigned n) { return nodes[n]; });
  }
  ATTNPOS_WARP Bounded of_queries(const Trees& trees) const {
    return over(trees, call.sequences.queries, query_rows);
  }
  ATTNPOS_WARP Bounded of_keys(const Trees& trees, Range keys) const {
    return over(trees, call.sequences.keys, keys);
  }

  template <Known What>
  ATTNPOS_WARP Bounded product(int p, Range keys) const {
    if (What < Known::numbers) return 0;
    if (What == Known::numbers || call.proofs.keys[p].data == nullptr) return Bounded::any();
    return of_queries(call.proofs.queries[p]) * of_keys(call.proofs.keys[p], keys) * call.scales[p];
  }

  template <Known What, InputKind Kind>
  ATTNPOS_WARP Bounded input(const TileRule& rule, int n, Range keys) const {
    if (Kind == InputKind::pair_product) return product<What>(1, keys);
    if (is_table(Kind)) return What == Known::hopes ? Bounded(0) : Bounded::any().or_nan();
    if (Kind == InputKind::per_head) return *rule.inputs[n].operand.value.start<float>({}, head);
    if (Kind == InputKind::query_curve && What < Known::numbers) return 0;
    if (Kind == InputKind::query_curve && What == Known::numbers) return Bounded::any();
    if (What == Known::nothing || Kind == InputKind::head_curve) return Bounded::any();
    return Kind == InputKind::per_key ? of_keys(rule.trees[n], keys) : of_queries(rule.trees[n]);
  }

  template <Known What, class Bound>
  ATTNPOS_WARP void add_rule(const TileRule& rule, Range keys, const Bounded& carried,
                             BoundsCall<float>& bounds, Outcome<float>& outcome) const {
    if (outcome.hidden) return;
    Bound::for_each_input([&]<class Tag>(Tag) {
      const TileSource& source = rule.inputs[Tag::number];
      bounds.inputs[Tag::number] = {input<What, Tag::kind>(rule, Tag::number, keys), source.rows<Tag::kind>(),
                                    is_table(Tag::kind) && What != Known::nothing ? &source.table : nullptr};
    });
    bounds.carried = carried;
    find_bounds_of<Bound>(rule, bounds);
    outcome.add(bounds, Bound::has_step);
  }
};

}  // namespace attnpos::detail::gpu
