#pragma once

#include <vector>

#include "attnpos/kernel/cuda/thrust/rule_input.hpp"
#include "attnpos/kernel/rules/sweep.hpp"

namespace attnpos::detail::gpu {

template <class S, class Bound>
struct SweepLane {
  Bound bound;
  Sweep sweep;
  const RuleCall<S>* calls;
  ATTNPOS_HOST_DEVICE void operator()(Index matrix, Index lane) const {
    const Range own{lane, lane + 1};
    if (Bound::has_step && sweep == Sweep::sums)
      rules::sweep_lanes<OneLane<S>, Bound, Sweep::sums>(bound, calls[matrix], own);
    if (sweep == Sweep::scores)
      rules::sweep_lanes<OneLane<S>, Bound, Sweep::scores>(bound, calls[matrix], own);
    if (sweep == Sweep::gradients)
      rules::sweep_lanes<OneLane<S>, Bound, Sweep::gradients>(bound, calls[matrix], own);
  }
};

/// Fills in a RuleCall for each matrix of a strip, and what it reads by lane.
template <class S>
struct DescribeCalls {
  struct Input {
    Matrices<S> values, gradient, reach, rises;
    Index rows, first_value;
    IndexedTable table;
  };

  RuleCall<S>* calls;
  Matrices<S> by_lane, content, scores, kept_scores, sums, steps, gradient, content_gradient;
  const S *query_positions[2], *key_positions[2];
  Input inputs[most_rule_inputs];
  S saturation;
  bool hide_excuses;
  const std::int32_t *query_slots, *key_slots;
  Int64* query_rows;     // [matrix][lane]
  IndexedTable* tables;  // by input

  ATTNPOS_HOST_DEVICE void operator()(const Strip& strip, const Query& q) const {
    const bool positions = key_positions[0] != nullptr;
    q.at(by_lane, 0) = static_cast<S>(q.keys.begin);
    q.at(by_lane, 1) = static_cast<S>(q.keys.end - 1);
    q.at(by_lane, 2) = static_cast<S>(q.place);
    for (Index part = 0; positions && !q.spare() && part < 2; ++part)
      q.at(by_lane, 3 + part) = query_positions[part][q.own.number];
    const bool has_moved = query_slots != nullptr && !q.spare();
    query_rows[q.matrix * strip.lanes + q.lane] =
        q.own.first + (has_moved ? query_slots[q.own.number] - strip.first_query - q.lane : 0);
    if (q.lane > 0) return;
    const auto own = [&](const Matrices<S>& m, Index row = 0) {
      return m.rows > 0 ? &m(q.matrix, row, 0) : nullptr;
    };
    RuleCall<S>& call = calls[q.matrix] = {strip.lanes,
                                           strip.keys,
                                           !strip.all.mask.causal,
                                           own(by_lane, 0),
                                           own(by_lane, 1),
                                           own(by_lane, 2),
                                           {},
                                           {},
                                           own(content),
                                           own(scores),
                                           own(kept_scores),
                                           own(sums),
                                           own(by_lane, 5),
                                           own(steps),
                                           own(gradient),
                                           own(content_gradient),
                                           {},
                                           saturation};
    call.origin = {q.all_keys.batch,
                   strip.sequence(q.matrix),
                   q.head,
                   0,
                   query_rows + q.matrix * strip.lanes,
                   q.all_keys.first,
                   key_slots != nullptr ? key_slots + q.all_keys.number : nullptr};
    call.strays = {hide_excuses};
    for (Index part = 0; positions && part < 2; ++part) {
      call.query_position[part] = own(by_lane, 3 + part);
      call.key_position[part] = key_positions[part] + q.all_keys.number;
    }
    for (int n = 0; n < most_rule_inputs; ++n) {
      const Input& input = inputs[n];
      call.inputs[n] = {own(input.values) + input.first_value,
                        own(input.gradient),
                        input.rows,
                        strip.lanes,
                        own(input.reach),
                        own(input.rises),
                        tables + n};
      if (q.matrix == 0) tables[n] = input.table;
    }
  }
};

template <class S>
struct Reveal {
  Matrices<S> by_key;
  kernel::MutableView view;
  ATTNPOS_HOST_DEVICE void operator()(const Strip&, const Query& q) const {
    for (Index key = q.keys.begin; key < q.keys.end; ++key) q.row<S>(view)[key] = q.at(by_key, key);
  }
};

/// Hands a strip to a rule's own sweeps, one thread per query.
template <class S>
class RuleStrips final : public StripTerm<S> {
 public:
  RuleStrips(Resources<S>& r, const kernel::Term<Cuda<S>>& term) : term_(term) {
    describe_.calls = r.call.arena.template take<RuleCall<S>>(r.matrices);
    describe_.by_lane =
        r.lanes_per(7);  // the first and the last key, the place, the position, and the counted keys
    describe_.saturation = term.rule.saturation;
    describe_.hide_excuses = term.rule.hide_excuses;
    describe_.query_slots = r.call.query_slots;
    describe_.key_slots = r.call.key_slots;
    describe_.query_rows = r.call.arena.template take<Int64>(r.matrices * r.lanes);
    describe_.tables = r.call.arena.template take<IndexedTable>(most_rule_inputs);
    describe_.content = r.lanes_per(r.most_keys);
    describe_.kept_scores = r.lanes_per(r.if_backward(r.most_keys));
    describe_.sums = r.lanes_per(term.rule.sums ? r.most_keys : 0);
    describe_.steps = r.lanes_per(term.rule.sums && (term.steps || term.sums) ? r.most_keys : 0);
    describe_.content_gradient = r.lanes_per(r.if_backward(r.most_keys));
    for (int part = 0; part < 2; ++part) {
      describe_.query_positions[part] = r.call.query_positions[part];
      describe_.key_positions[part] = r.call.key_positions[part];
    }
    for (const kernel::Input& input : term.inputs) {
      const RuleInput<S>& made = inputs_.emplace_back(r, input);
      describe_.inputs[inputs_.size() - 1] = {made.values,
                                              made.gradient,
                                              made.reach,
                                              made.rises,
                                              made.rows,
                                              made.first_value,
                                              table_of(input.first, input.first.gradient.data, nullptr)};
    }
  }

