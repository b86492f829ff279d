#pragma once

#include "attnpos/kernel/cpu/resources.hpp"
#include "attnpos/kernel/rules/outcome.hpp"
#include "attnpos/kernel/rules/range_tree.hpp"

// The bounds of an input over some of its rows.
namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// From the least to the greatest number of rows that have one each.
template <class S>
[[gnu::flatten]] Interval<S> range_of_numbers(const HostRows<S>& host, Range rows) {
  using V = Vector<S>;
  V least(host.number(rows.begin)), greatest = least, nan(0);
  for_each_run(rows, keys_per_sum, [&](Range some) {
    S copy[keys_per_sum];
    const Rows<S> in_place = host.in_place();
    const bool whole = in_place.stride == 1 && some.size() == keys_per_sum;
    if (!whole) host.read({copy, some.size(), 1, 1}, some);
    if (!whole) std::fill(copy + some.size(), copy + keys_per_sum, copy[0]);
    for (Index n = 0; n < some.size(); n += V::size) {
      const V x = V::load((whole ? in_place.row(some.begin) : copy) + n);
      least = minimum(least, x);
      greatest = maximum(greatest, x);
      nan = if_at_most(x, x, nan, V(1));
    }
  });
  return {least.least(), greatest.greatest(), any_nonzero(nan)};
}

/// Plus or minus the greatest norm of the rows.
template <class S>
[[gnu::flatten]] Interval<S> range_of_norms(const HostRows<S>& host, Range rows) {
  S greatest = 0, all = 0;
  with_element(host.type(), [&]<class T>(T) {
    for (Index n = rows.begin; n < rows.end; ++n) {
      S square = 0;
      host.fetch_row(n + 32);
      for (Index c = 0; !host.contiguous() && c < host.size(); ++c)
        square += host.number(n, c) * host.number(n, c);
      square += sweep_sum<S>(host.contiguous() ? host.size() : 0,
                             [row = host.template row<T>(n)]<class V>(V, Index c) {
                               const V x = load_as<V>(row + c);
                               return x * x;
                             });
      greatest = larger(greatest, square);
      all += square;
    }
  });
  return within_norm(greatest, !is_finite(all));
}

/// Over some heads of a view: its numbers if it is no factor, and otherwise its norms.
template <class S>
Interval<S> range_of(const kernel::View& view, Per per, bool factor, const Head& head, Range heads,
                     Range rows) {
  const Index sharers = head.of / view.shape.heads;
  Interval<S> all;
  for (Index number = heads.begin; number < heads.end; number = round_up(number + 1, sharers)) {
    const HostRows<S> host = head.rows<S>(view, per, number);
    const Interval<S> own = factor ? range_of_norms(host, rows) : range_of_numbers(host, rows);
    all = number == heads.begin ? own : hull(all, own);
  }
  return all;
}

/// The same for any range of keys or of a table's rows, from a tree whose nodes are found when first needed.
template <class S>
class RowBounds {
 public:
  RowBounds(Resources<S>& r, const kernel::View& view, Per per, bool factor)
      : view_(view), per_(per), factor_(factor) {
    const Index rows = per == Per::key ? r.most_task_keys : view.shape.tokens;
    leaves_ = static_cast<Index>(std::bit_ceil(static_cast<std::size_t>(rows / keys_per_tile + 2)));
    nodes_ = r.call.arena.template take<Interval<S>>(2 * leaves_);
    found_ = r.call.arena.template take<bool>(2 * leaves_);
  }

  void begin(const Head& head, Range heads) {
    const Index sharers = head.of / view_.shape.heads;
    const Range own{heads.begin / sharers, divide_up(heads.end, sharers)};
    const Range rows = per_ == Per::key ? head.reach : Range{0, view_.shape.tokens};
    if (own == own_heads_ && rows == rows_ && (per_ == Per::table || head.sequence == head_.sequence)) return;
    head_ = head;
    heads_ = heads;
    own_heads_ = own;
    rows_ = rows;
    std::fill_n(found_, 2 * leaves_, false);
  }

  /// Keys are rounded outward to whole tiles.
  Interval<S> over(Range rows) {
    if (per_ == Per::key || rows == rows_) return over_tiles(rows);
    const auto each = [&](Range some) { return range_of<S>(view_, per_, factor_, head_, heads_, some); };
    const Range inner{round_up(rows.begin + 1, keys_per_tile),
                      (rows.end - 1) / keys_per_tile * keys_per_tile};
    if (inner.size() <= 0) return each(rows);
    return hull(hull(each({rows.begin, inner.begin}), over_tiles(inner)), each({inner.end, rows.end}));
  }

 private:
  Interval<S> over_tiles(Range rows) {
    const Index first = rows_.begin / keys_per_tile;
    return hull_of_leaves(leaves_,
                          {rows.begin / keys_per_tile - first, divide_up(rows.end, keys_per_tile) - first},
                          [&](Index n) { return node(n); });
  }

  const Interval<S>& node(Index n) {  // NOLINT(misc-no-recursion): as deep as the tree
    if (std::exchange(found_[n], true)) return nodes_[n];
    if (n < leaves_) {
      const Interval<S> first = node(2 * n);  // so that the rows are read in their order
      return *new (&nodes_[n]) Interval<S>(hull(first, node(2 * n + 1)));
    }
    const Index first = (rows_.begin / keys_per_tile + n - leaves_) * keys_per_tile;
    const Range rows{larger(first, rows_.begin), smaller(first + keys_per_tile, rows_.end)};
    return *new (&nodes_[n]) Interval<S>(range_of<S>(view_, per_, factor_, head_, heads_, rows));
  }

  kernel::View view_;
  Per per_;
  bool factor_;
  Index leaves_;
  Interval<S>* nodes_;
  bool* found_;
  Head head_;
  Range heads_, own_heads_, rows_;
};

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
