#pragma once

#include "attnpos/backend/cpu/attention/gates.hpp"
#include "attnpos/backend/cpu/attention/saved.hpp"
#include "attnpos/backend/cpu/attention/strip_term.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// With z[n] = scale q . table[n] and p = n + w: score += z[n] + w (z[n + 1] - z[n]).
template <class S>
class CountedTableStrips final : public StripTerm<S> {
  using V = Vector<S>;

 public:
  CountedTableStrips(Resources<S>& resources, const CountTerm<Cpu<S>>& term, const Tile<S>& content_queries)
      : last_(term.table.value.rows - 1),
        gates_(resources, term, static_cast<S>(last_)),
        queries_(resources, term.queries, term.scale, &content_queries),
        table_(resources, term.table, PanelKind::table, resources.problem.head_size),
        by_position_(resources.lanes(last_ + 2)),
        slopes_(resources.backward() ? resources.lanes_per_key() : Lanes<S>{}),
        most_keys_(resources.most_keys),
        restores_(resources.backward() && resources.problem.saved) {}

  void begin(const Head& head) override {
    gates_.begin(head);
    table_.begin(head);
  }

  Lanes<S> take_saved(Lanes<S> rows) override {
    slopes_ = {rows.at(most_keys_, 0)};
    gates_.save_in(rows, rows.at(2 * most_keys_, 0));
    return {rows.at(rows_of_counts(most_keys_), 0)};
  }

  void read_content(const Head& head, const Strip<S>& strip, Lanes<S> scores) override {
    restores_ ? gates_.restore(head, strip) : gates_.count(head, strip, scores);
    queries_.load(head, strip);
    used_ = {0, smaller(static_cast<Index>(gates_.greatest_position()) + 1, last_) + 1};
    if (restores_) return;
    table_.dot(by_position_, strip.with_rows(used_), queries_);
    // A copy of the last row after it makes the slope 0 at the cap.
    copy_rows<S>(by_position_.view({used_.end, used_.end + 1}, strip.width),
                 by_position_.view({used_.end - 1, used_.end}, strip.width));
  }

  void add_scores(const Strip<S>& strip, Lanes<S> scores) override {
    const Lanes<S> z = by_position_;
    const Lanes<S> positions = gates_.positions();
    const Lanes<S> slopes = slopes_;
    // Shifting the near keys instead would be cheaper, but later queries would then change the rounding.
    const Range capped{strip.keys.begin, gates_.open().begin};
    strip.for_each_pair_of_vectors([&]<Index Count>(Index lane) {
      V at_cap[Count];
      unrolled<Count>([&](Index v) { at_cap[v] = z.load(last_, lane + v * V::size); });
      for (Index key = capped.begin; key < capped.end; ++key)
        unrolled<Count>([&](Index v) { at_cap[v].add_to(scores.at(key, lane + v * V::size)); });
    });
    for (Index lane = 0; lane < strip.width; lane += V::size) {
      const Range counted = gates_.counted(lane);
      for (Index key = capped.end; key < counted.begin; ++key)
        z.load(last_, lane).add_to(scores.at(key, lane));
      Walk walk;
      V below = z.load(0, lane);
      V above = z.load(1, lane);
      for (Index key = counted.end - 1; key >= counted.begin; --key) {
        walk.move_to(positions.load(key, lane));
        below = walk.if_moved(above, below);
        above = V::template gather<strip_lanes>(z.at(1, lane), walk.row);
        multiply_add(walk.weight, above - below, below).add_to(scores.at(key, lane));
        if (slopes.data != nullptr) (above - below).store(slopes.at(key, lane));
      }
    }
  }

