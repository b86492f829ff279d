#pragma once

#include <memory>
#include <variant>
#include <vector>

#include "attnpos/backend/cuda/attention/softmax.hpp"
#include "attnpos/backend/cuda/attention/terms.hpp"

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
        keys_(r, problem_.keys, PanelKind::key_vectors, problem_.key_size()),
        values_(r, problem_.values, PanelKind::key_vectors, problem_.head_size),
        weights_(r.lanes_per(r.most_keys)),
        kept_(problem_.dropout.row_keys ? r.lanes_per(r.most_keys) : weights_),
        gradient_(r.lanes_per(backward_ ? r.most_keys : 0)),
        sink_weights_(r.lanes_per(1)) {
    for (std::size_t n = 0; n < problem_.terms.size(); ++n)
      terms_.push_back(kernels_of<S>(problem_.term_kernels[n]).start_strips(r, problem_.terms[n]));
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
  std::vector<std::unique_ptr<StripTerm<S>>> terms_;
};

}  // namespace attnpos::detail::gpu
