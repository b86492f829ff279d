#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "attnpos/backend/cpu/attention/strip_term.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// Multiplies the queries with the table's rows once, then looks the products up for each pair.
template <class S>
class QueryStrips final : public StripTerm<S> {
 public:
  QueryStrips(Resources<S>& resources, const QueryTerm<Cpu<S>>& term, const Tile<S>& content_queries)
      : term_(term),
        queries_(resources, term.queries, term.scale, &content_queries),
        key_table_(resources, term.key_table, PanelKind::table),
        by_row_(resources.lanes(term.key_table.value.rows)),
        run_ends_(static_cast<std::size_t>(term.rows.cols)) {
    if (term.value_table) value_table_.emplace(resources, term.value_table, PanelKind::table);
    for (Index code = term.rows.cols - 1; code >= 0; --code) {
      run_ends_[code] =
          code + 1 < term.rows.cols && term.rows[code + 1] == term.rows[code] ? run_ends_[code + 1] : code;
    }
  }

  void begin(const Head& head) override {
    key_table_.begin(head);
    if (value_table_) value_table_->begin(head);
  }

  void read_content(const Head& head, const Strip<S>& strip, Lanes<S>) override {
    queries_.load(head, strip);
    used_ = {};
    if (strip.keys.size() == 0) return;
    query_codes_ = extent(term_.codes.query, strip.query_rows);
    const Range key_codes = extent(term_.codes.key, strip.keys);
    used_ =
        extent(term_.rows, {query_codes_.begin - (key_codes.end - 1), query_codes_.end - key_codes.begin});
  }

  void add_scores(const Strip<S>& strip, Lanes<S> scores) override {
    key_table_.dot(by_row_, used_, queries_);
    look_up(strip, scores);
  }

  void add_output(const Strip<S>& strip, Lanes<S> weights, Rows<S> output) override {
    if (!value_table_) return;
    collect(strip, weights);
    value_table_->mix(output, used_, by_row_);
  }

  void add_output_backward(const Strip<S>& strip, Lanes<S> weights, const Tile<S>& output_gradient,
                           Lanes<S> weights_gradient) override {
    if (!value_table_) return;
    collect(strip, weights);
    value_table_->add_gradient(used_, by_row_, output_gradient);
    value_table_->dot(by_row_, used_, output_gradient);
    look_up(strip, weights_gradient);
  }

  void add_scores_backward(const Strip<S>& strip, Lanes<S> scores_gradient) override {
    collect(strip, scores_gradient);
    key_table_.dot_backward(used_, by_row_, queries_);
    queries_.store_gradient();
  }

  void end() override {
    key_table_.end();
    if (value_table_) value_table_->end();
  }

 private:
  /// The range of the values at `places`.
  static Range extent(IndexView<Cpu<S>> values, Range places) {
    Range found{values[places.begin], values[places.begin]};
    for (Index i = places.begin; i < places.end; ++i)
      found = {smaller(found.begin, values[i]), larger(found.end, values[i] + 1)};
    return found;
  }

  /// by_key[key][q] += by_row[row(q, key)][q]
  void look_up(const Strip<S>& strip, Lanes<S> by_key) const {
    for_each_pair(strip, by_key, []<class V>(V, S* pair, S* row) { V::load(row).add_to(pair); });
  }

  /// by_row[r][q] = the sum of by_key[key][q] over the keys with row(q, key) = r
  void collect(const Strip<S>& strip, Lanes<S> by_key) const {
    by_row_.zero(used_);
    for_each_pair(strip, by_key, []<class V>(V, S* pair, S* row) { V::load(pair).add_to(row); });
  }

  /// Where all queries share a key's row, as beyond a clipping distance, whole vectors move.
  template <class Body>
  void for_each_pair(const Strip<S>& strip, Lanes<S> by_key, const Body& body) const {
    const Index* query_codes = term_.codes.query.data + strip.query_rows.begin;
    const Index* rows = term_.rows.data;
    const Index queries = strip.query_rows.size();
    const Lanes<S> by_row = by_row_;
    for (Index key = strip.keys.begin; key < strip.keys.end; ++key) {
      const Index key_code = term_.codes.key[key];
      if (run_ends_[query_codes_.begin - key_code] >= query_codes_.end - 1 - key_code) {
        const Index row = rows[query_codes_.begin - key_code];
        for (Index lane = 0; lane < strip.width; lane += Vector<S>::size)
          body(Vector<S>(0), by_key.at(key, lane), by_row.at(row, lane));
      } else {
        for (Index lane = 0; lane < queries; ++lane)
          body(Vector<S, false>(0), by_key.at(key, lane),
               by_row.at(rows[query_codes[lane] - key_code], lane));
      }
    }
  }

  const QueryTerm<Cpu<S>>& term_;
  Tile<S> queries_;
  Panel<S> key_table_;
  std::optional<Panel<S>> value_table_;
  Lanes<S> by_row_;
  Indices run_ends_;  // the last code from here on with the same row
  Range query_codes_;
  Range used_;  // the table rows that this strip can reach
};

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
