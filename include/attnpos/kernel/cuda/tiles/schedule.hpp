#pragma once

#include "attnpos/kernel/key_schedule.hpp"
#include "attnpos/kernel/sequences.hpp"

namespace attnpos::detail::gpu {

/// Tiles in a row that are all on the mask's edge, or all inside it. They are named by their first keys.
struct Stretch {
  int first, end;
  bool masked;

  ATTNPOS_HOST_DEVICE bool empty() const { return first == end; }
};

/// The tiles of `Keys` keys that a block visits on one side of its queries. Side 0 has the keys up to them,
/// and side 1 the later ones. Under a causal mask with a window, and a rule that hides the gap:
///
///   keys  0 ......................................................... queries
///         | masked | inner |    hidden    | inner | inner | masked | masked |
///         <-------- forward goes from near to far, and backward the other way
template <int Keys>
struct TileSchedule {
  int begin = 0, end = 0;              // multiples of Keys, as are these:
  int inner_begin = 0, inner_end = 0;  // where every query sees every key
  const KeySchedule* proved = nullptr;
  int nowhere = 0;  // a tile with no visible key

  /// The stretch that comes first from the tile `key` on, in steps of Keys or -Keys.
  ATTNPOS_HOST_DEVICE Stretch from(int key, int step) const {
    int low = step > 0 ? larger(key, begin) : begin, high = step > 0 ? end : smaller(key + Keys, end);
    if (proved != nullptr) keep_first_run(low, high, step > 0);
    if (low >= high) return {nowhere, nowhere, true};
    const int first = step > 0 ? low : high - Keys;
    if (first >= inner_begin) low = larger(low, first < inner_end ? inner_begin : inner_end);
    if (first < inner_end) high = smaller(high, first < inner_begin ? inner_begin : inner_end);
    return {first, step > 0 ? high : low - Keys, first < inner_begin || first >= inner_end};
  }
  ATTNPOS_HOST_DEVICE Stretch first(int step) const { return from(step > 0 ? begin : end - Keys, step); }
  ATTNPOS_HOST_DEVICE Stretch after(const Stretch& stretch, int step) const {
    return from(stretch.end, step);
  }

  ATTNPOS_HOST_DEVICE int tiles() const {
    int keys = 0;
    for (Stretch each = first(Keys); !each.empty(); each = after(each, Keys)) keys += each.end - each.first;
    return keys / Keys;
  }

  /// Leaves out so many keys at its far end.
  ATTNPOS_HOST_DEVICE void cut_tail(int keys, bool later) {
    (later ? end : begin) += (later ? -Keys : Keys) * (clamped(keys, 0, end - begin) / Keys);
  }

  /// Keeps one of some equal parts, of which the first is the nearest.
  ATTNPOS_HOST_DEVICE void keep_part(int part, int parts) {
    const int all = (end - begin) / Keys;
    begin = end - all * (part + 1) / parts * Keys;
    end -= all * part / parts * Keys;
  }

  ATTNPOS_HOST_DEVICE static int rounded_down(Index key) {
    return static_cast<int>(larger<Index>(key, 0)) / Keys * Keys;
  }
  ATTNPOS_HOST_DEVICE static int rounded_up(Index key) { return rounded_down(key + Keys - 1); }

 private:
  ATTNPOS_HOST_DEVICE void keep_first_run(int& low, int& high, bool rising) const {
    const int runs = proved->count;
    for (int n = 0; n < runs; ++n) {
      const Range run = proved->runs[rising ? n : runs - 1 - n];
      const int run_low = larger(low, rounded_down(run.begin)), run_high = smaller(high, rounded_up(run.end));
      if (run_low >= run_high) continue;
      low = run_low;
      high = run_high;
      return;
    }
    high = low;
  }
};

/// One tile of a schedule.
struct KeyTile {
  int first_key;
  int stage;   // of shared memory
  bool later;  // the side

  /// It rises from near to far.
  ATTNPOS_HOST_DEVICE int depth() const { return later ? first_key : -first_key; }
};

}  // namespace attnpos::detail::gpu
