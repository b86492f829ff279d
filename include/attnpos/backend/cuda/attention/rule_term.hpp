#pragma once

#include <deque>

#include "attnpos/backend/cuda/attention/strip_term.hpp"
#include "attnpos/backend/rules/one_lane.hpp"
#include "attnpos/backend/rules/sweep.hpp"

namespace attnpos::detail::gpu {

template <class S, class Bound>
struct SweepLane {
  Bound bound;
  Sweep direction;
  const RuleCall<S>* calls;
  ATTNPOS_HOST_DEVICE void operator()(Index matrix, Index lane) const {
    rules::Sweeper<OneLane<S>, Bound>(bound.rule, calls[matrix], lane).run(direction);
  }
};

/// Moves a number per head, or per query and head, into the lanes; or their gradient back.
template <class S>
struct MoveByLane {
  Operand<Cuda<S>> source;
  Matrices<S> lanes;
  Sweep direction;

  ATTNPOS_HOST_DEVICE void operator()(const Strip<S>& strip, const Query& q) const {
    if (q.row < 0) return;
    const Index row = source.value.rows == 1 ? 0 : q.row;
    const Index column = group_of(q.head, strip.heads, source.value.cols);
    if (direction == Sweep::forward) q.at(lanes, 0) = source.value(row, column);
    if (direction == Sweep::backward) atomic_add(&source.gradient(row, column), q.at(lanes, 0));
  }
};

template <class S>
struct RepeatLastRow {
  Matrices<S> curve;
  ATTNPOS_HOST_DEVICE void operator()(const Strip<S>&, const Query& q) const {
    q.at(curve, curve.rows - 1) = q.at(curve, curve.rows - 2);
  }
};

/// Lays out one input of a rule for a strip, and sends its gradient on.
template <class S>
class RuleInput {
  using Kind = RuleInputKind;
  using Source = Operand<Cuda<S>>;

 public:
  RuleInput(Resources<S>& r, const typename RuleTerm<Cuda<S>>::Input& input)
      : input_(input),
        queries_(r, input.second ? input.first : Source{}, input.scale),
        panel_(r, input.kind == Kind::per_key ? input.first : input.second,
               curve()        ? PanelKind::table
               : input.second ? PanelKind::key_vectors
                              : PanelKind::keys,
               input.second ? input.first.value.cols / r.problem.heads : 1),
        values(input.kind == Kind::per_key ? panel_.values : r.lanes_per(rows(r))),
        gradient(r.lanes_per(r.backward() ? rows(r) : 0)) {}

  void begin(const Strip<S>& strip) const { panel_.begin(strip); }
  void end(const Strip<S>& strip) const { panel_.end(strip); }

  void load(const Strip<S>& strip) const {
    zero(strip, gradient);
    if (!panel_) for_each_query(strip, MoveByLane<S>{input_.first, values, Sweep::forward});
    if (!input_.second) return;
    queries_.load(strip);
    panel_.dot(strip, values, used(strip), queries_);
    if (curve()) for_each_query(strip, RepeatLastRow<S>{values});
  }

  void store_gradient(const Strip<S>& strip) const {
    if (!panel_) return for_each_query(strip, MoveByLane<S>{input_.first, gradient, Sweep::backward});
    if (!input_.second) return panel_.add_gradient(strip, strip.keys, gradient);
    panel_.dot_backward(strip, used(strip), gradient, queries_);
    queries_.store(strip);
  }

 private:
  bool curve() const { return input_.kind == Kind::query_curve; }
  Index rows(const Resources<S>& r) const {
    return curve() ? input_.second.value.rows + 1 : panel_ ? r.most_keys : 1;
  }
  Range used(const Strip<S>& strip) const { return curve() ? Range{0, values.rows - 1} : strip.keys; }

  typename RuleTerm<Cuda<S>>::Input input_;
  Tile<S> queries_;
  Panel<S> panel_;

 public:
  Matrices<S> values, gradient;
};

/// Fills in a RuleCall for each matrix of a strip, and what it reads by lane.
template <class S>
struct DescribeCalls {
  RuleCall<S>* calls;
  Matrices<S> by_lane, content, scores, saved_scores, saved_sums, gradient, content_gradient;
  ConstRows<S> query_positions, key_positions;
  Matrices<S> inputs[most_rule_inputs], input_gradients[most_rule_inputs];