  void begin(const Strip& strip) override {
    for (const auto& input : inputs_) input.begin(strip);
  }

  void read_content(const Strip& strip, Matrices<S> scores) override {
    add(strip, describe_.content, scores);
    for (const auto& input : inputs_) input.load(strip);
  }

  void add_scores(const Strip& strip, Matrices<S> scores) override {
    describe_.scores = scores;
    for_each_query(strip, describe_);
    if (term_.rule.sums) run(strip, Sweep::sums);
    run(strip, Sweep::scores);
    if (term_.steps && term_.rule.sums) for_each_query(strip, Reveal<S>{describe_.steps, term_.steps});
    if (term_.sums && term_.rule.sums) for_each_query(strip, Reveal<S>{describe_.sums, term_.sums});
  }

  void add_scores_backward(const Strip& strip, Matrices<S> gradient) override {
    describe_.gradient = gradient;
    for_each_query(strip, describe_);
    zero(strip, describe_.content_gradient);
    run(strip, Sweep::gradients);
    for (const auto& input : inputs_) input.store_gradient(strip);
  }

  void read_content_backward(const Strip& strip, Matrices<S> gradient) override {
    add(strip, gradient, gradient, describe_.content_gradient);
  }

  void end(const Strip& strip) override {
    for (const auto& input : inputs_) input.end(strip);
  }

 private:
  void run(const Strip& strip, Sweep sweep) const {
    term_.rule.sweep(term_.rule.rule.get(),
                     {sweep, describe_.calls, strip.matrices(), strip.lanes, strip.stream});
  }

  const kernel::Term<Cuda<S>>& term_;
  DescribeCalls<S> describe_{};
  std::vector<RuleInput<S>> inputs_;
};

}  // namespace attnpos::detail::gpu
