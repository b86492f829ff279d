#pragma once

#include <memory>
#include <vector>

#include "attnpos/kernel/cuda/thrust/leftover_term.hpp"
#include "attnpos/kernel/cuda/thrust/lookup_terms.hpp"
#include "attnpos/kernel/cuda/thrust/rule_term.hpp"
#include "attnpos/kernel/cuda/thrust/softmax.hpp"
#include "attnpos/kernel/cuda/thrust/walk_term.hpp"

namespace attnpos::detail::gpu {

/// Queues the kernels of each strip. As on the CPU, the backward pass computes the weights again.
template <class S>
class StripWorker {
 public:
  explicit StripWorker(Resources<S>& r)
      : call_(r.call),
        queries_(r, call_.problem.queries, call_.scale),
        output_(r, call_.backward() ? call_.output_gradient : Operand(call_.output), 1),
        keys_(r, call_.problem.keys, Per::key),
        values_(r, call_.problem.values, Per::key),
        weights_(r.lanes_per(r.most_keys)),
        kept_(call_.dropout ? r.lanes_per(r.most_keys) : weights_),
        gradient_(r.lanes_per(r.if_backward(r.most_keys))),
        sink_weights_(r.lanes_per(1)) {
    call_.for_each_term([&](const kernel::Term<Cuda<S>>& term) { terms_.push_back(start(r, term)); });
    if (call_.problem.leftover) terms_.push_back(std::make_unique<LeftoverStrips<S>>(call_.problem.leftover));
  }

  void begin(const Strip& strip) {
    keys_.begin(strip);
    values_.begin(strip);
    for (auto& term : terms_) term->begin(strip);
  }

  void run(const Strip& strip) {
    queries_.load(strip);
    keys_.dot(strip, weights_, queries_);
    for (auto& term : terms_) term->read_content(strip, weights_);
    for (auto& term : terms_) term->add_scores(strip, weights_);
    for_each_query(strip, Softmax<S>{weights_, kept_, call_.dropout, call_.problem.weights, call_.weights,
                                     call_.problem.sink, sink_weights_, call_.problem.lse});
    call_.backward() ? backward(strip) : forward(strip);
  }

  void end(const Strip& strip) {
    keys_.end(strip);
    values_.end(strip);
    for (auto& term : terms_) term->end(strip);
  }

 private:
  static std::unique_ptr<StripTerm<S>> start(Resources<S>& r, const kernel::Term<Cuda<S>>& term) {
    if (term.kind == TermKind::rule) return std::make_unique<RuleStrips<S>>(r, term);
    if (term.kind == TermKind::walk) return std::make_unique<WalkStrips<S>>(r, term.inputs[0]);
    if (term.kind == TermKind::query_table) return std::make_unique<QueryStrips<S>>(r, term);
    return std::make_unique<TableStrips<S>>(term);
  }

  void forward(const Strip& strip) {
    zero(strip, output_.sums);
    values_.mix(strip, output_, kept_);
    for (auto& term : terms_) term->add_output(strip, kept_, output_);
    output_.store(strip);
  }

  void backward(const Strip& strip) {
    output_.load(strip);
    values_.add_gradient(strip, kept_, output_);
    values_.dot(strip, gradient_, output_);
    for (auto& term : terms_) term->add_output_backward(strip, kept_, output_, gradient_);
    for_each_query(strip, SoftmaxBackward<S>{weights_, kept_, gradient_, call_.weights,
                                             call_.problem.sink.gradient, sink_weights_, call_.lse_gradient});
    for (auto term = terms_.rbegin(); term != terms_.rend(); ++term)
      (*term)->add_scores_backward(strip, gradient_);
    for (auto& term : terms_) term->read_content_backward(strip, gradient_);
    keys_.dot_backward(strip, gradient_, queries_);
  }

  const Call<Cuda<S>>& call_;
  Tile<S> queries_;
  Tile<S> output_;  // forward its sums are the output; backward its values are the output's gradient
  Panel<S> keys_, values_;
  Matrices<S> weights_, kept_, gradient_, sink_weights_;
  std::vector<std::unique_ptr<StripTerm<S>>> terms_;
};

}  // namespace attnpos::detail::gpu
