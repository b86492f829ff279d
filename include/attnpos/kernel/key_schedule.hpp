#pragma once

#include "attnpos/core/index.hpp"

namespace attnpos::detail {

/// Shorter sequences would not repay the proofs.
inline constexpr Index least_keys_to_skip = 256;

/// The keys that a block of queries visits: a few runs, in rising order. All others are proved not to matter.
struct KeySchedule {
  static constexpr int most_runs = 6;

  Range runs[most_runs];
  int count = 0;

  KeySchedule() = default;
  ATTNPOS_HOST_DEVICE explicit KeySchedule(Range keys) { add(keys); }

  ATTNPOS_HOST_DEVICE const Range* begin() const { return runs; }
  ATTNPOS_HOST_DEVICE const Range* end() const { return runs + count; }
  ATTNPOS_HOST_DEVICE Range hull() const {
    return count > 0 ? Range{runs[0].begin, runs[count - 1].end} : Range{};
  }

  ATTNPOS_HOST_DEVICE Index keys() const {
    Index all = 0;
    for (const Range run : *this) all += run.size();
    return all;
  }

  /// How many it visits before `key`, on lanes of whole numbers.
  template <class V, class S = typename V::Scalar>
  ATTNPOS_HOST_DEVICE V keys_before(const V& key) const {
    V all(0);
    for (const Range run : *this)
      all += minimum(maximum(key - V(static_cast<S>(run.begin)), V(0)), V(static_cast<S>(run.size())));
    return all;
  }

  /// They lie after all that it has. If there is no room for another run, the smallest gap is visited too.
  ATTNPOS_HOST_DEVICE void add(Range keys) {
    if (keys.size() <= 0) return;
    int joined = count - 1;  // with the run after it
    Index gap = count > 0 ? keys.begin - runs[joined].end : 1;
    for (int n = 0; count == most_runs && n + 1 < count; ++n) {
      if (runs[n + 1].begin - runs[n].end >= gap) continue;
      gap = runs[n + 1].begin - runs[n].end;
      joined = n;
    }
    if (gap > 0 && count < most_runs) {
      runs[count++] = keys;
    } else if (joined == count - 1) {
      runs[joined].end = keys.end;
    } else {
      runs[joined].end = runs[joined + 1].end;
      for (int n = joined + 1; n + 1 < count; ++n) runs[n] = runs[n + 1];
      runs[count - 1] = keys;
    }
  }

  /// Those among `some`, counted from `origin`.
  ATTNPOS_HOST_DEVICE KeySchedule within(Range some, Index origin = 0) const {
    KeySchedule part;
    for (const Range run : *this)
      part.add({larger(run.begin, some.begin) - origin, smaller(run.end, some.end) - origin});
    return part;
  }
};

/// What a proof says of a range of keys.
enum class Verdict { skip, visit, unclear };

/// Tests all the keys, and halves what is unclear down to single tiles. So the cost follows the edges between
/// what is visited and what is not.
template <class Judge>
ATTNPOS_HOST_DEVICE KeySchedule schedule_by_halving(Range keys, Index tile_keys, const Judge& judge) {
  KeySchedule schedule;
  const Index end = divide_up(keys.end, tile_keys), first = keys.begin / tile_keys;
  Index tiles = 1;
  while (tiles < end - first) tiles *= 2;
  for (Index done = 0; keys.size() > 0 && first + done < end;) {
    const Range some{larger(keys.begin, (first + done) * tile_keys),
                     smaller(keys.end, (first + done + tiles) * tile_keys)};
    const Verdict verdict = judge(some);
    if (verdict == Verdict::unclear && some.size() > tile_keys) {
      do tiles /= 2;
      while (first + done + tiles >= end);
      continue;
    }
    if (verdict != Verdict::skip) schedule.add(some);
    done += tiles;
    tiles = done & -done;  // the other half of the smallest range that is not finished
  }
  return schedule;
}

}  // namespace attnpos::detail
