#pragma once

#include <memory>
#include <variant>
#include <vector>

#include "attnpos/backend/cpu/attention/next_strip.hpp"
#include "attnpos/backend/cpu/attention/softmax.hpp"
#include "attnpos/backend/cpu/attention/terms.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// One thread's pass over strips.
template <class S>
class StripWorker {
 public:
  /// Forward, `output` is written; backward, `output_gradient` is read.
  StripWorker(Resources<S>& resources, Rows<S> output, ConstRows<S> output_gradient)
      : resources_(resources),
        problem_(resources.problem),
        output_(output),
        output_gradient_(output_gradient),
        queries_(resources, problem_.queries, problem_.scale),
        incoming_(resources, {output_gradient, {}}, 1),
        keys_(resources, problem_.keys, PanelKind::keys, problem_.key_size()),
        values_(resources, problem_.values, PanelKind::keys, problem_.head_size),
        weights_(problem_.saved ? Lanes<S>{} : resources.lanes_per_key()),
        kept_(problem_.dropout.row_keys ? resources.lanes_per_key() : weights_),
        sums_(resources.lanes(problem_.head_size)),
        gradient_(resources.backward() ? resources.lanes_per_key() : Lanes<S>{}),
        sink_sums_(resources.table_sums(problem_.sink)) {
    for (std::size_t n = 0; n < problem_.terms.size(); ++n) {
      const auto start = reinterpret_cast<StartStrips<S>>(problem_.term_kernels[n]);
      terms_.push_back(start(resources, problem_.terms[n], queries_, keys_));
    }
  }

  void begin(const Head& head) {
    if (problem_.sink) sink_.logit = problem_.sink.value[sink_column(head)];
    keys_.begin(head);
    values_.begin(head);
    for (auto& term : terms_) term->begin(head);
  }

  void run(const Head& head, Index number, NextStrip next) {
    const Strip<S> strip(head, number, problem_.layout->query_positions(), problem_.mask, ahead_);
    if (problem_.saved) {
      weights_ = saved_part(resources_, head, strip.query_rows);
      Lanes<S> rest{weights_.at(resources_.most_keys, 0)};
      for (auto& term : terms_) rest = term->take_saved(rest);
      if (!problem_.dropout.row_keys) kept_ = weights_;
    }
    ahead_ = look_ahead(resources_, output_, output_gradient_, head, strip, next);
    // A product takes a step for each tile. Those that mix the keys have a row for each channel.
    const Index by_key = (output_ ? 1 : problem_.saved ? 3 : 4) * divide_up(strip.keys.size(), tile_rows);
    const Index by_channel = divide_up(problem_.head_size, tile_rows) * divide_up(strip.keys.size(), 64);
    const Index bands =
        smaller(by_key + by_channel, (output_ ? 2 : 4) * divide_up(strip.keys.size(), tile_rows));
    Index steps =
        bands * divide_up(smaller(strip.width, output_ ? strip.width : problem_.head_size), tile_cols<S>);
    for (const auto& term : terms_) steps += term->lookahead_steps(strip);
    ahead_.spread_over(steps);
    weigh(head, strip);
    output_ ? forward(head, strip) : backward(head, strip);
  }

  void end() {
    keys_.end();
    values_.end();
    for (auto& term : terms_) term->end();
  }

 private:
  Index sink_column(const Head& head) const {
    return group_of(head.number, problem_.heads, problem_.sink.value.cols);
  }

  void weigh(const Head& head, const Strip<S>& strip) {
    queries_.load(head, strip);
    keys_.reach(strip.keys);
    values_.reach(strip.keys);
    const bool known = problem_.saved && !output_;
    if (!known) keys_.dot(weights_, strip.with_keys(), queries_);
    for (auto& term : terms_) term->read_content(head, strip, weights_);
    if (!known) {
      for (auto& term : terms_) term->add_scores(strip, weights_);
      problem_.weights == Weights::exp ? exponentiate(strip, weights_) : softmax(strip, weights_, sink_);
    }
    if (problem_.weights_seen)
      strip.reveal(problem_.weights_seen, head.number * problem_.layout->query_rows(), weights_.data);
    if (problem_.dropout.row_keys) drop(problem_.dropout, head.number, strip, kept_, weights_);
  }

  void forward(const Head& head, const Strip<S>& strip) {
    const Index size = problem_.head_size;
    sums_.zero({0, size});
    values_.mix(sums_, strip.with_keys(), kept_);
    for (auto& term : terms_) term->add_output(strip, kept_, sums_);
    copy_transposed<S>(output_.block(strip.query_rows, {head.number * size, (head.number + 1) * size}),
                       sums_.view({0, size}, strip.query_rows.size()));
  }

  void backward(const Head& head, const Strip<S>& strip) {
    incoming_.load(head, strip);
    values_.add_gradient(strip.with_keys(), kept_, incoming_);
    values_.dot(gradient_, strip.with_keys(), incoming_);
    for (auto& term : terms_) term->add_output_backward(strip, kept_, incoming_, gradient_);
    if (problem_.dropout.row_keys) drop(problem_.dropout, head.number, strip, gradient_, gradient_);
    if (problem_.weights == Weights::exp) {
      exponentiate_backward(strip, weights_, gradient_);
    } else if (const S of_sink = softmax_backward(strip, weights_, gradient_, sink_); problem_.sink) {
      sink_sums_.slot(head.chunk)[sink_column(head)] += of_sink;
    }
    for (auto term = terms_.rbegin(); term != terms_.rend(); ++term)
      (*term)->add_scores_backward(strip, gradient_);
    for (auto& term : terms_) term->read_content_backward(strip, gradient_);
    keys_.dot_backward(strip.with_keys(), gradient_, queries_);
    queries_.store_gradient();
  }

  const Resources<S>& resources_;
  const AttentionProblem<Cpu<S>>& problem_;
  Rows<S> output_;
  ConstRows<S> output_gradient_;
  Lookahead ahead_;
  Tile<S> queries_;
  Tile<S> incoming_;  // the output's gradient
  Panel<S> keys_;
  Panel<S> values_;
  Lanes<S> weights_;   // first the scores
  Lanes<S> kept_;      // the weights after dropout
  Lanes<S> sums_;      // the output, [channel][query]
  Lanes<S> gradient_;  // of the weights, then of the scores
  const PartialSums<S>& sink_sums_;
  Sink<S> sink_;
  std::vector<std::unique_ptr<StripTerm<S>>> terms_;
};

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
