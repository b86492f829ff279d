#pragma once

#include <optional>
#include <span>
#include <vector>

#include "attnpos/kernel/cpu/row_bounds.hpp"
#include "attnpos/kernel/key_schedule.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// Runs a call's terms on intervals, to prove that some keys cannot matter to some queries of some heads.
template <class S>
class Prover {
  using enum kernel::InputKind;
  using Outcome = detail::Outcome<S>;

 public:
  static bool serves(const Resources<S>& r) {
    const kernel::ProblemOn<Cpu<S>>& problem = r.call.problem;
    if (!r.call.given.context.skips || r.most_task_keys <= least_keys_to_skip || problem.weights ||
        !problem.walk.inputs.empty())
      return false;
    bool has_rule = false;
    for (const kernel::Term<Cpu<S>>& term : problem.terms) {
      if (term.steps || term.sums) return false;
      has_rule = has_rule || term.kind == TermKind::rule;
    }
    return has_rule;
  }

  explicit Prover(Resources<S>& r)
      : call_(r.call),
        floor_(weight_floor<S>(call_.weights, call_.output.type)),
        content_(r, {pair_product, call_.problem.queries, call_.problem.keys, call_.scale}) {
    for (const kernel::Term<Cpu<S>>& term : call_.problem.terms) {
      allows_gaps_ = allows_gaps_ && term.kind == TermKind::rule;
      if (term.kind != TermKind::rule) continue;
      has_sums_ = has_sums_ || term.rule.sums;
      for (const kernel::Input& input : term.inputs) inputs_.emplace_back(r, input);
    }
    if (call_.problem.key_positions)
      key_positions_.emplace(r, positions(call_.problem.key_positions, call_.sequences.keys.tokens), Per::key,
                             false);
  }

  /// Whether a proof could succeed anywhere in these heads, even with no content.
  bool begin(const Head& head, Range heads) {
    head_ = head;
    heads_ = heads;
    hides_ = fades_ = false;
    if (head.reach.size() <= least_keys_to_skip) return false;
    content_.begin(head, heads);
    for (Input& input : inputs_) input.begin(head, heads);
    if (key_positions_) key_positions_->begin(head, heads);
    take_queries(head.query_rows, call_.sequences.places_of(head.queries, head.keys, head.query_rows));
    const Outcome all = run(head.reach, Products::zero, Sums::from_zero);
    hides_ = all.may_hide_early;
    fades_ = all.may_fade(call_.weights, floor_);
    return hides_ || fades_;
  }

  /// Whether keys may matter less than others, or be hidden where they still take their step.
  bool fades() const { return fades_; }
  bool has_sums() const { return has_sums_; }

  /// The proofs that follow are for these queries, of which those that see a key stand at `places`.
  void take_queries(Range rows, Range places) {
    query_rows_ = rows;
    places_ = places;
    content_.of_queries.reset();
    for (Input& input : inputs_) input.of_queries.reset();
    if (!key_positions_) return;
    const kernel::View own = positions(call_.problem.query_positions, call_.sequences.queries.tokens);
    query_positions_ = range_of<S>(own, Per::query, false, head_, heads_, rows);
  }

  /// The keys that are not hidden before any sum meets them. With no sum, it also leaves out those that lie a
  /// floor below `row_max`, a score that each query has.
  KeySchedule schedule(Range keys, S row_max) {
    const bool weighs = fades_ && !has_sums_ && row_max > hidden_score<S> / 4;
    if (!hides_ && !weighs) return KeySchedule(keys);
    const KeySchedule found = schedule_by_halving(keys, keys_per_tile, [&](Range some) {
      const Outcome blind = run(some, Products::unknown, Sums::unknown);
      if (blind.hidden_early) return Verdict::skip;
      const Verdict by_weight = weighs ? judge_weights(some, blind, row_max, Sums::unknown) : Verdict::visit;
      return by_weight == Verdict::visit && blind.may_hide_early ? Verdict::unclear : by_weight;
    });
    return allows_gaps_ ? found : KeySchedule(found.hull());
  }

  /// Whether none of the keys gets a weight, if the sum of term n has reached `carried[n]` before them.
  bool tail_is_void(Range keys, S row_max, std::span<const Interval<S>> carried) {
    carried_ = carried;
    const Outcome blind = run(keys, Products::unknown, Sums::carried);
    return blind.hidden || judge_weights(keys, blind, row_max, Sums::carried) == Verdict::skip;
  }

 private:
  /// What is taken for the content, and for the other products. Only the first and the last prove anything;
  /// the others tell whether it is worth reading the keys.
  enum class Products { unknown, zero, like_the_nearest, by_norms };
  enum class Sums { unknown, from_zero, carried };

  struct Input {
    kernel::Input given;
    std::optional<RowBounds<S>> of_rows;    // of the keys or the table
    std::optional<Interval<S>> of_queries;  // once it was needed
    IndexedTable table;

