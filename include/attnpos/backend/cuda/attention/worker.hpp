#pragma once

#include <memory>
#include <variant>
#include <vector>

#include "attnpos/backend/cuda/attention/count_term.hpp"
#include "attnpos/backend/cuda/attention/key_term.hpp"
#include "attnpos/backend/cuda/attention/leftover_term.hpp"
#include "attnpos/backend/cuda/attention/pair_term.hpp"
#include "attnpos/backend/cuda/attention/query_term.hpp"
#include "attnpos/backend/cuda/attention/rule_term.hpp"
#include "attnpos/backend/cuda/attention/softmax.hpp"
#include "attnpos/backend/cuda/attention/span_term.hpp"
#include "attnpos/backend/cuda/attention/walk_term.hpp"

namespace attnpos::detail::gpu {

/// Queues the kernels of each strip. As on the CPU, the backward pass computes the weights again.
template <class S>
class StripWorker {
 public:
  /// Forward, `output` is written; backward, `output_gradient` is read.
  StripWorker(Resources<S>& r, Rows<S> output, ConstRows<S> output_gradient)
      : problem_(r.problem),
        backward_(r.backward()),
        queries_(r, problem_.queries, problem_.scale),
        output_(r, {output_gradient, output}, 1),
        keys_(r, problem_.keys, PanelKind::keys, problem_.key_size()),
        values_(r, problem_.values, PanelKind::keys, problem_.head_size),
        weights_(r.lanes_per(r.most_keys)),
        kept_(problem_.dropout.row_keys ? r.lanes_per(r.most_keys) : weights_),
        gradient_(r.lanes_per(backward_ ? r.most_keys : 0)),
        sink_weights_(r.lanes_per(1)) {
    for (const auto& term : problem_.terms)
      std::visit([&](const auto& t) { terms_.push_back(make_term(r, t)); }, term);
  }

  void begin(const Strip<S>& strip) {
    keys_.begin(strip);
    values_.begin(strip);
    for (auto& term : terms_) term->begin(strip);
  }

  void run(const Strip<S>& strip) {
    queries_.load(strip);
    keys_.dot(strip, weights_, strip.keys, queries_);
    for (auto& term : terms_) term->read_content(strip, weights_);
    for (auto& term : terms_) term->add_scores(strip, weights_);
    for_each_query(strip, Softmax<S>{weights_, kept_, problem_.dropout, problem_.weights_seen,
                                     problem_.weights, problem_.sink.value, sink_weights_});
    output_.load(strip);
    backward_ ? backward(strip) : forward(strip);
  }

  void end(const Strip<S>& strip) {
    keys_.end(strip);
    values_.end(strip);
    for (auto& term : terms_) term->end(strip);
  }

 private:
  using Term = std::unique_ptr<StripTerm<S>>;

  static Term make_term(Resources<S>& r, const PairTerm<Cuda<S>>& t) {
    return std::make_unique<PairStrips<S>>(r, t);
  }
  static Term make_term(Resources<S>& r, const QueryTerm<Cuda<S>>& t) {
    return std::make_unique<QueryStrips<S>>(r, t);
  }
  static Term make_term(Resources<S>& r, const CountTerm<Cuda<S>>& t) {
    return std::make_unique<CountStrips<S>>(r, t);
  }
  static Term make_term(Resources<S>& r, const SpanTerm<Cuda<S>>& t) {
    return std::make_unique<SpanStrips<S>>(r, t);
  }

  static Term make_term(Resources<S>&, const KeyTerm<Cuda<S>>& t) {
    return std::make_unique<KeyStrips<S>>(t);
  }
  static Term make_term(Resources<S>&, const LeftoverTerm<Cuda<S>>& t) {
    return std::make_unique<LeftoverStrips<S>>(t);
  }
  static Term make_term(Resources<S>& r, const WalkTerm<Cuda<S>>& t) {
    return std::make_unique<WalkStrips<S>>(r, t);
  }
  static Term make_term(Resources<S>& r, const RuleTerm<Cuda<S>>& t) {
    return std::make_unique<RuleStrips<S>>(r, t);
  }

  void forward(const Strip<S>& strip) {
    values_.mix(strip, output_, strip.keys, kept_);
    for (auto& term : terms_) term->add_output(strip, kept_, output_);
    output_.store(strip);
  }

  void backward(const Strip<S>& strip) {
    values_.add_gradient(strip, strip.keys, kept_, output_);
    values_.dot(strip, gradient_, strip.keys, output_);
    for (auto& term : terms_) term->add_output_backward(strip, kept_, output_, gradient_);
    for_each_query(strip, SoftmaxBackward<S>{weights_, kept_, gradient_, problem_.weights,
                                             problem_.sink.gradient, sink_weights_});
    for (auto term = terms_.rbegin(); term != terms_.rend(); ++term)
      (*term)->add_scores_backward(strip, gradient_);
    for (auto& term : terms_) term->read_content_backward(strip, gradient_);
    keys_.dot_backward(strip, strip.keys, gradient_, queries_);
    queries_.store(strip);
  }

  const AttentionProblem<Cuda<S>>& problem_;
  bool backward_;
  Tile<S> queries_;
  Tile<S> output_;  // forward its sums are the output; backward its values are the output's gradient
  Panel<S> keys_, values_;
  Matrices<S> weights_, kept_, gradient_, sink_weights_;
  std::vector<Term> terms_;
};

}  // namespace attnpos::detail::gpu
