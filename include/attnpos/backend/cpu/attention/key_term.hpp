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
  /// A few keys at a time: neighbouring queries often share a row, and with one key each sum would wait for
  /// the last.
  template <class Body>
  [[gnu::flatten]] void for_each_pair(const Strip<S>& strip, const Body& body) const {
    const Index* const query_codes = term_.codes.query.data + strip.query_rows.begin;
    const Index queries = strip.query_rows.size();
    const auto some_keys = [&, rows = term_.rows.data]<Index Count>(Index first) {
      Index codes[Count];
      unrolled<Count>([&](Index n) { codes[n] = key_codes_[first + n]; });
      for (Index lane = 0; lane < queries; ++lane)
        unrolled<Count>(
            [&, code = query_codes[lane]](Index n) { body(first + n, lane, rows[code - codes[n]]); });
    };
    Index key = strip.keys.begin;
    for (; key + 4 <= strip.keys.end; key += 4) some_keys.template operator()<4>(key);
    for (; key < strip.keys.end; ++key) some_keys.template operator()<1>(key);
  }

  const KeyTerm<Cpu<S>>& term_;
  Index size_;
  const PartialSums<S>& sums_;
  ConstRows<S> table_;
  Rows<S> gradient_;
  const Index* key_codes_ = nullptr;
};

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
