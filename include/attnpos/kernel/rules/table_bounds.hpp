#pragma once

#include "attnpos/kernel/rules/table.hpp"
#include "attnpos/kernel/rules/whole_range.hpp"

// What an IndexedTable holds in a box of indices. Bounds are a WholeRange or an Interval. A table with long
// rows, such as the documents of all tokens, keeps those of each block of a row.
namespace attnpos::detail {

inline constexpr Index entries_per_block = 32;

/// Of `count` entries along the last axis.
template <class Bounds>
ATTNPOS_HOST_DEVICE Bounds hull_of_entries(const IndexedTable& table, Int64 offset, Index count) {
  using T = decltype(Bounds::low);
  const T first = table.entry<T>(offset);
  Bounds all(first);
  for (Index n = 1; n < count; ++n) all = hull(all, Bounds(table.entry<T>(offset + n * table.strides[3])));
  return all;
}

/// Finds the blocks, for each (row, block) of a launch.
template <class S>
struct BoundBlocks {
  IndexedTable table;

  /// There are none where they would cost more than a little of the attention, or make its memory quadratic.
  static Index count(kernel::Axes n, Index tokens_of_all_heads) {
    const Index rows = n.batch * n.heads * n.tokens;
    return n.size < 4 * entries_per_block || rows * n.size > 8 * tokens_of_all_heads
               ? 0
               : rows * (n.size / entries_per_block);
  }
  static constexpr Index bytes_each = larger(sizeof(WholeRange), sizeof(Interval<S>));

  ATTNPOS_HOST_DEVICE Index rows() const {
    return Index{table.lengths[0]} * table.lengths[1] * table.lengths[2];
  }
  ATTNPOS_HOST_DEVICE Index per_row() const { return table.lengths[3] / entries_per_block; }

  ATTNPOS_HOST_DEVICE void operator()(Index row, Index block) const {
    const Index outer = row / table.lengths[2];
    const Int64 offset =
        outer / table.lengths[1] * table.strides[0] + outer % table.lengths[1] * table.strides[1] +
        row % table.lengths[2] * table.strides[2] + block * entries_per_block * table.strides[3];
    const auto keep = [&]<class Bounds>(const Bounds& found) {
      static_cast<Bounds*>(const_cast<void*>(table.blocks))[row * per_row() + block] = found;
    };
    if (is_whole(table.type)) return keep(hull_of_entries<WholeRange>(table, offset, entries_per_block));
    keep(hull_of_entries<Interval<S>>(table, offset, entries_per_block));
  }
};

/// The entries that some ranges of indices reach.
class TableBox {
 public:
  ATTNPOS_HOST_DEVICE explicit TableBox(const IndexedTable& table) : table_(table) {}

  ATTNPOS_HOST_DEVICE void set(int axis, const WholeRange& index) {
    const Index length = table_.lengths[axis];
    may_stray_ = may_stray_ || index.low < -length || index.high >= length;
    if (may_stray_) return;
    const Index shift = index.high < 0 ? length : 0;
    axes_[axis] = index.low + shift < 0 ? Range{0, length} : Range{index.low + shift, index.high + shift + 1};
  }

  /// It lies within the table, and reading it costs less than halving the keys.
  ATTNPOS_HOST_DEVICE bool is_readable() const {
    if (may_stray_) return false;
    const Index per_row = axes_[3].size() - blocks().size() * (entries_per_block - 1);
    return axes_[0].size() * axes_[1].size() * axes_[2].size() * per_row <= 1024;
  }

  template <class Bounds>
  ATTNPOS_HOST_DEVICE Bounds bounds() const {
    Bounds all = of_row<Bounds>(axes_[0].begin, axes_[1].begin, axes_[2].begin);
    for (Index n = 1; n < axes_[0].size() * axes_[1].size() * axes_[2].size(); ++n) {
      const Index outer = n / axes_[2].size();
      all = hull(all, of_row<Bounds>(axes_[0].begin + outer / axes_[1].size(),
                                     axes_[1].begin + outer % axes_[1].size(),
                                     axes_[2].begin + n % axes_[2].size()));
    }
    return all;
  }

 private:
  /// Those that lie wholly within the box.
  ATTNPOS_HOST_DEVICE Range blocks() const {
    const Range inner{divide_up(axes_[3].begin, entries_per_block), axes_[3].end / entries_per_block};
    return table_.blocks != nullptr && inner.size() > 0 ? inner : Range{};
  }

  template <class Bounds>
  ATTNPOS_HOST_DEVICE Bounds of_row(Index first, Index second, Index third) const {
    const Int64 offset = first * table_.strides[0] + second * table_.strides[1] + third * table_.strides[2];
    const auto each = [&](Range some) {
      return hull_of_entries<Bounds>(table_, offset + some.begin * table_.strides[3], some.size());
    };
    const Range inner = blocks(), own = axes_[3];
    if (inner.size() == 0) return each(own);
    const Index row = (first * table_.lengths[1] + second) * table_.lengths[2] + third;
    const Bounds* const kept =
        static_cast<const Bounds*>(table_.blocks) + row * (table_.lengths[3] / entries_per_block);
    Bounds all = hull(each({own.begin, inner.begin * entries_per_block + 1}),
                      each({inner.end * entries_per_block - 1, own.end}));
    for (Index block = inner.begin; block < inner.end; ++block) all = hull(all, kept[block]);
    return all;
  }

  const IndexedTable& table_;
  Range axes_[IndexedTable::axes] = {{0, 1}, {0, 1}, {0, 1}, {0, 1}};
  bool may_stray_ = false;
};

}  // namespace attnpos::detail
