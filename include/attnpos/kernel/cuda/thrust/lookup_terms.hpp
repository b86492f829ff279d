#pragma once

#include "attnpos/kernel/cuda/thrust/strip_term.hpp"

namespace attnpos::detail::gpu {

/// A pair_table is a key_table that all keys share. Many queries share an entry, so its gradient is a sum of
/// no fixed order.
template <class S>
struct TablePass {
  Operand table;
  kernel::PairCodes codes;
  Matrices<S> by_key;
  bool backward;

  ATTNPOS_HOST_DEVICE void operator()(const Strip&, const Query& q) const {
    for (Index key = q.keys.begin; key < q.keys.end; ++key) {
      if (!backward) q.at(by_key, key) += q.row<const S>(table, key)[q.table_row(codes, key)];
      if (backward && table.gradient)
        atomic_add(q.row<S>(table.gradient, key) + q.table_row(codes, key), q.at(by_key, key));
    }
  }
};

template <class S>
class TableStrips final : public StripTerm<S> {
 public:
  explicit TableStrips(const kernel::Term<Cuda<S>>& term) : term_(term) {}

  void add_scores(const Strip& strip, Matrices<S> scores) override {
    for_each_query(strip, TablePass<S>{term_.inputs[0].first, term_.codes, scores, false});
  }
  void add_scores_backward(const Strip& strip, Matrices<S> gradient) override {
    for_each_query(strip, TablePass<S>{term_.inputs[0].first, term_.codes, gradient, true});
  }

 private:
  const kernel::Term<Cuda<S>>& term_;
};

/// Looks by_row up for each key; or collects by_key into the rows.
template <class S>
struct RowPass {
  kernel::PairCodes codes;
  Matrices<S> by_row, by_key;
  bool collect;

  ATTNPOS_HOST_DEVICE void operator()(const Strip&, const Query& q) const {
    for (Index r = 0; collect && r < by_row.rows; ++r) q.at(by_row, r) = 0;
    for (Index key = q.keys.begin; key < q.keys.end; ++key) {
      S& row = q.at(by_row, q.table_row(codes, key));
      S& pair = q.at(by_key, key);
      (collect ? row : pair) = row + pair;
    }
  }
};

template <class S>
class QueryStrips final : public StripTerm<S> {
 public:
  QueryStrips(Resources<S>& r, const kernel::Term<Cuda<S>>& term)
      : codes_(term.codes),
        queries_(r, term.inputs[0].first, term.inputs[0].scale),
        key_table_(r, term.inputs[0].second, Per::table),
        value_table_(r, term.inputs.size() > 1 ? term.inputs[1].first : Operand{}, Per::table),
        by_row_(r.lanes_per(key_table_.values.rows)) {}

  void begin(const Strip& strip) override {
    key_table_.begin(strip);
    value_table_.begin(strip);
  }

  void add_scores(const Strip& strip, Matrices<S> scores) override {
    queries_.load(strip);
    key_table_.dot(strip, by_row_, queries_);
    pass(strip, scores, false);
  }

  void add_output(const Strip& strip, Matrices<S> weights, const Tile<S>& output) override {
    if (!value_table_) return;
    pass(strip, weights, true);
    value_table_.mix(strip, output, by_row_);
  }

  void add_output_backward(const Strip& strip, Matrices<S> weights, const Tile<S>& output_gradient,
                           Matrices<S> weights_gradient) override {
    if (!value_table_) return;
    pass(strip, weights, true);
    value_table_.add_gradient(strip, by_row_, output_gradient);
    value_table_.dot(strip, by_row_, output_gradient);
    pass(strip, weights_gradient, false);
  }

  void add_scores_backward(const Strip& strip, Matrices<S> gradient) override {
    pass(strip, gradient, true);
    key_table_.dot_backward(strip, by_row_, queries_);
  }

  void end(const Strip& strip) override {
    key_table_.end(strip);
    value_table_.end(strip);
  }

 private:
  void pass(const Strip& strip, Matrices<S> by_key, bool collect) const {
    for_each_query(strip, RowPass<S>{codes_, by_row_, by_key, collect});
  }

  kernel::PairCodes codes_;
  Tile<S> queries_;
  Panel<S> key_table_, value_table_;
  Matrices<S> by_row_;
};

}  // namespace attnpos::detail::gpu
