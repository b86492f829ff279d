#pragma once

#include <algorithm>
#include <optional>

#include "attnpos/kernel/cpu/strip_term.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// Lays out one input of a rule for a strip, as RuleCall::Input describes, and sends its gradient on.
template <class S>
class RuleInput {
  using enum kernel::InputKind;
  using V = Vector<S>;

 public:
  /// `alone`: the rule has no other curve, on which this one's position might depend.
  RuleInput(const TermStart<S>& from, const kernel::Input& input, bool alone)
      : resources_(from.resources),
        input_(input),
        kind_(input.kind),
        alone_(alone),
        rows_(rows_of_curve(input)) {
    if (is_table(kind_)) return;
    Resources<S>& r = from.resources;
    const Index lane_rows = kind_ == query_curve ? rows_ + 1 : by_key() ? r.most_keys : 1;
    const Index gradients = r.call.backward() ? 1 : 0;
    if (kind_ == head_curve) {
      values_ = {r.scratch(1, rows_ + 2 * curve_margin).data};
      gradient_ = {r.scratch(gradients * skewed_rows(), curve_margin).data};
      sums_ = r.scratch(gradients, skewed_rows() + curve_margin).data;
      return;
    }
    if (kind_ == per_key) {
      key_numbers_.emplace(r, input.first, Per::key, Access::without_gaps);
      key_gradient_.emplace(r, input.first, Per::key, 1);
    } else {
      values_ = r.lanes(lane_rows);
    }
    gradient_ = r.lanes(gradients * lane_rows);
    if (kind_ == query_curve) rises_ = r.plane();
    if (!input.second) return;
    queries_.emplace(r, input.first, input.scale, &from.queries);
    panel_.emplace(r, input.second, kind_ == query_curve ? Per::table : Per::key);
  }

  void begin(const Head& head) {
    if (panel_) return panel_->begin(head);
    if (is_table(kind_)) {
      table_ = table_of(input_.first, resources_.gradients.of_table(input_.first, head), nullptr);
      return;
    }
    if (key_numbers_ && key_gradient_) {
      key_numbers_->begin(head);
      return key_gradient_->begin(head);
    }
    if (kind_ == head_curve) store_curve_gradient();
    const Per per = kind_ == per_query ? Per::query : Per::table;
    source_ = head.rows<S>(input_.first, per);
    target_ = resources_.gradients.of(input_.first, head, per);
    if (kind_ == per_head) std::fill_n(values_.data, strip_lanes, source_.number(0));
    if (kind_ != head_curve) return;
    std::fill_n(values_.data, curve_margin, source_.number(0));
    source_.read({values_.data + curve_margin, 1, rows_, 0}, {0, 1});
    std::fill_n(values_.data + curve_margin + rows_, curve_margin, source_.number(0, rows_ - 1));
    if (resources_.call.backward()) std::fill_n(gradient_.data, skewed_rows() * curve_margin, S{0});
  }

  typename RuleCall<S>::Input load(const Strip<S>& strip) {
    if (is_table(kind_)) return {.table = &table_};
    if (queries_) queries_->load(strip);
    if (panel_ && queries_ && kind_ == pair_product) panel_->dot(values_, strip.with_keys(), *queries_);
    if (key_numbers_) return {key_numbers_->get(strip.key_places()).data, gradient_.data};
    for (Index lane = 0; kind_ == per_query && lane < strip_lanes; ++lane)
      values_.data[lane] = source_.number(strip.query_row(lane));
    if (kind_ == head_curve) return {values_.data + curve_margin, gradient_.data, rows_, curve_margin};
    if (kind_ != query_curve) return {values_.data, gradient_.data};
    const Lanes<S> rises = rises_.in(strip);
    return {values_.data,
            gradient_.data,
            rows_,
            0,
            rises.at(resources_.most_keys, 0),
            strip.keeps ? rises.data : nullptr};
  }

  /// After the sums: multiplies the queries with the table rows that they reach.
  void multiply_curve(const Strip<S>& strip) {
    if (kind_ != query_curve || !panel_ || !queries_) return;
    const S* const least = rises_.in(strip).at(resources_.most_keys, 0);
    const S* const greatest = least + strip_lanes;
    const auto begin = static_cast<Index>(*std::min_element(least, least + strip.query_rows.size()));
    const auto end = static_cast<Index>(*std::max_element(greatest, greatest + strip.query_rows.size())) + 2;
    reached_ = alone_ ? Range{smaller(begin, end - 2), smaller(end, rows_)} : Range{0, rows_};
    panel_->dot(values_, strip.with_rows(reached_), *queries_);
    std::copy_n(values_.at(reached_.end - 1, 0), strip_lanes, values_.at(reached_.end, 0));
  }

  void clear_gradient(const Strip<S>& strip) const {
    if (kind_ != head_curve && !is_table(kind_))
      gradient_.zero(kind_ == query_curve ? Range{reached_.begin, reached_.end + 1}
                     : by_key()           ? strip.keys
                                          : Range{0, 1});
  }

  void store_gradient(const Strip<S>& strip) {
    if (panel_ && queries_) {
      panel_->dot_backward(kind_ == query_curve ? strip.with_rows(reached_) : strip.with_keys(), gradient_,
                           *queries_);
      return queries_->store_gradient(strip.head);
    }
    const auto total = [&](Index row) {
      return sweep_sum<S>(strip.width, [from = gradient_.at(row, 0)]<class W>(W, Index lane) {
        return W::load(from + lane);
      });
    };
    if (kind_ == per_head && target_) target_.in_place()[0] += total(0);
    if (kind_ == per_query) target_.add(strip.query_rows, {gradient_.data, strip_lanes, 1, 1});
    if (!key_gradient_ || !*key_gradient_) return;
    const Rows<S> sums = key_gradient_->get(strip.key_places());
    strip.for_each_key([&](Index key, Index place) { sums(place - strip.origin, 0) += total(key); });
  }

  void end() {
    if (panel_) panel_->end();
    if (key_gradient_) key_gradient_->end();
    if (kind_ == head_curve) store_curve_gradient();
  }

 private:
  /// That of the latest head, once.
  void store_curve_gradient() {
    const Rows<S> table = std::exchange(target_, {}).in_place();
    if (!table) return;
    std::fill_n(sums_, skewed_rows() + curve_margin, S{0});
    for (Index first = 0; first < curve_margin;
         ++first) {  // rows a vector apart: overlapping loads and stores would stall
      for (Index r = first; r < skewed_rows(); r += curve_margin) {
        for (Index lane = 0; lane < curve_margin; lane += V::size)
          V::load(gradient_.data + r * curve_margin + lane).add_to(sums_ + r + lane);
      }
    }
    for (Index n = 0; n < skewed_rows() + curve_margin; ++n)
      table[clamped<Index>(n - 2 * curve_margin, 0, rows_ - 1)] += sums_[n];
  }

  bool by_key() const { return kind_ == per_key || kind_ == pair_product; }
  Index skewed_rows() const { return rows_ + 2 * curve_margin + 1; }

  const Resources<S>& resources_;
  const kernel::Input& input_;
  InputKind kind_;
  bool alone_;
  Index rows_;  // of a curve
  Range reached_;
  Lanes<S> values_, gradient_;
  S* sums_ = nullptr;
  Plane rises_;  // and after them the rows in reach
  HostRows<S> source_, target_;
  IndexedTable table_ = {};
  std::optional<RowReader<S>> key_numbers_;
  std::optional<RowGradient<S>> key_gradient_;
  std::optional<Tile<S>> queries_;
  std::optional<Panel<S>> panel_;
};

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
