#pragma once

#include <optional>

#include "attnpos/kernel/cpu/row_lookup.hpp"
#include "attnpos/kernel/cpu/strip_term.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// Multiplies the queries with the table's rows once, then looks the products up for each pair.
template <class S>
class QueryStrips final : public StripTerm<S> {
 public:
  explicit QueryStrips(const TermStart<S>& from)
      : queries_(from.resources, from.term.inputs[0].first, from.term.inputs[0].scale, &from.queries),
        key_table_(from.resources, from.term.inputs[0].second, Per::table),
        by_row_(from.resources.lanes(from.term.inputs[0].second.shape.tokens)),
        lookup_(from.resources, from.term.codes) {
    if (from.term.inputs.size() == 1) return;
    value_table_.emplace(from.resources, from.term.inputs[1].first, Per::table);
    lookups_ = from.resources.call.backward() ? 3 : 2;
  }

  void begin(const Head& head) override {
    key_table_.begin(head);
    if (value_table_) value_table_->begin(head);
  }

  Index lookahead_steps(const Strip<S>& strip) const override {
    return lookups_ * strip.keys.size() / RowLookup<S>::keys_per_step;
  }

  void read_content(const Strip<S>& strip, Lanes<S>) override {
    queries_.load(strip);
    lookup_.begin(strip);
  }

  void add_scores(const Strip<S>& strip, Lanes<S> scores) override {
    key_table_.dot(by_row_, used(strip), queries_);
    lookup_.look_up(scores, by_row_);
  }

  void add_output(const Strip<S>& strip, Lanes<S> weights, Lanes<S> output) override {
    if (!value_table_) return;
    lookup_.collect(by_row_, weights);
    value_table_->mix(output, used(strip), by_row_);
  }

  void add_output_backward(const Strip<S>& strip, Lanes<S> weights, const Tile<S>& output_gradient,
                           Lanes<S> weights_gradient) override {
    if (!value_table_) return;
    lookup_.collect(by_row_, weights);
    value_table_->add_gradient(used(strip), by_row_, output_gradient);
    value_table_->dot(by_row_, used(strip), output_gradient);
    lookup_.look_up(weights_gradient, by_row_);
  }

  void add_scores_backward(const Strip<S>& strip, Lanes<S> scores_gradient) override {
    lookup_.collect(by_row_, scores_gradient);
    key_table_.dot_backward(used(strip), by_row_, queries_);
    queries_.store_gradient(strip.head);
  }

  void end() override {
    key_table_.end();
    if (value_table_) value_table_->end();
  }

 private:
  Pairs<S> used(const Strip<S>& strip) const { return strip.with_rows(lookup_.used()); }

  Tile<S> queries_;
  Panel<S> key_table_;
  std::optional<Panel<S>> value_table_;
  Lanes<S> by_row_;
  RowLookup<S> lookup_;
  Index lookups_ = 1;  // in either direction, at least, for each strip
};

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