  ATTNPOS_HOST_DEVICE void operator()(const Strip<S>& strip, const Query& q) const {
    q.at(by_lane, 0) = static_cast<S>(q.keys.begin);
    q.at(by_lane, 1) = static_cast<S>(q.keys.end - 1);
    q.at(by_lane, 2) = q.row < 0 ? S{0} : static_cast<S>(strip.positions[q.row]);
    for (Index part = 0; key_positions && q.row >= 0 && part < 2; ++part)
      q.at(by_lane, 3 + part) = query_positions(part, q.row);
    if (q.lane > 0) return;
    const auto own = [&](const Matrices<S>& m, Index row = 0) {
      return m.rows > 0 ? &m(q.matrix, row, 0) : nullptr;
    };
    RuleCall<S> call{strip.lanes,
                     strip.keys,
                     !strip.mask.causal,
                     own(by_lane, 0),
                     own(by_lane, 1),
                     own(by_lane, 2),
                     {},
                     {},
                     own(content),
                     own(scores),
                     own(saved_scores),
                     own(saved_sums),
                     own(gradient),
                     own(content_gradient),
                     {}};
    for (Index part = 0; key_positions && part < 2; ++part) {
      call.query_position[part] = own(by_lane, 3 + part);
      call.key_position[part] = key_positions.row(part) + strip.key_rows(strip.sequence(q.matrix)).begin;
    }
    for (int n = 0; n < most_rule_inputs; ++n)
      call.inputs[n] = {own(inputs[n]), own(input_gradients[n]), inputs[n].rows - 1};
    calls[q.matrix] = call;
  }
};

/// Hands a strip to a rule's own sweeps, one thread per query.
template <class S>
class RuleStrips final : public StripTerm<S> {
 public:
  RuleStrips(Resources<S>& r, const RuleTerm<Cuda<S>>& term)
      : rule_(*term.rule), calls_(r.workspace.template allocate<RuleCall<S>>(1, r.matrices)) {
    const auto per_key = [&](bool needed) { return r.lanes_per(needed ? r.most_keys : 0); };
    describe_ = {calls_.data(),
                 r.lanes_per(5),
                 per_key(true),
                 {},
                 per_key(r.backward()),
                 per_key(r.backward() && rule_.sums),
                 {},
                 per_key(r.backward()),
                 term.query_positions,
                 term.key_positions,
                 {},
                 {}};
    for (const auto& input : term.inputs) {
      const RuleInput<S>& made = inputs_.emplace_back(r, input);
      describe_.inputs[inputs_.size() - 1] = made.values;
      describe_.input_gradients[inputs_.size() - 1] = made.gradient;
    }
  }

  void begin(const Strip<S>& strip) override {
    for (const auto& input : inputs_) input.begin(strip);
  }

  void read_content(const Strip<S>& strip, Matrices<S> scores) override {
    add<S>(whole(strip, describe_.content), whole(strip, scores));
    for (const auto& input : inputs_) input.load(strip);
  }

  void add_scores(const Strip<S>& strip, Matrices<S> scores) override {
    describe_.scores = scores;
    run(strip, Sweep::forward);
  }

  void add_scores_backward(const Strip<S>& strip, Matrices<S> gradient) override {
    describe_.gradient = gradient;
    zero(strip, describe_.content_gradient);
    run(strip, Sweep::backward);
    for (const auto& input : inputs_) input.store_gradient(strip);
  }

  void read_content_backward(const Strip<S>& strip, Matrices<S> gradient) override {
    add<S>(whole(strip, gradient), whole(strip, gradient), whole(strip, describe_.content_gradient));
  }

  void end(const Strip<S>& strip) override {
    for (const auto& input : inputs_) input.end(strip);
  }

 private:
  void run(const Strip<S>& strip, Sweep direction) const {
    for_each_query(strip, describe_);
    rule_.sweep(rule_.rule.get(), direction, {calls_.data(), strip.matrices(), strip.lanes});
  }

  const CompiledRule<S>& rule_;
  Buffer<RuleCall<S>, Cuda<S>> calls_;
  DescribeCalls<S> describe_{};
  std::deque<RuleInput<S>> inputs_;
};

}  // namespace attnpos::detail::gpu