  void add_scores_backward(const Strip<S>& strip, Lanes<S> scores_gradient) override {
    const Lanes<S> dz = by_position_;
    const Lanes<S> positions = gates_.positions();
    dz.zero({0, used_.end + 1});
    for (Index lane = 0; lane < strip.width; lane += V::size) {
      const Range counted = gates_.counted(lane);
      gates_.backward_lanes(lane, [=, slopes = slopes_](Index key) {
        return scores_gradient.load(key, lane) * slopes.load(key, lane);
      });
      Walk walk;
      V below(0);
      V above(0);
      for (Index key = counted.end - 1; key >= counted.begin; --key) {
        walk.move_to(positions.load(key, lane));
        const V gradient = scores_gradient.load(key, lane);
        const V upper_share = gradient * walk.weight;
        below = walk.if_moved(above, below) + (gradient - upper_share);
        above = walk.if_moved(V(0), above) + upper_share;
        below.template scatter<strip_lanes>(dz.at(0, lane), walk.row);
      }
      above.template scatter<strip_lanes>(dz.at(1, lane), walk.row);
      // A softmax's gradients add up to 0, but other weights' and rules' do not, so the far keys' are summed.
      V sums[4] = {S{0}, S{0}, S{0}, S{0}};
      Index key = strip.keys.begin;
      for (; key + 4 <= counted.begin; key += 4)
        unrolled<4>([&](Index n) { sums[n] += scores_gradient.load(key + n, lane); });
      for (; key < counted.begin; ++key) sums[0] += scores_gradient.load(key, lane);
      const V capped = (sums[0] + sums[1]) + (sums[2] + sums[3]);
      if (strip.keys.begin < counted.begin) capped.add_to(dz.at(last_, lane));
    }
    table_.dot_backward(strip.with_rows(used_), dz, queries_);
    queries_.store_gradient();
  }

  void read_content_backward(const Strip<S>& strip, Lanes<S> content_gradient) override {
    gates_.send_gradient(strip, content_gradient);
  }

  void end() override {
    gates_.end();
    table_.end();
  }

 private:
  /// A gate is at most 1, so from key to key a lane moves up by one row at most. The two rows around its
  /// position then stay in registers, which halves the gathers and turns the scatter into plain stores.
  struct Walk {
    V row = S{0};
    V previous_row = S{0};
    V weight = S{0};  // of the row above

    void move_to(V position) {
      previous_row = row;
      row =
          minimum(round_down(position), row + S{1});  // rounding may carry a position onto the row after next
      weight = position - row;
    }
    V if_moved(V yes, V no) const { return if_less(previous_row, row, yes, no); }
  };

  Index last_;  // the table's last row
  Gates<S> gates_;
  Tile<S> queries_;
  Panel<S> table_;
  Lanes<S> by_position_;  // z, and later its gradient
  Lanes<S> slopes_;
  Index most_keys_;
  bool restores_;
  Range used_;  // the table rows that this strip reaches
};

/// score += slope p, with no cap.
template <class S>
class CountedSlopeStrips final : public StripTerm<S> {
  using V = Vector<S>;

 public:
  CountedSlopeStrips(Resources<S>& resources, const CountTerm<Cpu<S>>& term)
      : resources_(resources),
        slopes_(term.slopes.value),
        sums_(resources.table_sums(term.slopes)),
        gates_(resources, term, static_cast<S>(resources.most_keys + 1)) {}

  void begin(const Head& head) override {
    gates_.begin(head);
    const Range column = resources_.columns(head.number, slopes_.cols, 1);
    slope_ = slopes_[column.begin];
    gradient_ = sums_.slot(head.chunk).col_range(column).data;
  }

  void read_content(const Head& head, const Strip<S>& strip, Lanes<S> scores) override {
    gates_.count(head, strip, scores);
  }

  void add_scores(const Strip<S>& strip, Lanes<S> scores) override {
    for (Index lane = 0; lane < strip.width; lane += V::size) {
      const Range counted = gates_.counted(lane);
      for (Index key = counted.begin; key < counted.end; ++key)
        (gates_.positions().load(key, lane) * slope_).add_to(scores.at(key, lane));
    }
  }

  void add_scores_backward(const Strip<S>& strip, Lanes<S> scores_gradient) override {
    for (Index lane = 0; lane < strip.width; lane += V::size) {
      V total(0);
      gates_.backward_lanes(lane, [&, positions = gates_.positions(), slope = slope_](Index key) {
        const V gradient = scores_gradient.load(key, lane);
        total = multiply_add(gradient, positions.load(key, lane), total);
        return gradient * slope;
      });
      *gradient_ += total.sum();
    }
  }

  void read_content_backward(const Strip<S>& strip, Lanes<S> content_gradient) override {
    gates_.send_gradient(strip, content_gradient);
  }

  void end() override { gates_.end(); }

 private:
  const Resources<S>& resources_;
  ConstRows<S> slopes_;
  const PartialSums<S>& sums_;
  Gates<S> gates_;
  S slope_ = 0;
  S* gradient_ = nullptr;
};

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
