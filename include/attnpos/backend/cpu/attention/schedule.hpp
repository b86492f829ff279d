#pragma once

#include <atomic>
#include <memory>
#include <numeric>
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

  explicit Schedule(const AttentionProblem<Cpu<S>>& problem)
      : groups(problem.keys.value.cols / problem.head_size) {
    const Layout& layout = *problem.layout;
    Index table_size = 1;
    for (const auto& term : problem.terms) {
      if (const auto* span = std::get_if<SpanTerm<Cpu<S>>>(&term))
        groups = std::gcd(groups, span->steps.value.cols);
      if (const auto* pair = std::get_if<PairTerm<Cpu<S>>>(&term))
        table_size += pair->table.gradient.rows * pair->table.gradient.cols;
    }
    constexpr Index least_queries_per_part = 256;  // each part pays for a copy of the keys' gradients
    const Index whole_tasks = larger<Index>(1, layout.sequences() * groups);
    const Index longest = layout.query_rows() / larger<Index>(1, layout.sequences());
    parts = std::clamp<Index>(longest / least_queries_per_part, 1, divide_up(thread_count(), whole_tasks));

    const auto cost = [&](Index task) {
      const Index sequence = task / (groups * parts);
      const Index pairs = round_up(layout.query_count(sequence), Vector<S>::size) *
                          (layout.key_count(sequence) + strip_lanes);
      return 1 + pairs * (problem.heads / groups) * (problem.head_size + 16) / (16 * parts);
    };
    const Index tasks = layout.sequences() * groups * parts;
    for (Index task = 0; task < tasks; ++task) cycles += cost(task);

    // Every chunk has its own copy of the tables' gradients, so a dense table allows few.
    constexpr Index most_table_numbers = Index{1} << 22;
    const Index chunks =
        std::clamp<Index>(most_table_numbers / table_size, thread_count(), larger(16, 4 * thread_count()));
    Index done = 0;
    for (Index task = 0; task < tasks; ++task) {
      done += cost(task);
      if (tasks <= chunks || done * chunks >= cycles * (std::ssize(chunk_ends) + 1))
        chunk_ends.push_back(task + 1);
    }
  }
};

template <class S>
void run_chunk(const AttentionProblem<Cpu<S>>& problem, const Schedule<S>& schedule, Index chunk,
               StripWorker<S>& worker) {
  const Layout& layout = *problem.layout;
  for (Index task = chunk == 0 ? 0 : schedule.chunk_ends[chunk - 1]; task < schedule.chunk_ends[chunk];
       ++task) {
    const Index part = task % schedule.parts;
    const Index sequence = task / (schedule.parts * schedule.groups);
    const Range heads = share(problem.heads, schedule.groups, task / schedule.parts % schedule.groups);
    const Range queries{layout.query_offsets()[sequence], layout.query_offsets()[sequence + 1]};
    const Range keys{layout.key_offsets()[sequence], layout.key_offsets()[sequence + 1]};
    for (Index number = heads.begin; number < heads.end && queries.size() > 0; ++number) {
      const Head head{number, keys, divide_up(queries.size(), strip_lanes), chunk,
                      schedule.parts > 1 ? part + 1 : 0};
      worker.begin(head);
      for (Index row = queries.begin + part * strip_lanes; row < queries.end;
           row += schedule.parts * strip_lanes) {
        worker.run(head, Strip<S>({row, smaller(row + strip_lanes, queries.end)}, layout.query_positions(),
                                  problem.mask, keys.size()));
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

  // A worker starts on the rows that its cache holds from the projections, then helps the others.
  std::vector<std::atomic<Index>> taken(static_cast<std::size_t>(count));
  on_workers(count, [&](Index worker) {
    for (Index turn = 0; turn < count; ++turn) {
      const Index owner = (worker + turn) % count;
      const Range owned = share(chunks, count, owner);
      for (Index n = taken[owner]++; n < owned.size(); n = taken[owner]++)
        run_chunk(problem, schedule, owned.begin + n, *workers[worker]);
    }
  });
  resources.finish_sums();
}

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