    Input(Resources<S>& r, const kernel::Input& input)
        : given(input), table(table_of(input.first, nullptr, input.blocks)) {
      const kernel::View& x = input.first;
      if (input.second)
        of_rows.emplace(r, input.second, input.kind == query_curve ? Per::table : Per::key, true);
      if (input.kind == per_key) of_rows.emplace(r, x, Per::key, false);
      if (input.kind == head_curve)
        of_rows.emplace(r,
                        kernel::View(x.data, x.type, {1, x.shape.heads, x.shape.size, 1},
                                     {0, x.strides.heads, x.strides.size, 1}),
                        Per::table, false);
    }
    void begin(const Head& head, Range heads) {
      if (of_rows) of_rows->begin(head, heads);
    }
  };

  kernel::View positions(kernel::List<double> list, Index tokens) const {
    return {list.data, {call_.output.shape.batch, 1, tokens, 1}};
  }

  Verdict judge_weights(Range keys, const Outcome& blind, S row_max, Sums sums) {
    const S limit = least_that_matters(row_max, floor_);
    if (blind.score.is_below(limit)) return Verdict::skip;
    const Outcome hopeful = run(keys, Products::zero, sums);
    if (!hopeful.score.is_below(limit))
      return hopeful.score.is_above(limit) ? Verdict::visit : Verdict::unclear;
    return run(keys, Products::like_the_nearest, sums).score.is_below(limit) &&
                   run(keys, Products::by_norms, sums).score.is_below(limit)
               ? Verdict::skip
               : Verdict::unclear;
  }

  /// Over these keys, or these rows of its table.
  Interval<S> bounds_of(Input& input, Range rows) {
    const kernel::Input& given = input.given;
    if (is_table(given.kind)) return products_ == Products::zero ? S{0} : Interval<S>::any().or_nan();
    const bool product = has_second(given.kind);
    if (product && products_ == Products::unknown) return Interval<S>::any();
    if (product && products_ == Products::zero) return 0;
    if (!input.of_queries && (product || !input.of_rows)) {
      const bool by_head = given.kind == per_head;
      input.of_queries = range_of<S>(given.first, by_head ? Per::table : Per::query, product, head_, heads_,
                                     by_head ? Range{0, 1} : query_rows_);
    }
    if (!input.of_rows) return input.of_queries.value_or(0);
    if (products_ == Products::like_the_nearest && given.kind == pair_product) {
      const Index nearest = clamped(places_.begin, head_.reach.begin, head_.reach.end - 1);
      rows = {nearest, nearest + 1};
    }
    const Interval<S> own = input.of_rows->over(rows);
    return product ? input.of_queries.value_or(0) * own * static_cast<S>(given.scale) : own;
  }

  Outcome run(Range keys, Products products, Sums sums) {
    products_ = products;
    BoundsCall<S> call;
    call.score = call.content = bounds_of(content_, keys);
    call.distance = call.offset = offsets_between<S>(places_, keys, call_.sequences.mask);
    if (key_positions_) call.distance = distances_between(query_positions_, key_positions_->over(keys));
    const auto rows_of = [](const Tokens& tokens, Range some) {
      return WholeRange(tokens.row(some.begin), tokens.row(some.end - 1));
    };
    call.numbers = {WholeRange(places_), rows_of(head_.queries, query_rows_),
                    WholeRange(keys),    rows_of(head_.keys, keys),
                    WholeRange(heads_),  head_.sequence,
                    head_.queries.batch};
    call.keys = static_cast<S>(sums == Sums::unknown ? 0 : keys.size());
    call.context = this;
    call.rows_of_curve = [](void* context, int input, Range rows) {
      auto& self = *static_cast<Prover*>(context);
      return self.bounds_of(self.inputs_[self.first_input_ + input], rows);
    };

    Outcome outcome;
    first_input_ = 0;
    for (std::size_t n = 0; n < call_.problem.terms.size() && !outcome.hidden; ++n) {
      const kernel::Term<Cpu<S>>& term = call_.problem.terms[n];
      if (term.kind != TermKind::rule) {
        if (products != Products::zero) call.score = call.score + Interval<S>::any();
        continue;
      }
      for (std::size_t k = 0; k < term.inputs.size(); ++k) {
        const Index rows = rows_of_curve(term.inputs[k]);
        call.inputs[k] = {rows > 0 ? S{0} : bounds_of(inputs_[first_input_ + k], keys), rows,
                          &inputs_[first_input_ + k].table};
      }
      call.carried = sums == Sums::carried ? carried_[n] : sums == Sums::unknown ? Interval<S>::any() : S{0};
      term.rule.sweep(term.rule.rule.get(), {.sweep = Sweep::bounds, .bounds = &call});
      first_input_ += term.inputs.size();
      outcome.add(call, term.rule.sums);
    }
    outcome.score = call.score;
    return outcome;
  }

  const Call<Cpu<S>>& call_;
  S floor_;
  Input content_;
  std::vector<Input> inputs_;  // of all rules
  std::optional<RowBounds<S>> key_positions_;
  bool has_sums_ = false;
  bool allows_gaps_ = !call_.problem.leftover;  // only rules pass over them

  Head head_;
  Range heads_;
  bool hides_ = false, fades_ = false;
  Range query_rows_, places_;
  Interval<S> query_positions_;

  // Of the run that is under way.
  Products products_ = Products::unknown;
  std::span<const Interval<S>> carried_;
  std::size_t first_input_ = 0;
};

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
