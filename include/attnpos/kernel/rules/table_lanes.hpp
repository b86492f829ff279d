#pragma once

#include "attnpos/kernel/atomic_add.hpp"
#include "attnpos/kernel/rules/table.hpp"

// How lanes read an IndexedTable, and add to its gradient. Many indices stay the same from one key to the
// next.
ATTNPOS_BEGIN_INLINED
namespace attnpos::detail::rules {

template <class W>
ATTNPOS_HOST_DEVICE bool is_consecutive(const W& numbers) {
  return !any_nonzero(numbers ^ (W(numbers.first()) + W::lane_numbers()));
}

/// `Lanes` are those of the result, and T is the type of each.
template <class Lanes, class T, class W>
class TableReader {
 public:
  template <class Offsets>
  ATTNPOS_HOST_DEVICE auto read(const IndexedTable& table, const Offsets& offsets) {
    if constexpr (Offsets::size == 1) {
      return std::conditional_t<std::is_integral_v<T>, OneWhole, Lanes>(table.entry<T>(offsets.value));
    } else {
      if (any_nonzero(offsets ^ offsets_)) values_ = gather(table, offsets_ = offsets);
      return values_;
    }
  }

 private:
  ATTNPOS_HOST_DEVICE static Lanes gather(const IndexedTable& table, const W& offsets) {
    const bool is_own_type = bytes_of(table.type) == sizeof(T);
    if (is_own_type && is_consecutive(offsets)) return Lanes::load(&table.at<T>(offsets.first()));
    Int64 each[W::size];
    T found[W::size];
    offsets.store(each);
    if constexpr (!std::is_integral_v<T>) {
      if (is_own_type) return Lanes::gather(&table.at<T>(0), each);
    }
    for (Index lane = 0; lane < W::size; ++lane) found[lane] = table.entry<T>(each[lane]);
    return Lanes::load(found);
  }

  W offsets_ = Int64{1} << 62;  // of the latest read
  Lanes values_ = 0;
};

/// A gradient waits here until its lanes move on to other entries.
template <class V>
class TableGradient {
  using S = typename V::Scalar;
  using W = WholesOf<V>;

 public:
  /// `uniform`: all lanes have the same entry.
  ATTNPOS_HOST_DEVICE void add(const IndexedTable& table, const W& numbers, bool uniform, const V& gradient) {
    if (table.gradient == nullptr) return;
    if (any_nonzero(numbers ^ numbers_)) flush(table);
    numbers_ = numbers;
    uniform_ = uniform;
    sums_ += gradient;
  }

  ATTNPOS_HOST_DEVICE void flush(const IndexedTable& table) {
    if (!any_nonzero(sums_)) return;
    S* const to = static_cast<S*>(table.gradient);
    if constexpr (V::size == 1) {
      atomic_add(to + numbers_.value, sums_.value);
    } else if (uniform_) {
      to[numbers_.first()] += sums_.sum();
    } else if (is_consecutive(numbers_)) {
      sums_.add_to(to + numbers_.first());
    } else {
      Int64 each[V::size];
      numbers_.store(each);
      sums_.add_to(to, each);
    }
    sums_ = V(0);
  }

 private:
  W numbers_ = 0;
  V sums_ = 0;
  bool uniform_ = false;
};

/// Copies of a call's tables, which the compiler knows that no store changes.
template <class Bound>
struct OwnTables {
  IndexedTable each[Bound::has_tables ? Bound::inputs : 1];

  template <class Input>
  ATTNPOS_HOST_DEVICE explicit OwnTables(const Input* inputs) {
    Bound::for_each_input([&]<class Tag>(Tag) {
      if constexpr (is_table(Tag::kind)) each[Tag::number] = *inputs[Tag::number].table;
    });
  }
};

template <class V, InputKind Kind>
using ReaderOf =
    std::conditional_t<Kind == InputKind::indexed, TableReader<V, typename V::Scalar, WholesOf<V>>,
                       TableReader<WholesOf<V>, Int64, WholesOf<V>>>;

}  // namespace attnpos::detail::rules
ATTNPOS_END_INLINED
