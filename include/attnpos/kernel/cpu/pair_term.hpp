#pragma once

#include <algorithm>

#include "attnpos/kernel/cpu/strip_term.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

template <class S>
class PairStrips final : public StripTerm<S> {
  using V = Vector<S>;

 public:
  explicit PairStrips(const TermStart<S>& from)
      : gradients_(from.resources.gradients),
        source_(from.term.inputs[0].first),
        reader_(from.resources, source_, Per::table, Access::at_once),
        codes_(from.term.codes),
        count_(codes_.rows ? codes_.rows.size : source_.shape.size),
        by_code_(from.resources.call.arena.template take<S>(2 * codes_.rows.size)) {}

  /// With `rows`, it works on copies that have an entry for each code.
  void begin(const Head& head) override {
    end();
    reader_.begin(head);
    table_ = reader_.get({0, 1}).data;
    gradient_ = rows_gradient_ = gradients_.of(source_, head, Per::table).in_place().data;
    if (!codes_.rows) return;
    for (Index code = 0; code < count_; ++code) by_code_[code] = table_[codes_.rows[code]];
    table_ = by_code_;
    if (gradient_ != nullptr) std::fill_n(gradient_ = by_code_ + count_, count_, S{0});
  }

  void end() override {
    for (Index code = 0; gradient_ != nullptr && code < codes_.rows.size; ++code)
      rows_gradient_[codes_.rows[code]] += gradient_[code];
    gradient_ = nullptr;
  }

  void add_scores(const Strip<S>& strip, Lanes<S> scores) override {
    for_each_pair<1>(strip, [=, table = table_]<class W>(W, Index key, Index lane, Index code) {
      W::load(table + code).add_to(scores.at(key, lane));
    });
  }

  void add_scores_backward(const Strip<S>& strip, Lanes<S> scores_gradient) override {
    if (gradient_ == nullptr) return;
    // Keys a vector apart: a load that overlaps the store before it would stall.
    for_each_pair<V::size>(strip, [=, gradient = gradient_]<class W>(W, Index key, Index lane, Index code) {
      W::load(scores_gradient.at(key, lane)).add_to(gradient + code);
    });
  }

 private:
  /// Neighbouring queries of a sequence have consecutive codes, and so are served a vector at a time.
  template <Index KeyStep, class Body>
  void for_each_pair(const Strip<S>& strip, const Body& given) const {
    // A masked pair may have any code, and is left out where that lies outside the table.
    const auto body = [&, count = count_]<class W>(W lanes, Index key, Index lane, Index code) {
      if (code >= 0 && code + W::size <= count) [[likely]]
        return given(lanes, key, lane, code);
      for (Index n = larger<Index>(-code, 0); n < smaller(Index{W::size}, count - code); ++n)
        given(OneLane<S>(0), key, lane + n, code + n);
    };
    const Index* query_codes = strip.query_codes(codes_);
    const Index* key_codes = strip.key_codes(codes_);
    const Range keys = strip.keys;
    for (Index lane = 0; lane < strip.query_rows.size();) {
      const Index code = query_codes[lane];
      Index run = 1;
      while (run < V::size && lane + run < strip.query_rows.size() && query_codes[lane + run] == code + run)
        ++run;
      if (run < V::size) {
        for (Index key = keys.begin; key < keys.end; ++key)
          body(OneLane<S>(0), key, lane, code - key_codes[key]);
        ++lane;
        continue;
      }
      for (Index first = keys.begin; first < keys.begin + KeyStep; ++first) {
        for (Index key = first; key < keys.end; key += KeyStep) body(V(0), key, lane, code - key_codes[key]);
      }
      lane += V::size;
    }
  }

  const GradientSlots<S>& gradients_;
  const Operand& source_;
  RowReader<S> reader_;
  const kernel::PairCodes& codes_;
  Index count_;  // of codes
  S* by_code_;
  const S* table_ = nullptr;
  S *gradient_ = nullptr, *rows_gradient_ = nullptr;
};

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
