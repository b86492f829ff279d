#pragma once

#include "attnpos/kernel/cpu/strip_term.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// Looks each pair up in its key's own row of products with a table.
template <class S>
class KeyStrips final : public StripTerm<S> {
 public:
  explicit KeyStrips(const TermStart<S>& from)
      : table_(from.resources, from.term.inputs[0].first, Per::key, Access::at_once),
        gradient_(from.resources, from.term.inputs[0].first, Per::key, from.term.inputs[0].first.shape.size),
        codes_(from.term.codes) {}

  void begin(const Head& head) override {
    table_.begin(head);
    gradient_.begin(head);
  }

  void add_scores(const Strip<S>& strip, Lanes<S> scores) override {
    for_each_pair(strip, [=, table = table_.get(strip.key_places())](Index key, Index lane, Index row) {
      *scores.at(key, lane) += table(key, row);
    });
  }

  void add_scores_backward(const Strip<S>& strip, Lanes<S> gradient) override {
    if (!gradient_) return;
    for_each_pair(strip, [=, sums = gradient_.get(strip.key_places())](Index key, Index lane, Index row) {
      sums(key, row) += *gradient.at(key, lane);
    });
  }

  void end() override { gradient_.end(); }

 private:
  /// A few keys at a time: neighbouring queries often share a row, and with one key each sum would wait for
  /// the last. A masked pair may have any code.
  template <class Body>
  [[gnu::flatten]] void for_each_pair(const Strip<S>& strip, const Body& body) const {
    const Index* const query_codes = strip.query_codes(codes_);
    const Index* const key_codes = strip.key_codes(codes_);
    const Index queries = strip.query_rows.size();
    const auto some_keys = [&, rows = codes_.rows.data,
                            last = codes_.rows.size - 1]<Index Count>(Index first) {
      Index codes[Count];
      unrolled<Count>([&](Index n) { codes[n] = key_codes[first + n]; });
      for (Index lane = 0; lane < queries; ++lane)
        unrolled<Count>([&, code = query_codes[lane]](Index n) {
          body(first + n, lane, rows[clamped<Index>(code - codes[n], 0, last)]);
        });
    };
    Index key = strip.keys.begin;
    for (; key + 4 <= strip.keys.end; key += 4) some_keys.template operator()<4>(key);
    for (; key < strip.keys.end; ++key) some_keys.template operator()<1>(key);
  }

  RowReader<S> table_;
  RowGradient<S> gradient_;
  const kernel::PairCodes& codes_;
};

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
