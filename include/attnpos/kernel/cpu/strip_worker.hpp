#pragma once

#include <memory>
#include <vector>

#include "attnpos/kernel/cpu/leftover_term.hpp"
#include "attnpos/kernel/cpu/next_strip.hpp"
#include "attnpos/kernel/cpu/softmax.hpp"
#include "attnpos/kernel/cpu/strip_scheduler.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// One thread's pass over strips.
template <class S>
class StripWorker final : public Worker {
 public:
  explicit StripWorker(Resources<S>& r)
      : resources_(r),
        call_(r.call),
        queries_(r, call_.problem.queries, call_.scale),
        incoming_(r, call_.output_gradient, 1),
        keys_(r, call_.problem.keys, Per::key, walks() ? Access::at_once : Access::by_panel, pairs_keys()),
        values_(r, call_.problem.values, Per::key, Access::by_panel, pairs_values()),
        output_(r.scratch(call_.backward() ? 0 : strip_lanes,
                          round_up(call_.output.shape.size, Vector<S>::size))),
        dropped_(r.lanes(call_.dropout ? r.most_keys : 0)),
        sums_(r.lanes(call_.output.shape.size)),
        gradient_(r.lanes(call_.backward() ? r.most_keys : 0)) {
    if (pairs_keys()) queries_.hold_pairs(r);
    if (pairs_values() && call_.backward()) incoming_.hold_pairs(r);
    r.kept_rows = 0;
    weights_ = r.plane();
    call_.for_each_term([&](const kernel::Term<Cpu<S>>& term) {
      terms_.emplace_back();
      terms_.back().reset(term.code->start({r, term, queries_, keys_, terms_.size() == 1}));
    });
    if (call_.problem.leftover) terms_.push_back(std::make_unique<LeftoverStrips<S>>(r));
    own_kept_ = r.lanes(r.kept_rows);
    if (Prover<S>::serves(r)) scheduler_.emplace(r);
  }

  /// A part has every `parts`-th strip.
  void run(const Head& first, Range heads, Index parts, const Head& following) override {
    for (Index number = heads.begin; number < heads.end; ++number) {
      const Head head = first.numbered(number);
      const Head next = number + 1 < heads.end ? first.numbered(number + 1) : following;
      const auto first_strip = [&](const Head& of) { return (of.part + of.number) % parts; };
      begin(head);
      for (Index n = first_strip(head); n < head.strips(); n += parts) {
        const bool last = n + parts >= head.strips();
        run(head, n, last ? NextStrip{next, first_strip(next)} : NextStrip{head, n + parts});
      }
    }
    keys_.end();
    values_.end();
    for (auto& term : terms_) term->end();
  }

 private:
  bool walks() const { return !call_.problem.walk.inputs.empty(); }
  bool pairs_keys() const { return can_pair<S>(call_.problem.keys, call_.problem.queries) && !walks(); }
  bool pairs_values() const { return can_pair<S>(call_.problem.values, call_.output); }

  void begin(const Head& head) {
    if (const Operand& sink = call_.problem.sink) {
      sink_ = head.rows<S>(sink, Per::table).number(0);
      sink_gradient_ = resources_.gradients.of(sink, head, Per::table).in_place().data;
    }
    keys_.begin(head);
    values_.begin(head);
    for (auto& term : terms_) term->begin(head);
    skips_ = scheduler_ && scheduler_->begin(head);
  }

  void run(const Head& head, Index number, NextStrip next) {
    Strip<S> strip(head, number, call_.sequences, ahead_);
    const bool saves = resources_.saves_planes;
    strip.kept = saves ? saved_part(head, number) : own_kept_;
    strip.keeps = saves || call_.backward();
    strip.restored = saves && call_.backward();
    ahead_ = look_ahead(call_, strip, next);
    if (saves) fetch_saved(next);
    queries_.load(strip);
    if (!skips_ || !scheduler_) {
      weigh(strip);
      return finish(strip, strip.key_places());
    }
    for (std::optional<KeySchedule> keys = scheduler_->propose(strip); keys;) {
      const Strip<S> narrow = strip.narrowed(*keys);
      weigh(narrow);
      keys = scheduler_->amend(narrow, totals_.row_max.data(), terms_);
      if (!keys) finish(narrow, strip.key_places());
    }
  }

  Sink<S> sink_of(const Strip<S>& strip) const {
    return {sink_, weights_.in(strip).at(resources_.most_keys, 0)};
  }

  /// From the weights on.
  void finish(const Strip<S>& strip, Range visible) {
    if (kernel::TileCount* const count = call_.given.context.tiles)
      count_tiles(count, 1, visible, strip.visited.within(strip.visited.hull(), -strip.origin));
    const Lanes<S> weights = weights_.in(strip);
    // Scaling the output takes less than scaling the weights.
    const bool scales_output = !call_.backward() && !call_.problem.weights && !call_.problem.leftover;
    const bool unscaled = !strip.restored && call_.weights == Weights::softmax;
    if (unscaled && !scales_output) scale_lanes(strip, weights, strip.keys, totals_.inverse.data());
    strip.reveal(call_.problem.weights, weights);
    if (call_.dropout) drop(call_.dropout, strip, dropped_, weights);
    const Lanes<S> kept = call_.dropout ? dropped_ : weights;
    if (call_.backward()) return backward(strip, weights, kept, sink_of(strip));
    forward(strip, kept, unscaled && scales_output);
    if (call_.problem.lse) write_lse(strip);
    if (unscaled && scales_output && resources_.saves_planes)
      scale_lanes(strip, weights, strip.keys, totals_.inverse.data());
  }

