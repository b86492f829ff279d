#pragma once

#include <algorithm>
#include <deque>
#include <optional>

#include "attnpos/backend/cpu/attention/strip_term.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// Lays out one input of a rule for a strip, and sends its gradient on.
template <class S>
class RuleInput {
  using Kind = RuleInputKind;

 public:
  RuleInput(Resources<S>& r, const typename RuleTerm<Cpu<S>>::Input& input, const Tile<S>& content_queries)
      : resources_(r),
        input_(input),
        rows_(input.kind == Kind::query_curve                                   ? input.second.value.rows + 1
              : input.kind == Kind::per_key || input.kind == Kind::pair_product ? r.most_keys
                                                                                : 1),
        values_(r.lanes(rows_)),
        gradient_(r.lanes(r.backward() ? rows_ : 0)) {
    values_.zero({0, rows_});
    if (input.kind == Kind::per_head) sums_ = &r.table_sums(input.first);
    if (input.kind == Kind::per_key) sums_ = &r.key_sums(input.first);
    if (!input.second) return;
    queries_.emplace(r, input.first, input.scale, &content_queries);
    panel_.emplace(r, input.second, curve() ? PanelKind::table : PanelKind::keys,
                   input.first.value.cols / r.problem.heads);
  }

  void begin(const Head& head) {
    head_ = head;
    if (panel_) return panel_->begin(head);
    column_ = resources_.columns(head.number, input_.first.value.cols, 1).begin;
    for (Index key = 0; input_.kind == Kind::per_key && key < head.key_rows.size(); ++key)
      values_.data[key] = input_.first.value(head.key_rows.begin + key, column_);
  }

  typename RuleCall<S>::Input load(const Strip<S>& strip) {
    if (panel_ && queries_) {
      queries_->load(head_, strip);
      if (!curve()) panel_->reach(strip.keys);
      panel_->dot(values_, pairs(strip), *queries_);
      if (curve()) std::copy_n(values_.at(rows_ - 2, 0), strip_lanes, values_.at(rows_ - 1, 0));
    } else if (input_.kind != Kind::per_key) {
      for (Index lane = 0; lane < strip_lanes; ++lane)
        values_.data[lane] =
            input_.first.value(input_.kind == Kind::per_head ? 0 : strip.query_row(lane), column_);
    }
    const bool by_key = input_.kind == Kind::per_key || input_.kind == Kind::pair_product;
    if (resources_.backward()) gradient_.zero(by_key ? strip.keys : Range{0, rows_});
    return {values_.data, gradient_.data, rows_ - 1};
  }

  void store_gradient(const Strip<S>& strip) const {
    const auto total = [&](Index row) {
      return sweep_sum<S>(strip.query_rows.size(), [from = gradient_.at(row, 0)]<class V>(V, Index lane) {
        return V::load(from + lane);
      });
    };
    if (panel_ && queries_) {
      panel_->dot_backward(pairs(strip), gradient_, *queries_);
      queries_->store_gradient();
    } else if (input_.kind == Kind::per_head) {
      sums_->slot(head_.chunk)[column_] += total(0);
    } else if (input_.kind == Kind::per_key) {
      for (Index key = strip.keys.begin; key < strip.keys.end; ++key)
        sums_->slot(head_.part)(head_.key_rows.begin + key, column_) += total(key);
    } else {
      for (Index lane = 0; lane < strip.query_rows.size(); ++lane)
        input_.first.gradient(strip.query_row(lane), column_) += gradient_.data[lane];
    }
  }

  void end() const {
    if (panel_) panel_->end();
  }

 private:
  bool curve() const { return input_.kind == Kind::query_curve; }
  Pairs<S> pairs(const Strip<S>& strip) const {
    return curve() ? strip.with_rows({0, rows_ - 1}) : strip.with_keys();
  }

  const Resources<S>& resources_;
  const typename RuleTerm<Cpu<S>>::Input& input_;
  Index rows_;
  Lanes<S> values_, gradient_;
  const PartialSums<S>* sums_ = nullptr;
  std::optional<Tile<S>> queries_;
  std::optional<Panel<S>> panel_;
  Head head_{};
  Index column_ = 0;
};

