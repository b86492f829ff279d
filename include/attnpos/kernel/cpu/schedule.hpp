#pragma once

#include <bit>
#include <numeric>
#include <vector>

#include "attnpos/kernel/call.hpp"
#include "attnpos/kernel/cpu/head.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// The most keys that `queries` consecutive queries of a sequence see together.
template <class S>
Index most_keys_seen(const Call<Cpu<S>>& call, Index queries) {
  const Sequences& all = call.sequences;
  Index places = queries;
  for (Index s = 0; call.problem.places && all.mask.window > 0 && s < all.count; ++s) {
    const Span own = all.queries.of(s), keys = all.keys.of(s);
    for (Index first = 0; first < own.count; first += queries)
      places = larger(places, all.places_of(own, keys, {first, smaller(first + queries, own.count)}).size());
  }
  return smaller(all.keys.most, places + all.mask.reach() * (all.mask.causal ? 1 : 2));
}

/// Cuts a call into tasks: the heads of one sequence that share keys, or a piece of their work. Consecutive
/// tasks form chunks of like cost, and a chunk always runs in order on one thread.
///
/// Under a window, a piece is a *segment*: the queries of some consecutive places. Its keys overlap only its
/// neighbours', so in the backward pass even and odd segments run in two rounds. Otherwise, where there are
/// too few heads for the threads, a piece is a *part*: every n-th strip.
class Schedule {
 public:
  struct Chunk {
    Range tasks;
    Index cost;
  };
  struct Task {
    Index sequence;
    Range heads;
    Index segment, part;
  };

  Index groups;  // of heads; a task owns its group's rows of the keys' gradients
  Index parts = 1;
  Index segments = 1;
  Index segment_places;
  Index rounds = 1;
  Index cycles = 0;
  std::vector<Chunk> chunks;  // of one round; each round has as many

  /// `by_rows`: the heads of a task share one pass over their keys.
  template <class S>
  Schedule(const Call<Cpu<S>>& call, Index threads, bool by_rows)
      : groups(by_rows ? row_groups(call, threads) : strip_groups(call)),
        segment_places(larger<Index>(call.sequences.queries.most, 1)),
        heads_(call.heads) {
    const Sequences& all = call.sequences;
    const Index units = larger<Index>(1, all.count * groups), group_heads = call.heads / groups;
    const Index places = round_up(larger<Index>(512, 2 * all.mask.reach()), strip_lanes);
    const Index possible = divide_up(all.queries.most, places), turns = call.backward() ? 2 : 1;
    if (!call.problem.places && possible > 1 && units * (possible / turns) >= threads) {
      segments = possible;
      segment_places = places;
      rounds = turns;
    } else if (!by_rows) {
      constexpr Index least_queries_per_part = 256;  // each part pays for a copy of the keys' gradients
      const Index usual =
          all.queries.offsets ? all.queries.tokens / larger<Index>(1, all.count) : all.queries.most;
      const Index most = smaller(usual * group_heads / least_queries_per_part, threads);
      while (parts < most && idles(units * parts, threads)) ++parts;
    }
    pieces_ = parts * divide_up(segments, rounds);

    const Index size = call.output.shape.size + 16;
    const Index most_seen = all.mask.reach() * (all.mask.causal ? 1 : 2) + strip_lanes;
    const auto cost = [&](Index sequence) {
      constexpr Index overhead = 32;  // a query's copies take about as long as this many keys
      const Index queries = all.queries.of(sequence).count;
      const Index lanes = by_rows
                              ? queries * group_heads + 3 * divide_up(call.problem.keys.shape.heads, groups)
                              : round_up(queries, Vector<S>::size) * group_heads;
      return 1 + lanes * (smaller(all.keys.of(sequence).count, most_seen) + overhead) * size /
                     (16 * pieces_ * rounds);
    };
    for (Index sequence = 0; sequence < all.count; ++sequence) cycles += cost(sequence) * groups * pieces_;

    // Every chunk has its own copy of the gradients that all share, so a dense table allows few.
    constexpr Index most_shared_numbers = Index{1} << 22;
    const Index most =
        clamped(most_shared_numbers / shared_numbers(call), threads, larger<Index>(32, 8 * threads));
    const Index tasks = all.count * groups * pieces_;
    chunks.reserve(static_cast<std::size_t>(smaller(tasks, most)));
    for (Index task = 0, first = 0, done = 0, before = 0, each = 0; task < tasks; ++task) {
      if (task % (groups * pieces_) == 0) each = cost(task / (groups * pieces_));
      done += each;
      if (tasks > most && done * most < cycles * (std::ssize(chunks) + 1)) continue;
      chunks.push_back({{std::exchange(first, task + 1), task + 1}, done - std::exchange(before, done)});
    }
  }

  Task task(Index round, Index number) const {
    const Index piece = number % pieces_, unit = number / pieces_;
    return {unit / groups, share(heads_, groups, unit % groups), piece / parts * rounds + round,
            piece % parts};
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

  /// Whether the tasks of several sequences or groups add to the same rows of its gradient.
  template <class S>
  static bool is_shared(const Call<Cpu<S>>& call, const OperandUse& use) {
    const kernel::Axes &own = use.operand->shape, &all = call.output.shape;
    if (use.per == Per::table || own.batch != all.batch) return true;
    return use.per == Per::key
               ? own.tokens != call.sequences.keys.tokens || own.heads % strip_groups(call) != 0
               : own.tokens != all.tokens || own.heads != all.heads;
  }

 private:
  /// Backward, no two tasks have the same head of a factor per key. Numbers per key are few, and may be
  /// shared.
  template <class S>
  static Index strip_groups(const Call<Cpu<S>>& call) {
    Index count = call.problem.keys.shape.heads;
    for (const OperandUse& use : call.uses) {
      if (call.backward() && use.per == Per::key && use.factor)
        count = std::gcd(count, use.operand->shape.heads);
    }
    return count;
  }

  /// One for each head of the keys, unless threads would idle. Heads whose rows lie side by side go together,
  /// so that memory is read in its order.
  template <class S>
  static Index row_groups(const Call<Cpu<S>>& call, Index threads) {
    const kernel::View& keys = call.problem.keys;
    const Index sequences = larger<Index>(call.sequences.count, 1), heads = keys.shape.heads;
    if (sequences * heads < threads)
      return heads * smaller(threads / (sequences * heads), call.heads / heads);
    if (std::abs(keys.strides.heads) > std::abs(keys.strides.tokens)) return heads;
    Index count = 1;
    while (heads % count != 0 || (count < heads && idles(sequences * count, threads))) ++count;
    return count;
  }

  /// Whether over a sixteenth of the threads' time would be lost.
  static bool idles(Index tasks, Index threads) { return 16 * tasks < 15 * round_up(tasks, threads); }

  template <class S>
  static Index shared_numbers(const Call<Cpu<S>>& call) {
    Index count = 1;
    for (const OperandUse& use : call.uses) {
      const kernel::Axes n = use.operand->shape;
      if (call.backward() && is_shared(call, use)) count += n.batch * n.heads * n.tokens * n.size;
    }
    return count;
  }

  Index heads_;
  Index pieces_ = 1;  // of a group, in one round
};

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
