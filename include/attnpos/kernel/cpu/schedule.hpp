#pragma once

#include <bit>
#include <numeric>
#include <vector>

#include "attnpos/kernel/call.hpp"
#include "attnpos/kernel/cpu/strip.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// Cuts a call into tasks: the heads of one sequence that share keys, or every n-th strip of them.
/// Consecutive tasks form chunks of like cost, and a chunk always runs in order on one thread.
struct Schedule {
  struct Chunk {
    Range tasks;
    Index cost;
  };

  Index groups;  // of heads; a task owns its group's rows of every per-key gradient
  Index parts;
  Index cycles = 0;
  std::vector<Chunk> chunks;

  template <class S>
  Schedule(const Call<Cpu<S>>& call, Index threads) : groups(call.heads) {
    const Sequences& all = call.sequences;
    Index table_size = 1;
    for (const OperandUse& use : call.uses) {
      const kernel::Axes n = use.operand->shape;
      if (use.per == Per::key) groups = std::gcd(groups, n.heads);
      if (use.per == Per::table && call.backward()) table_size += n.heads * n.tokens * n.size;
    }
    constexpr Index least_queries_per_part = 256;  // each part pays for a copy of the keys' gradients
    const Index usual_queries =
        all.queries.offsets ? all.queries.tokens / larger<Index>(1, all.count) : all.queries.most;
    parts = clamped<Index>(usual_queries / least_queries_per_part, 1,
                           divide_up(threads, larger<Index>(1, all.count * groups)));

    const auto cost = [&](Index sequence) {
      constexpr Index overhead = 32;  // a query's copies take about as long as this many keys
      const Index pairs = round_up(all.queries.of(sequence).count, Vector<S>::size) *
                          (all.keys.of(sequence).count + overhead);
      return 1 + pairs * (call.heads / groups) * (call.output.shape.size + 16) / (16 * parts);
    };
    for (Index sequence = 0; sequence < all.count; ++sequence) cycles += cost(sequence) * groups * parts;

    // Every chunk has its own copy of the tables' gradients, so a dense table allows few.
    constexpr Index most_table_numbers = Index{1} << 22;
    const Index most = clamped(most_table_numbers / table_size, threads, larger<Index>(32, 8 * threads));
    const Index tasks = all.count * groups * parts;
    chunks.reserve(static_cast<std::size_t>(smaller(tasks, most)));
    for (Index task = 0, first = 0, done = 0, before = 0; task < tasks; ++task) {
      done += cost(task / (groups * parts));
      if (tasks > most && done * most < cycles * (std::ssize(chunks) + 1)) continue;
      chunks.push_back({{std::exchange(first, task + 1), task + 1}, done - std::exchange(before, done)});
    }
  }

  /// Within each worker's share, puts the much longer chunks first, so that the workers end together.
  std::vector<Index> order(Index workers) const {
    std::vector<Index> all(chunks.size());
    const auto magnitude = [&](Index chunk) {
      return std::bit_width(static_cast<std::size_t>(chunks[chunk].cost));
    };
    for (Index worker = 0; worker < workers; ++worker) {
      const Range own = share(std::ssize(all), workers, worker);
      for (Index chunk = own.begin; chunk < own.end; ++chunk) {
        Index place = chunk;
        for (; place > own.begin && magnitude(all[place - 1]) < magnitude(chunk); --place)
          all[place] = all[place - 1];
        all[place] = chunk;
      }
    }
    return all;
  }
};

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
