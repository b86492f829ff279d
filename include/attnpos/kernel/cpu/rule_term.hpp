#pragma once

#include <optional>

#include "attnpos/kernel/cpu/rule_input.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// Hands a strip to a rule's own sweeps.
template <class S>
class RuleStrips final : public StripTerm<S> {
 public:
  explicit RuleStrips(const TermStart<S>& from)
      : call_(from.resources.call),
        term_(from.term),
        copies_content_(!from.first),
        positions_(from.resources.lanes(2)),
        key_positions_(
            from.resources.scratch(2, call_.problem.key_positions ? from.resources.most_keys : 0)) {
    Resources<S>& r = from.resources;
    Index curves = 0;
    for (const kernel::Input& input : term_.inputs)
      curves += input.kind == InputKind::query_curve || input.kind == InputKind::head_curve ? 1 : 0;
    for (const kernel::Input& input : term_.inputs) inputs_[count_++].emplace(from, input, curves == 1);
    scores_ = r.plane();
    if (term_.rule.sums) sums_ = r.plane();
    if (copies_content_) content_ = r.plane();
    if (copies_content_ && call_.backward()) content_gradient_ = r.lanes_per_key();
    if (term_.steps || term_.sums) sweep_.steps = r.lanes_per_key().data;
    sweep_.stride = strip_lanes;
    sweep_.later_keys = !call_.problem.causal;
    sweep_.saturation = term_.rule.saturation;
    sweep_.strays = r.strays(term_);
    most_keys_ = r.most_keys;
    for (Index part = 0; call_.problem.key_positions && part < 2; ++part) {
      sweep_.query_position[part] = positions_.at(part, 0);
      sweep_.key_position[part] = key_positions_.row(part);
    }
  }

  void begin(const Head& head) override {
    for_each_input([&](RuleInput<S>& input) { input.begin(head); });
  }

  void read_content(const Strip<S>& strip, Lanes<S> scores) override {
    if (copies_content_ && !strip.restored)
      copy_rows<S>(content_.in(strip).view(strip.keys, strip.width), scores.view(strip.keys, strip.width));
    for (const Range run : strip.visited) {
      if (call_.problem.key_positions)
        split_positions(key_positions_.col_range(run), call_.problem.key_positions, strip.head.keys,
                        {strip.origin + run.begin, strip.origin + run.end});
    }
    find_origin(strip);
    sweep_.visited = strip.visited;
    sweep_.keys = strip.keys;
    sweep_.first_key = strip.first_key.data();
    sweep_.last_key = strip.last_key.data();
    sweep_.place = strip.place.data();
    sweep_.kept_scores = strip.keeps ? scores_.in(strip).data : nullptr;
    sweep_.sums = sums_.in(strip).data;
    sweep_.counted = sums_.in(strip).at(most_keys_, 0);
    if (call_.problem.key_positions) {
      positions_.zero({0, 2});
      split_positions(positions_.view({0, 2}, strip_lanes), call_.problem.query_positions, strip.head.queries,
                      strip.query_rows);
    }
    Index n = 0;
    for_each_input([&](RuleInput<S>& input) { sweep_.inputs[n++] = input.load(strip); });
  }

  void add_scores(const Strip<S>& strip, Lanes<S> scores) override {
    sweep_.scores = scores.data;
    sweep_.content = copies_content_ ? content_.in(strip).data : scores.data;
    run(Sweep::sums, strip);
    for_each_input([&](RuleInput<S>& input) { input.multiply_curve(strip); });
    run(Sweep::scores, strip);
    if (sweep_.steps == nullptr || !term_.rule.sums) return;
    strip.reveal(term_.steps, {sweep_.steps});
    strip.reveal(term_.sums, {sweep_.sums});
  }

  void add_scores_backward(const Strip<S>& strip, Lanes<S> gradient) override {
    sweep_.gradient = gradient.data;
    sweep_.content = copies_content_ ? content_.in(strip).data : sweep_.kept_scores;
    sweep_.content_gradient = copies_content_ ? content_gradient_.data : gradient.data;
    if (copies_content_) content_gradient_.zero(strip.keys);
    for_each_input([&](RuleInput<S>& input) {
      if (strip.restored) input.multiply_curve(strip);
      input.clear_gradient(strip);
    });
    run(Sweep::gradients, strip);
    for_each_input([&](RuleInput<S>& input) { input.store_gradient(strip); });
  }

  void read_content_backward(const Strip<S>& strip, Lanes<S> gradient) override {
    if (copies_content_)
      add_rows<S>(gradient.view(strip.keys, strip.width), content_gradient_.view(strip.keys, strip.width));
  }

  Interval<S> sum_at(const Strip<S>& strip, Index key, int side) const override {
    const Lanes<S> sums = sums_.in(strip);
    std::optional<Interval<S>> all;
    for (Index lane = 0; term_.rule.sums && lane < strip.query_rows.size(); ++lane) {
      if (key < strip.visible(lane).begin || key >= strip.visible(lane).end) continue;
      const auto last = static_cast<Index>(*sums.at(most_keys_ + side, lane));
      const bool saturated = side == 0 ? key < last : key > last;
      const S counted = *sums.at(saturated ? last : key, lane);
      const Interval<S> own(counted, saturated ? larger(counted, Interval<S>::huge) : counted);
      all = hull(all.value_or(own), own);
    }
    return all.value_or(0);
  }

  void end() override {
    for_each_input([](RuleInput<S>& input) { input.end(); });
  }

 private:
  template <class Visit>
  void for_each_input(const Visit& visit) {
    for (std::optional<RuleInput<S>>& input : inputs_) {
      if (input) visit(*input);
    }
  }

  void find_origin(const Strip<S>& strip) {
    const Tokens &queries = strip.head.queries, &keys = strip.head.keys;
    for (Index lane = 0; lane < strip_lanes; ++lane) query_rows_[lane] = queries.row(strip.query_row(lane));
    const bool has_holes = keys.slots != nullptr && strip.keys.size() > 0;
    sweep_.origin = {queries.batch,
                     strip.head.sequence,
                     strip.head.number,
                     strip.origin,
                     query_rows_.data(),
                     has_holes ? keys.first : keys.first + keys.skipped + strip.origin,
                     has_holes ? &keys.slots[strip.origin - keys.first_listed] : nullptr};
  }

  void run(Sweep sweep, const Strip<S>& strip) const {
    term_.rule.sweep(term_.rule.rule.get(), {sweep, &sweep_, 1, strip.query_rows.size()});
  }

  const Call<Cpu<S>>& call_;
  const kernel::Term<Cpu<S>>& term_;
  bool copies_content_;  // unless no term has changed the scores yet
  Lanes<S> positions_, content_gradient_;
  Rows<S> key_positions_;
  Index most_keys_ = 0;
  Plane scores_, sums_, content_;
  Index count_ = 0;
  std::optional<RuleInput<S>> inputs_[most_rule_inputs];
  std::array<Int64, strip_lanes> query_rows_;
  RuleCall<S> sweep_;
};

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