/// Hands a strip to a rule's own sweeps.
template <class S>
class RuleStrips final : public StripTerm<S> {
 public:
  RuleStrips(Resources<S>& r, const RuleTerm<Cpu<S>>& term, const Tile<S>& content_queries)
      : term_(term),
        rule_(*term.rule),
        places_(r.problem.layout->query_positions()),
        copies_content_(&term != std::get_if<RuleTerm<Cpu<S>>>(&r.problem.terms.front())),
        by_lane_(r.lanes(5)) {
    for (const auto& input : term.inputs) inputs_.emplace_back(r, input, content_queries);
    const auto per_key = [&](bool needed) { return needed ? r.lanes_per_key() : Lanes<S>{}; };
    content_ = per_key(copies_content_);
    content_gradient_ = per_key(copies_content_ && r.backward());
    call_.stride = strip_lanes;
    call_.later_keys = !r.problem.mask.causal;
    call_.first_key = by_lane_.at(0, 0);
    call_.last_key = by_lane_.at(1, 0);
    call_.place = by_lane_.at(2, 0);
    call_.saved_scores = per_key(r.backward()).data;
    call_.saved_sums = per_key(r.backward() && rule_.sums).data;
  }

  void begin(const Head& head) override {
    for (auto& input : inputs_) input.begin(head);
    for (Index part = 0; term_.key_positions && part < 2; ++part) {
      call_.query_position[part] = by_lane_.at(3 + part, 0);
      call_.key_position[part] = term_.key_positions.row(part) + head.key_rows.begin;
    }
  }

  void read_content(const Head&, const Strip<S>& strip, Lanes<S> scores) override {
    if (copies_content_)
      copy_rows<S>(content_.view(strip.keys, strip.width), scores.view(strip.keys, strip.width));

    call_.keys = strip.keys;
    for (Index lane = 0; lane < strip_lanes;
         ++lane) {  // all of them: the rule's vectors may be wider than ours
      const Index row = strip.query_row(lane);
      const Index own = smaller(lane, strip.query_rows.size() - 1);
      *by_lane_.at(0, lane) = strip.first_key[own];
      *by_lane_.at(1, lane) = lane == own ? strip.last_key[own] : -1;
      *by_lane_.at(2, lane) = static_cast<S>(places_[row]);
      for (Index part = 0; term_.key_positions && part < 2; ++part)
        *by_lane_.at(3 + part, lane) = term_.query_positions(part, row);
    }
    for (std::size_t n = 0; n < inputs_.size(); ++n) call_.inputs[n] = inputs_[n].load(strip);
  }

  void add_scores(const Strip<S>& strip, Lanes<S> scores) override {
    call_.scores = scores.data;
    call_.content = copies_content_ ? content_.data : scores.data;
    rule_.sweep(rule_.rule.get(), Sweep::forward, {&call_, 1, strip.query_rows.size()});
  }

  void add_scores_backward(const Strip<S>& strip, Lanes<S> gradient) override {
    call_.gradient = gradient.data;
    call_.content = copies_content_ ? content_.data : call_.saved_scores;
    call_.content_gradient = copies_content_ ? content_gradient_.data : gradient.data;
    if (copies_content_) content_gradient_.zero(strip.keys);
    rule_.sweep(rule_.rule.get(), Sweep::backward, {&call_, 1, strip.query_rows.size()});
    for (const auto& input : inputs_) input.store_gradient(strip);
  }

  void read_content_backward(const Strip<S>& strip, Lanes<S> gradient) override {
    if (copies_content_)
      add_rows<S>(gradient.view(strip.keys, strip.width), content_gradient_.view(strip.keys, strip.width));
  }

  void end() override {
    for (const auto& input : inputs_) input.end();
  }

 private:
  const RuleTerm<Cpu<S>>& term_;
  const CompiledRule<S>& rule_;
  const Indices& places_;
  bool copies_content_;  // unless no term has changed the scores yet
  Lanes<S> by_lane_;     // the first and the last key, the place, and the two parts of the position
  Lanes<S> content_, content_gradient_;
  std::deque<RuleInput<S>> inputs_;
  RuleCall<S> call_;
};

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
