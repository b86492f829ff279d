#pragma once

#include <array>
#include <vector>

#include "attnpos/kernel/cpu/row_products.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// The queries of some heads of one sequence. Each is a row, head by head.
struct RowGroup {
  static constexpr Index most_rows = 32;
  static constexpr Index block_keys = 256;

  const Head& first;
  Range heads;

  Index queries() const { return first.queries.count; }
  Index rows() const { return heads.size() * queries(); }

  /// Calls `body(head's rows of the view, its rows in the group)`.
  template <class S, class Body>
  void for_each_head(const kernel::View& view, Per per, const Body& body) const {
    for (Index n = 0; n < heads.size(); ++n)
      body(first.rows<S>(view, per, heads.begin + n), Range{n * queries(), (n + 1) * queries()});
  }

  /// The view's rows for each run of heads that share them.
  template <class S>
  void find_shared(std::vector<SharedRows<S>>& found, const kernel::View& view, Per per) const {
    const Index sharers = first.of / view.shape.heads;
    found.clear();
    for (Index head = heads.begin, end = 0; head < heads.end; head = end) {
      end = smaller(round_up(head + 1, sharers), heads.end);
      found.push_back({first.rows<S>(view, per, head),
                       {(head - heads.begin) * queries(), (end - heads.begin) * queries()}});
    }
  }

  template <class S>
  void read(Rows<S> to, const kernel::View& view, double scale) const {
    for_each_head<S>(view, Per::query, [&](const HostRows<S>& host, Range rows) {
      host.read(to.row_range(rows), {0, queries()}, static_cast<S>(scale));
    });
  }
};

/// Lays out a rule's inputs as RowCall describes, and hands it one block of keys after another.
template <class S>
class RowRule {
  using enum kernel::InputKind;

 public:
  /// `most_rows` and `stride` are those of the scores.
  RowRule(Resources<S>& r, const kernel::Term<Cpu<S>>& term, Index most_rows, Index stride)
      : term_(term), strays_(r.strays(term)) {
    for (std::size_t n = 0; n < term.inputs.size(); ++n) {
      const kernel::Input& input = term.inputs[n];
      const Index rows = rows_of_curve(input);
      const bool by_key = input.kind == per_key || input.kind == pair_product;
      values_[n] = r.scratch(most_rows, rows > 0 ? round_up(rows, curve_margin) + curve_margin
                                        : by_key ? stride
                                                 : 1);
      if (input.second) factors_[n].reserve(static_cast<std::size_t>(most_rows));  // threads must not throw
      if (input.second) queries_[n] = r.scratch(most_rows, round_up(input.first.shape.size, Vector<S>::size));
      call_.inputs[n] = {values_[n].data, values_[n].stride, 1, rows};
    }
  }

  void begin(const RowGroup& group, const RowProducts<S>& products) {
    sums_.fill(0);
    for (std::size_t n = 0; n < term_.inputs.size(); ++n) {
      const kernel::Input& input = term_.inputs[n];
      const Index rows = call_.inputs[n].rows;
      const bool by_head = input.kind == per_head || input.kind == head_curve;
      call_.inputs[n].sharers = by_head || input.kind == per_key ? group.queries() : 1;
      if (input.second) group.read(queries_[n], input.first, input.scale);
      if (input.kind == per_query) group.read(values_[n], input.first, 1);
      for (Index head = 0; by_head && head < group.heads.size(); ++head)
        group.first.rows<S>(input.first, Per::table, group.heads.begin + head)
            .read(values_[n].row_range({head, head + 1}), {0, 1});
      if (input.second)
        group.find_shared(factors_[n], input.second, input.kind == query_curve ? Per::table : Per::key);
      if (input.kind == query_curve) products.dot(values_[n], queries_[n], factors_[n], {0, rows});
      for (Index row = 0; rows > 0 && row < group.rows() / call_.inputs[n].sharers; ++row)
        std::fill_n(&values_[n](row, rows), curve_margin, values_[n](row, rows - 1));
    }
  }

  /// `block` has all but the sums and the inputs.
  void add_scores(const RowGroup& group, const RowProducts<S>& products, Range keys,
                  const RowCall<S>& block) {
    RowCall<S> call = block;
    call.sums = sums_.data();
    call.strays = strays_;
    call.saturation = term_.rule.saturation;
    for (std::size_t n = 0; n < term_.inputs.size(); ++n) {
      const kernel::Input& input = term_.inputs[n];
      call.inputs[n] = call_.inputs[n];
      if (is_table(input.kind))
        call.inputs[n].table = &(tables_[n] = table_of(input.first, nullptr, nullptr));
      if (input.kind == pair_product) products.dot(values_[n], queries_[n], factors_[n], keys);
      for (Index head = 0; input.kind == per_key && head < group.heads.size(); ++head)
        group.first.rows<S>(input.first, Per::key, group.heads.begin + head)
            .read({values_[n].row(head), keys.size(), 1, 1}, keys);
    }
    term_.rule.sweep(term_.rule.rule.get(), {Sweep::rows, nullptr, 0, 0, nullptr, &call});
  }

  S sum(Index row) const { return sums_[row]; }

 private:
  const kernel::Term<Cpu<S>>& term_;
  StrayPolicy strays_;
  std::array<IndexedTable, most_rule_inputs> tables_;
  std::array<Rows<S>, most_rule_inputs> values_, queries_;
  std::array<std::vector<SharedRows<S>>, most_rule_inputs> factors_;  // the second of each product
  std::array<S, RowGroup::most_rows> sums_;
  RowCall<S> call_;
};

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
