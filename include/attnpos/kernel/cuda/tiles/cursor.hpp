#pragma once

#include "attnpos/kernel/cuda/tiles/schedule.hpp"
#include "attnpos/kernel/cuda/warp.hpp"

namespace attnpos::detail::gpu {

/// Goes through the stretches of a schedule. It moves in a function of its own, so that it lies in memory,
/// and leaves the registers to the loop over a stretch's tiles.
template <int Keys>
struct Cursor {
  TileSchedule<Keys> schedule;
  int step;
  bool pauses;  // ever more seldom: a stretch is at most a quarter of all before it
  Stretch own = {}, next = schedule.first(step);
  int done = 0;  // keys

  /// False after the last.
  ATTNPOS_APART bool advance() {
    own = next;
    if (own.empty()) return false;
    if (pauses) own.end = own.first + step * smaller((own.end - own.first) / step, done / (4 * Keys) + 1);
    done += (own.end - own.first) / step * Keys;
    next = schedule.after(own, step);
    return true;
  }

  /// The keys from the next stretch on.
  ATTNPOS_WARP Range rest() const {
    return step > 0 ? Range{next.first, schedule.end} : Range{schedule.begin, next.first + Keys};
  }
};

}  // namespace attnpos::detail::gpu