  Lanes<S> saved_part(const Head& head, Index number) const {
    const Index strips = divide_up(call_.sequences.queries.most, strip_lanes);
    return {reinterpret_cast<S*>(call_.saved()) +
            ((head.sequence * head.of + head.number) * strips + number) * resources_.kept_rows * strip_lanes};
  }

  void fetch_saved(NextStrip next) {
    const Range queries = next.head.strip_rows(next.number);
    if (queries.size() == 0) return;
    const Index place = call_.sequences.place(next.head.queries, next.head.keys, queries.end - 1);
    const Index seen =
        smaller(call_.sequences.mask.visible(place, next.head.keys.count).end, resources_.most_keys);
    const Index rows = resources_.most_keys + Plane::more_rows;
    ahead_.add<S>({saved_part(next.head, next.number).data, resources_.kept_rows / rows, seen * strip_lanes,
                   rows * strip_lanes});
  }

  /// A product takes a step for each tile. Those that mix the keys have a row for each channel.
  Index steps_ahead(const Strip<S>& strip) const {
    const Index size = call_.output.shape.size;
    const bool forward = !call_.backward();
    const Index key_bands = divide_up(strip.keys.size(), tile_rows);
    const Index by_key = (forward ? 1 : strip.restored ? 3 : 4) * key_bands;
    const Index by_channel = divide_up(size, tile_rows) * divide_up(strip.keys.size(), 64);
    Index steps = smaller(by_key + by_channel, (forward ? 2 : 4) * key_bands) *
                  divide_up(smaller(strip.width, forward ? strip.width : size), tile_cols<S>);
    for (const auto& term : terms_) steps += term->lookahead_steps(strip);
    return steps;
  }

  void weigh(const Strip<S>& strip) {
    const Lanes<S> scores = weights_.in(strip);
    ahead_.spread_over(steps_ahead(strip));
    if (!strip.restored) keys_.dot(scores, strip.with_keys(), queries_);
    for (auto& term : terms_) term->read_content(strip, scores);
    if (strip.restored) return;
    for (auto& term : terms_) term->add_scores(strip, scores);
    if (call_.weights == Weights::exp) return exponentiate(strip, scores);
    softmax(strip, scores, sink_of(strip), totals_);
  }

  void forward(const Strip<S>& strip, Lanes<S> kept, bool unscaled) {
    const Range channels{0, call_.output.shape.size};
    sums_.zero(channels);
    values_.mix(sums_, strip.with_keys(), kept);
    for (auto& term : terms_) term->add_output(strip, kept, sums_);
    if (unscaled) scale_lanes(strip, sums_, channels, totals_.inverse.data());
    const HostRows<S> output = strip.head.template rows<S>(call_.output, Per::query);
    if (const Rows<S> in_place = output.in_place())
      return copy_transposed<S>(in_place.row_range(strip.query_rows),
                                sums_.view(channels, strip.query_rows.size()));
    copy_transposed<S>(output_.block({0, strip.width}, channels), sums_.view(channels, strip.width));
    output.write(strip.query_rows, output_);
  }

  void write_lse(const Strip<S>& strip) const {
    std::array<S, strip_lanes> lse;
    for (Index lane = 0; lane < strip.query_rows.size(); ++lane)
      lse[lane] = log_sum_exp(totals_.row_max[lane], totals_.row_sum[lane]);
    strip.head.template rows<S>(call_.problem.lse, Per::query)
        .write(strip.query_rows, {lse.data(), strip_lanes, 1, 1});
  }

  void backward(const Strip<S>& strip, Lanes<S> weights, Lanes<S> kept, const Sink<S>& sink) {
    incoming_.load(strip);
    if (call_.lse_gradient) {
      lse_gradient_.fill(0);
      strip.head.template rows<S>(call_.lse_gradient, Per::query)
          .read({lse_gradient_.data(), strip_lanes, 1, 1}, strip.query_rows);
    }
    values_.add_gradient(strip.with_keys(), kept, incoming_);
    values_.dot(gradient_, strip.with_keys(), incoming_);
    for (auto& term : terms_) term->add_output_backward(strip, kept, incoming_, gradient_);
    if (call_.dropout) drop(call_.dropout, strip, gradient_, gradient_);
    if (call_.weights == Weights::exp) {
      exponentiate_backward(strip, weights, gradient_);
    } else if (const S of_sink = softmax_backward(strip, weights, gradient_, sink, lse_gradient_.data());
               sink_gradient_ != nullptr) {
      *sink_gradient_ += of_sink;
    }
    for (auto term = terms_.rbegin(); term != terms_.rend(); ++term)
      (*term)->add_scores_backward(strip, gradient_);
    for (auto& term : terms_) term->read_content_backward(strip, gradient_);
    keys_.dot_backward(strip.with_keys(), gradient_, queries_);
    queries_.store_gradient(strip.head);
  }

  const Resources<S>& resources_;
  const Call<Cpu<S>>& call_;
  Lookahead ahead_;
  Tile<S> queries_;
  Tile<S> incoming_;  // the output's gradient
  Panel<S> keys_;
  Panel<S> values_;
  Rows<S> output_;     // [query][channel], if it cannot be written in place
  Plane weights_;      // first the scores; after them, the sink's weight
  Lanes<S> dropped_;   // the weights after dropout
  Lanes<S> sums_;      // the output, [channel][query]
  Lanes<S> gradient_;  // of the weights, then of the scores
  Lanes<S> own_kept_;  // the planes, unless they are saved
  SoftmaxTotals<S> totals_;
  std::array<S, strip_lanes> lse_gradient_{};
  std::optional<StripScheduler<S>> scheduler_;
  bool skips_ = false;  // in this head
  S sink_ = hidden_score<S>;
  S* sink_gradient_ = nullptr;
  std::vector<std::unique_ptr<StripTerm<S>>> terms_;
};

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
