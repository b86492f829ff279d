#pragma once

#include <algorithm>
#include <bit>
#include <memory>
#include <numeric>
#include <utility>
#include <vector>

#include "attnpos/backend/cpu/attention/worker.hpp"
#include "attnpos/backend/cpu/threads.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// Cuts a call into tasks: the heads of one sequence that share keys, or every n-th strip of them.
/// Consecutive tasks form chunks of like cost, and a chunk always runs in order on one thread.
template <class S>
struct Schedule {
  Index groups;  // of heads; a task owns its group's rows of every per-key gradient
  Index parts;
  Index cycles = 0;
  Indices chunk_ends;
  Indices chunk_costs;

  explicit Schedule(const AttentionProblem<Cpu<S>>& problem)
      : groups(problem.values.value.cols / problem.head_size) {
    const Layout& layout = *problem.layout;
    Index table_size = 1;
    for (const auto& term : problem.terms) {
      if (const auto* span = std::get_if<SpanTerm<Cpu<S>>>(&term))
        groups = std::gcd(groups, span->steps.value.cols);
      if (const auto* rule = std::get_if<RuleTerm<Cpu<S>>>(&term)) {
        for (const auto& input : rule->inputs) {
          if (input.kind == RuleInputKind::per_query || input.kind == RuleInputKind::per_key)
            groups = std::gcd(groups, input.first.value.cols);
          if (input.kind == RuleInputKind::pair_product)
            groups = std::gcd(groups, input.second.value.cols * problem.heads / input.first.value.cols);
        }
      }
      if (const auto* pair = std::get_if<PairTerm<Cpu<S>>>(&term))
        table_size += pair->table.gradient.rows * pair->table.gradient.cols;
    }
    constexpr Index least_queries_per_part = 256;  // each part pays for a copy of the keys' gradients
    const Index whole_tasks = larger<Index>(1, layout.sequences() * groups);
    const Index longest = layout.query_rows() / larger<Index>(1, layout.sequences());
    parts = std::clamp<Index>(longest / least_queries_per_part, 1, divide_up(thread_count(), whole_tasks));

    const auto cost = [&](Index task) {
      const Index sequence = task / (groups * parts);
      constexpr Index overhead = 32;  // a query's copies take about as long as this many keys
      const Index pairs =
          round_up(layout.query_count(sequence), Vector<S>::size) * (layout.key_count(sequence) + overhead);
      return 1 + pairs * (problem.heads / groups) * (problem.head_size + 16) / (16 * parts);
    };
    const Index tasks = layout.sequences() * groups * parts;
    for (Index task = 0; task < tasks; ++task) cycles += cost(task);

    // Every chunk has its own copy of the tables' gradients, so a dense table allows few.
    constexpr Index most_table_numbers = Index{1} << 22;
    const Index chunks =
        std::clamp<Index>(most_table_numbers / table_size, thread_count(), larger(32, 8 * thread_count()));
    Index done = 0;
    for (Index task = 0, before = 0; task < tasks; ++task) {
      done += cost(task);
      if (tasks > chunks && done * chunks < cycles * (std::ssize(chunk_ends) + 1)) continue;
      chunk_ends.push_back(task + 1);
      chunk_costs.push_back(done - std::exchange(before, done));
    }
  }

  /// Each worker's share of the chunks, with the much longer ones first, so that the workers end together.
  Indices order(Index workers) const {
    Indices chunks(chunk_ends.size());
    std::iota(chunks.begin(), chunks.end(), 0);
    const auto magnitude = [&](Index chunk) {
      return std::bit_width(static_cast<std::size_t>(chunk_costs[chunk]));
    };
    for (Index worker = 0; worker < workers; ++worker) {
      const Range own = share(std::ssize(chunks), workers, worker);
      std::stable_sort(chunks.begin() + own.begin, chunks.begin() + own.end,
                       [&](Index a, Index b) { return magnitude(a) > magnitude(b); });
    }
    return chunks;
  }
};

template <class S>
void run_chunk(const AttentionProblem<Cpu<S>>& problem, const Schedule<S>& schedule, Index chunk,
               StripWorker<S>& worker) {
  const Layout& layout = *problem.layout;
  const auto head_at = [&](Index sequence, Index number, Index part) {
    if (sequence == layout.sequences()) return Head{};
    const Range queries{layout.query_offsets()[sequence], layout.query_offsets()[sequence + 1]};
    const Range keys{layout.key_offsets()[sequence], layout.key_offsets()[sequence + 1]};
    return Head{sequence,
                number,
                queries,
                keys,
                divide_up(queries.size(), strip_lanes),
                chunk,
                schedule.parts > 1 ? part + 1 : 0,
                problem.keys.value.stride <= 64};
  };
  for (Index task = chunk == 0 ? 0 : schedule.chunk_ends[chunk - 1]; task < schedule.chunk_ends[chunk];
       ++task) {
    const Index part = task % schedule.parts;
    const Index sequence = task / (schedule.parts * schedule.groups);
    const Range heads = share(problem.heads, schedule.groups, task / schedule.parts % schedule.groups);
    for (Index number = heads.begin; number < heads.end && layout.query_count(sequence) > 0; ++number) {
      const Head head = head_at(sequence, number, part);
      const Head next = head_at(sequence + (number + 1) / problem.heads, (number + 1) % problem.heads, part);
      worker.begin(head);
      for (Index n = part; n < head.strips; n += schedule.parts) {
        const bool last = n + schedule.parts >= head.strips;
        worker.run(head, n, last ? NextStrip{next, part} : NextStrip{head, n + schedule.parts});
      }
      worker.end();
    }
  }
}

/// The forward pass if `output` is present, else the backward pass.
template <class S>
void attend(const Workspace<Cpu<S>>& workspace, const AttentionProblem<Cpu<S>>& problem, Rows<S> output,
            ConstRows<S> output_gradient) {
  const Schedule<S> schedule(problem);
  const Index chunks = std::ssize(schedule.chunk_ends);
  const Index count = workers_for(chunks, schedule.cycles);
  // Parts leave slot 0, the gradient itself, alone: an encoding may use one tensor as queries and as keys.
  Resources<S> resources(workspace, problem, chunks, schedule.parts > 1 ? schedule.parts + 1 : 1);
  std::vector<std::unique_ptr<StripWorker<S>>> workers;
  for (Index w = 0; w < count; ++w)
    workers.push_back(std::make_unique<StripWorker<S>>(resources, output, output_gradient));

  const Indices order = schedule.order(count);
  share_tasks(chunks, count,
              [&](Index worker, Index n) { run_chunk(problem, schedule, order[n], *workers[worker]); });
  resources.finish_sums();
}

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
