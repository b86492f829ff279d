#pragma once

#include "attnpos/backend/cuda/attention/strip_term.hpp"

namespace attnpos::detail::gpu {

/// Looks by_row up for each key; or collects by_key into the rows.
template <class S>
struct RowPass {
  PairCodes<Cuda<S>> codes;
  DeviceIndices<S> rows;
  Matrices<S> by_row, by_key;
  bool collect;

  ATTNPOS_HOST_DEVICE void operator()(const Strip<S>& strip, const Query& q) const {
    for (Index r = 0; collect && r < by_row.rows; ++r) q.at(by_row, r) = 0;
    for (Index key = q.keys.begin; key < q.keys.end; ++key) {
      S& row = q.at(by_row, rows[codes.query[q.row] - codes.keys_from(strip.first_key_row(q))[key]]);
      S& pair = q.at(by_key, key);
      (collect ? row : pair) = row + pair;
    }
  }
};

template <class S>
class QueryStrips final : public StripTerm<S> {
 public:
  QueryStrips(Resources<S>& r, const QueryTerm<Cuda<S>>& term)
      : term_(term),
        all_{0, term.key_table.value.rows},
        queries_(r, term.queries, term.scale),
        key_table_(r, term.key_table, PanelKind::table, r.problem.head_size),
        value_table_(r, term.value_table, PanelKind::table, r.problem.head_size),
        by_row_(r.lanes_per(all_.end)) {}

  void begin(const Strip<S>& strip) override {
    key_table_.begin(strip);
    value_table_.begin(strip);
  }

  void add_scores(const Strip<S>& strip, Matrices<S> scores) override {
    queries_.load(strip);
    key_table_.dot(strip, by_row_, all_, queries_);
    pass(strip, scores, false);
  }

  void add_output(const Strip<S>& strip, Matrices<S> weights, const Tile<S>& output) override {
    if (!value_table_) return;
    pass(strip, weights, true);
    value_table_.mix(strip, output, all_, by_row_);
  }

  void add_output_backward(const Strip<S>& strip, Matrices<S> weights, const Tile<S>& output_gradient,
                           Matrices<S> weights_gradient) override {
    if (!value_table_) return;
    pass(strip, weights, true);
    value_table_.add_gradient(strip, all_, by_row_, output_gradient);
    value_table_.dot(strip, by_row_, all_, output_gradient);
    pass(strip, weights_gradient, false);
  }

  void add_scores_backward(const Strip<S>& strip, Matrices<S> gradient) override {
    pass(strip, gradient, true);
    key_table_.dot_backward(strip, all_, by_row_, queries_);
    queries_.store(strip);
  }

  void end(const Strip<S>& strip) override {
    key_table_.end(strip);
    value_table_.end(strip);
  }

 private:
  void pass(const Strip<S>& strip, Matrices<S> by_key, bool collect) const {
    for_each_query(strip, RowPass<S>{term_.codes, term_.rows, by_row_, by_key, collect});
  }

  QueryTerm<Cuda<S>> term_;
  Range all_;
  Tile<S> queries_;
  Panel<S> key_table_, value_table_;
  Matrices<S> by_row_;
};

}  // namespace attnpos::detail::gpu
