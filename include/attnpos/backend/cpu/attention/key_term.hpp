#pragma once

#include "attnpos/backend/cpu/attention/strip_term.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// Looks each pair up in its key's own row of products with a table.
template <class S>
class KeyStrips final : public StripTerm<S> {
 public:
  KeyStrips(Resources<S>& r, const KeyTerm<Cpu<S>>& term)
      : term_(term), size_(term.table.value.cols / r.problem.heads), sums_(r.key_sums(term.table)) {}

  void begin(const Head& head) override {
    const Range columns{head.number * size_, (head.number + 1) * size_};
    table_ = term_.table.value.block(head.key_rows, columns);
    gradient_ = sums_.slot(head.part).block(head.key_rows, columns);
    key_codes_ = term_.codes.keys_from(head.key_rows.begin);
  }

  void add_scores(const Strip<S>& strip, Lanes<S> scores) override {
    for_each_pair(strip, [=, table = table_](Index key, Index lane, Index row) {
      *scores.at(key, lane) += table(key, row);
    });
  }

  void add_scores_backward(const Strip<S>& strip, Lanes<S> gradient) override {
    for_each_pair(strip, [=, sums = gradient_](Index key, Index lane, Index row) {
      sums(key, row) += *gradient.at(key, lane);
    });
  }

 private:
  /// Along the keys, since neighbouring queries often share a row, and a sum would wait for the one before.
  template <class Body>
  void for_each_pair(const Strip<S>& strip, const Body& body) const {
    constexpr Index keys_at_once = 16;  // their rows stay in L1
    const Index* const key_codes = key_codes_;
    for (Index first = strip.keys.begin; first < strip.keys.end; first += keys_at_once) {
      const Index last = smaller(first + keys_at_once, strip.keys.end);
      for (Index lane = 0; lane < strip.query_rows.size(); ++lane) {
        const Index code = term_.codes.query[strip.query_rows.begin + lane];
        const Index* const rows = term_.rows.data;
        for (Index key = first; key < last; ++key) body(key, lane, rows[code - key_codes[key]]);
      }
    }
  }

  const KeyTerm<Cpu<S>>& term_;
  Index size_;
  const PartialSums<S>& sums_;
  ConstRows<S> table_;
  Rows<S> gradient_;
  const Index* key_codes_ = nullptr;
};

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
