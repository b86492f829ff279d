#pragma once

#include "attnpos/kernel/cpu/host_rows.hpp"
#include "attnpos/kernel/cpu/tile.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// Queries per strip. Fewer would reread the keys too often; more would push a strip out of cache and
/// waste more of the causal diagonal. A strip fills the register tile's width.
inline constexpr Index strip_lanes = larger<Index>(32, tile_cols<float>);

/// A sum over the keys goes by blocks of so many, each from 0, so that weak keys count beside a strong one.
inline constexpr Index keys_per_sum = 64;

/// Keys are skipped and counted by tiles.
inline constexpr Index keys_per_tile = 64;

inline void count_tiles(kernel::TileCount* count, Index heads, Range visible, const KeySchedule& visited) {
  if (count == nullptr) return;
  const auto add = [&](unsigned long long& to, Range keys) {
    const Index tiles = keys.size() > 0 ? divide_up(keys.end, keys_per_tile) - keys.begin / keys_per_tile : 0;
    __atomic_fetch_add(&to, static_cast<unsigned long long>(heads * tiles), __ATOMIC_RELAXED);
  };
  add(count->visible, visible);
  for (const Range run : visited) add(count->visited, run);
}

/// One head of one sequence, as a task meets it.
struct Head {
  Index sequence = 0;
  Index number = 0, of = 1;  // among so many heads
  Tokens queries = {}, keys = {};
  Range query_rows = {};  // the task's
  Range reach = {};       // the keys that they see
  Index chunk = 0;        // the slot for gradients that all sequences share
  Index part = 0;         // the slot for gradients of the keys, when workers split one head

  Index strips() const { return divide_up(query_rows.size(), strip_lanes); }

  /// The queries of strip `n`; none beyond the last.
  Range strip_rows(Index n) const {
    const Index first = query_rows.begin + n * strip_lanes;
    return {smaller(first, query_rows.end), smaller(first + strip_lanes, query_rows.end)};
  }

  Head numbered(Index other) const {
    Head head = *this;
    head.number = other;
    return head;
  }

  /// Its rows of a view, or those of another head of its sequence.
  template <class S>
  HostRows<S> rows(const kernel::View& view, Per per, Index head) const {
    const Tokens of_table{{.count = view.shape.tokens}};
    return {view, per == Per::query ? queries : per == Per::key ? keys : of_table, head, of};
  }
  template <class S>
  HostRows<S> rows(const kernel::View& view, Per per) const {
    return rows<S>(view, per, number);
  }
};

/// What one thread computes with.
class Worker {
 public:
  Worker() = default;
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  virtual ~Worker() = default;

  /// One task: `first.part` of `parts` of these heads. `following` is the head that will most likely come
  /// next.
  virtual void run(const Head& first, Range heads, Index parts, const Head& following) = 0;
};

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
