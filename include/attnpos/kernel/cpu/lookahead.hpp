#pragma once

#include <array>

#include "attnpos/kernel/cpu/rows.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

inline constexpr Index cache_line_bytes = 64;

/// Memory that the next stretch of work will need. The present stretch fetches it a few lines at a time,
/// so that waiting for memory overlaps with arithmetic; all at once it would only queue.
class Lookahead {
 public:
  struct Region {
    const std::byte* data;
    Index rows, row_bytes, stride;
  };

  void add(const Region& region) {
    if (region.data == nullptr || region.rows <= 0 || region.row_bytes <= 0 || count_ == std::ssize(regions_))
      return;
    regions_[count_++] = region;
    lines_ += region.rows * divide_up(region.row_bytes, cache_line_bytes);
  }
  template <class S>
  void add(ConstRows<S> m) {
    constexpr Index bytes = sizeof(S);
    add({reinterpret_cast<const std::byte*>(m.data), m.rows, m.cols * bytes, m.stride * bytes});
  }

  /// The work will call `step` about `steps` times. What does not fit in them is left to the processor.
  void spread_over(Index steps) {
    constexpr Index most = 16;  // more prefetches at once than a core has fill buffers stall the work
    per_step_ = smaller(divide_up(lines_, larger<Index>(steps, 1)), most);
  }

  void step() {
    for (Index wanted = per_step_; wanted > 0 && done_ < count_;) {
      const Region& region = regions_[done_];
      const std::byte* const row = region.data + row_ * region.stride;
      Index at = offset_;
      for (; at < region.row_bytes && wanted > 0; at += cache_line_bytes, --wanted)
        __builtin_prefetch(row + at);
      offset_ = at < region.row_bytes ? at : 0;
      if (offset_ == 0 && ++row_ == region.rows) {
        row_ = 0;
        ++done_;
      }
    }
  }

 private:
  std::array<Region, 10> regions_;  // further ones are ignored
  Index count_ = 0;
  Index lines_ = 0;
  Index per_step_ = 0;
  Index done_ = 0;  // regions
  Index row_ = 0;
  Index offset_ = 0;
};

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
