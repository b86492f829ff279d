#pragma once

#include <algorithm>
#include <memory>
#include <variant>
#include <vector>

#include "attnpos/backend/cpu/attention/count_term.hpp"
#include "attnpos/backend/cpu/attention/pair_term.hpp"
#include "attnpos/backend/cpu/attention/query_term.hpp"
#include "attnpos/backend/cpu/attention/softmax.hpp"
#include "attnpos/backend/cpu/attention/span_term.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// Of short sequences the weights are kept for the backward pass, in [strip][head][key][query]. Of long ones
/// they are computed again, which keeps memory linear. So are CoPE's: its gates would have to be kept too.
template <class S>
Index weights_worth_remembering(const AttentionProblem<Cpu<S>>& problem) {
  constexpr Index most_keys = 128;
  const Layout& layout = *problem.layout;
  const auto counts = [](const auto& term) { return std::holds_alternative<CountTerm<Cpu<S>>>(term); };
  if (layout.most_keys() > most_keys || std::any_of(problem.terms.begin(), problem.terms.end(), counts))
    return 0;
  const Index most_strips = layout.query_rows() / strip_lanes + layout.sequences();
  return most_strips * problem.heads * layout.most_keys() * strip_lanes;
}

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
        keys_(resources, problem_.keys, PanelKind::keys),
        values_(resources, problem_.values, PanelKind::keys),
        weights_(resources.lanes_per_key()),
        kept_(problem_.dropout.row_keys ? resources.lanes_per_key() : weights_),
        sums_(resources.lanes(problem_.head_size)),
        gradient_(resources.backward() ? resources.lanes_per_key() : Lanes<S>{}) {
    for (const auto& term : problem_.terms)
      std::visit([&](const auto& t) { terms_.push_back(this->make_term(resources, t)); }, term);
  }

  void begin(const Head& head) {
    keys_.begin(head);
    values_.begin(head);
    for (auto& term : terms_) term->begin(head);
  }

  /// `next` is the head that this worker will most likely meet after this one.
  void run(const Head& head, const Strip<S>& strip, const Head& next) {
    if (problem_.remembered) {
      weights_ = {remembered(head, strip.query_rows.begin).data};
      if (!problem_.dropout.row_keys) kept_ = weights_;
    }
    look_ahead(head, strip, next);
    weigh(head, strip);
    output_ ? forward(head, strip) : backward(head, strip);
  }

  void end() {
    keys_.end();
    values_.end();
    for (auto& term : terms_) term->end();
  }

 private:
  using Term = std::unique_ptr<StripTerm<S>>;

  static Term make_term(Resources<S>& r, const PairTerm<Cpu<S>>& t) {
    return std::make_unique<PairStrips<S>>(r, t);
  }
  Term make_term(Resources<S>& r, const QueryTerm<Cpu<S>>& t) const {
    return std::make_unique<QueryStrips<S>>(r, t, queries_);
  }
  static Term make_term(Resources<S>& r, const SpanTerm<Cpu<S>>& t) {
    return std::make_unique<SpanStrips<S>>(r, t);
  }
  Term make_term(Resources<S>& r, const CountTerm<Cpu<S>>& t) const {
    if (t.table) return std::make_unique<CountedTableStrips<S>>(r, t, queries_);
    return std::make_unique<CountedSlopeStrips<S>>(r, t);
  }

  Rows<S> remembered(const Head& head, Index first_row) const {
    const Index strip = first_row / strip_lanes + head.sequence;  // each sequence may begin one more
    const Index size = resources_.most_keys * strip_lanes;
    return {problem_.remembered.data + (strip * problem_.heads + head.number) * size, 1, size, size};
  }

  /// A head's slice of a row is too short for the processor to foresee the next. So a strip fetches, during
  /// its first two products, what the next strip reads first, and a share of where the head's gradients go.
  void look_ahead(const Head& head, const Strip<S>& strip, const Head& next_head) {
    ahead_ = {};
    const auto fetch = [&](ConstRows<S> m, const Head& of, Range rows) {
      if (m) ahead_.add(m.block(rows, resources_.columns(of.number, m.cols, problem_.head_size)));
    };
    const auto after = [](Range all, Index skipped, Index count) {
      return Range{smaller(all.begin + skipped, all.end), smaller(all.begin + skipped + count, all.end)};
    };
    const Index done = strip.query_rows.end - head.query_rows.begin;
    const bool last = done == head.query_rows.size();
    const Head& next = last ? next_head : head;
    const Range queries = after(next.query_rows, last ? 0 : done, strip_lanes);
    const Range keys = after(next.key_rows, last ? 0 : strip.keys.end, (last ? 2 : 1) * strip_lanes);
    const Range part = share(head.key_rows.size(), head.strips, (done - 1) / strip_lanes);
    if (problem_.remembered && queries.size() > 0) ahead_.add<S>(remembered(next, queries.begin));
    fetch(problem_.queries.value, next, queries);
    fetch(output_gradient_, next, queries);
    fetch(output_ ? output_ : problem_.queries.gradient, head, strip.query_rows);
    for (const auto* source : {&problem_.keys, &problem_.values}) {
      fetch(source->value, next, keys);
      fetch(source->gradient, head, after(head.key_rows, part.begin, part.size()));
    }
    ahead_.spread_over(2 * divide_up(strip.keys.size(), tile_rows) * divide_up(strip.width, tile_cols<S>));
  }

  void weigh(const Head& head, const Strip<S>& strip) {
    queries_.load(head, strip);
    keys_.reach(strip.keys);
    values_.reach(strip.keys);
    const bool known = problem_.remembered && !output_;
    if (!known) keys_.dot(weights_, strip.keys, queries_, &ahead_);
    for (auto& term : terms_) term->read_content(head, strip, weights_);
    if (!known) {
      for (auto& term : terms_) term->add_scores(strip, weights_);
      softmax(strip, weights_);
    }
    if (problem_.weights_seen)
      strip.reveal(problem_.weights_seen, head.number * problem_.layout->query_rows(), weights_.data);
    if (problem_.dropout.row_keys) drop(problem_.dropout, head.number, strip, kept_, weights_);
  }

  void forward(const Head& head, const Strip<S>& strip) {
    const Index size = problem_.head_size;
    sums_.zero({0, size});
    const Rows<S> sums = sums_.view({0, size}, strip.width);
    values_.mix(sums, strip.keys, kept_, &ahead_);
    for (auto& term : terms_) term->add_output(strip, kept_, sums);
    copy_transposed<S>(output_.block(strip.query_rows, {head.number * size, (head.number + 1) * size}),
                       sums.col_range({0, strip.query_rows.size()}));
  }

  void backward(const Head& head, const Strip<S>& strip) {
    incoming_.load(head, strip);
    values_.add_gradient(strip.keys, kept_, incoming_, &ahead_);
    values_.dot(gradient_, strip.keys, incoming_, &ahead_);
    for (auto& term : terms_) term->add_output_backward(strip, kept_, incoming_, gradient_);
    if (problem_.dropout.row_keys) drop(problem_.dropout, head.number, strip, gradient_, gradient_);
    softmax_backward(strip, weights_, gradient_);
    for (auto& term : terms_) term->add_scores_backward(strip, gradient_);
    for (auto& term : terms_) term->read_content_backward(strip, gradient_);
    keys_.dot_backward(strip.keys, gradient_, queries_);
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
  std::vector<Term> terms_;
};

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
