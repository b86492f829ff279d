#pragma once

#include "attnpos/kernel/rules/one_whole.hpp"
#include "attnpos/kernel/view.hpp"

// An `indexed` input: a table that a rule reads with whole numbers, where it lies.
ATTNPOS_BEGIN_INLINED
namespace attnpos::detail {

/// n indices go with its last n axes.
struct IndexedTable {
  static constexpr int axes = 4;

  const void* data;
  void* gradient;      // of the backend's scalar, and without gaps; null if nobody wants it
  const void* blocks;  // see table_bounds.hpp; null if it has none
  Index strides[axes];
  int lengths[axes];
  kernel::Type type;

  /// T is Int64 for whole numbers.
  template <class T>
  ATTNPOS_HOST_DEVICE T entry(Int64 offset) const {
    using enum kernel::Type;
    if constexpr (std::is_integral_v<T>) {
      if (type == int64) return at<Int64>(offset);
      if (type == int32) return at<std::int32_t>(offset);
      if (type == uint8) return at<std::uint8_t>(offset);
      return type == int16 ? at<std::int16_t>(offset) : at<std::int8_t>(offset);
    } else {
      if (type == float32) return at<float>(offset);
      if (type == float64) return static_cast<T>(at<double>(offset));
      return type == bfloat16 ? float{at<kernel::BFloat16>(offset)} : float{at<kernel::Float16>(offset)};
    }
  }

  template <class T>
  ATTNPOS_HOST_DEVICE const T& at(Int64 offset) const {
    return static_cast<const T*>(data)[offset];
  }
};

inline IndexedTable table_of(const kernel::View& view, void* gradient, const void* blocks) {
  const kernel::Axes n = view.shape, step = view.strides;
  return {view.data,
          gradient,
          blocks,
          {step.batch, step.heads, step.tokens, step.size},
          {static_cast<int>(n.batch), static_cast<int>(n.heads), static_cast<int>(n.tokens),
           static_cast<int>(n.size)},
          view.type};
}

/// Where some indices lead.
template <class W>
struct TableEntry {
  W offset = 0;   // in the table
  W number = 0;   // in its gradient
  W outside = 0;  // a mask

  TableEntry() = default;
  ATTNPOS_HOST_DEVICE TableEntry(const W& own_offset, const W& own_number, const W& mask)
      : offset(own_offset), number(own_number), outside(mask) {}
  template <class Other>
  ATTNPOS_HOST_DEVICE explicit TableEntry(const TableEntry<Other>& other)
      : TableEntry(other.offset, other.number, other.outside) {}

  /// Of one index. A negative one counts from the end.
  ATTNPOS_HOST_DEVICE TableEntry(const IndexedTable& table, int axis, const W& index) {
    const Int64 length = table.lengths[axis];
    const W own = index + (negative_mask(index) & W(length));
    const auto length_after = [&](int later) { return later > axis ? Int64{table.lengths[later]} : 1; };
    offset = own * W(table.strides[axis]);
    number = own * W(length_after(1) * length_after(2) * length_after(3));
    outside = negative_mask(own | (W(length - 1) - own));
  }

  ATTNPOS_HOST_DEVICE TableEntry operator+(const TableEntry& other) const {
    return {offset + other.offset, number + other.number, outside | other.outside};
  }
  /// The first entry stands in for those outside.
  ATTNPOS_HOST_DEVICE TableEntry kept_inside() const {
    return {chosen(outside, W(0), offset), chosen(outside, W(0), number), outside};
  }
};

/// A read outside a table that counts, as the CPU reports it.
struct StrayRead {
  int input = -1;  // among its rule's; negative if there was none
  int axis = 0;
  Int64 index = 0, batch = 0, head = 0, query_row = 0, key_row = 0;
};

/// The reads outside a table, within one call of a rule.
template <class W>
struct Strays {
  bool any = false;
  W mask = 0;
  W read = 0, index = 0;  // the input times the axes, plus the axis

  ATTNPOS_HOST_DEVICE void note(int input, int axis, const W& own_index, const W& outside) {
    const W first = chosen(mask, W(0), outside);  // later indices may come from that read
    any = true;
    mask = mask | outside;
    read = chosen(first, W(input * IndexedTable::axes + axis), read);
    index = chosen(first, own_index, index);
  }

  /// Keeps one of the lanes that count. `pair` has their PairNumbers.
  ATTNPOS_HOST_DEVICE void report(StrayRead* to, const W& counts, const auto& pair) const {
    if (to == nullptr || to->input >= 0 || !any_nonzero(counts)) return;
    Int64 lanes[W::size], lane = 0;
    counts.store(lanes);
    while (lanes[lane] == 0) ++lane;
    const auto own = [&](const W& all) {
      all.store(lanes);
      return lanes[lane];
    };
    const auto which = static_cast<int>(own(read));
    *to = {
        which / IndexedTable::axes, which % IndexedTable::axes, own(index), own(pair.batch), own(pair.head),
        own(pair.query_row),        own(pair.key_row)};
  }
};

}  // namespace attnpos::detail
ATTNPOS_END_INLINED
