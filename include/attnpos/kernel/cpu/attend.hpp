#pragma once

#include <memory>
#include <tuple>
#include <vector>

#include "attnpos/kernel/cpu/key_term.hpp"
#include "attnpos/kernel/cpu/pair_term.hpp"
#include "attnpos/kernel/cpu/query_term.hpp"
#include "attnpos/kernel/cpu/rule_term.hpp"
#include "attnpos/kernel/cpu/saved_planes.hpp"
#include "attnpos/kernel/cpu/schedule.hpp"
#include "attnpos/kernel/cpu/walk_term.hpp"
#include "attnpos/kernel/cpu/worker.hpp"
#include "attnpos/kernel/staging.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

template <class S, TermKind Kind>
const TermCode<Cpu<S>>* code_of() {
  using Each = std::tuple<PairStrips<S>, QueryStrips<S>, KeyStrips<S>, RuleStrips<S>, WalkStrips<S>>;
  using Strips = std::tuple_element_t<static_cast<std::size_t>(Kind), Each>;
  static constexpr TermCode<Cpu<S>> code{
      [](const TermStart<S>& from) -> StripTerm<S>* { return new Strips(from); }};
  return &code;
}

struct OnThreads {
  static constexpr bool on_device = false;
  Index threads;

  template <class Element>
  void operator()(Index rows, Index cols, const Element& element) const {
    share_range(rows, 100 * cols, threads, [&](Range mine) {
      const Element local = element;  // so that the compiler sees that no store changes it
      for (Index r = mine.begin; r < mine.end; ++r) {
        for (Index c = 0; c < cols; ++c) local(r, c);
      }
    });
  }
};

template <class S>
void run_chunk(const Call<Cpu<S>>& call, const Schedule& schedule, Index chunk, StripWorker<S>& worker) {
  const Sequences& all = call.sequences;
  const auto head_at = [&](Index sequence, Index number, Index part) {
    if (sequence == all.count) return Head{};
    return Head{sequence,
                number,
                call.heads,
                all.queries.of(sequence),
                all.keys.of(sequence),
                chunk,
                part,
                call.problem.keys.strides.tokens <= 64};
  };
  for (Index task = schedule.chunks[chunk].tasks.begin; task < schedule.chunks[chunk].tasks.end; ++task) {
    const Index part = task % schedule.parts;
    const Index sequence = task / (schedule.parts * schedule.groups);
    const Range heads = share(call.heads, schedule.groups, task / schedule.parts % schedule.groups);
    for (Index number = heads.begin; number < heads.end; ++number) {
      const Head head = head_at(sequence, number, part);
      if (head.queries.count == 0) break;
      const Head next = head_at(sequence + (number + 1) / call.heads, (number + 1) % call.heads, part);
      worker.begin(head);
      for (Index n = part; n < head.strips(); n += schedule.parts) {
        const bool last = n + schedule.parts >= head.strips();
        worker.run(head, n, last ? NextStrip{next, part} : NextStrip{head, n + schedule.parts});
      }
      worker.end();
    }
  }
}

/// Runs one pass if the scratch has room for it, and gives what it needs.
template <class S>
kernel::Sizes attend(const kernel::ProblemOn<Cpu<S>>& problem, const Arguments& given) {
  Call<Cpu<S>> call{problem, given};
  const Checks<Cpu<S>> checks(call, true);
  const Index threads = threads_within(given.context.threads);
  const Schedule schedule(call, threads);
  const Index chunks = std::ssize(schedule.chunks);
  const Index count = workers_for(chunks, schedule.cycles, threads);

  const Staging<Cpu<S>, OnThreads> staging(call, {threads});
  Resources<S> resources(call, chunks, schedule.parts, threads);
  const std::size_t shared = call.arena.used();
  std::vector<std::unique_ptr<StripWorker<S>>> workers;
  workers.push_back(std::make_unique<StripWorker<S>>(resources));
  // A plan may be made where fewer threads can start than later, so it counts all.
  const Index counted = given.only_plans ? clamped<Index>(chunks, 1, threads) : count;
  call.sizes = {0, most_saved(call, resources),
                shared + static_cast<std::size_t>(counted) * (call.arena.used() - shared)};
  while (call.runs() && std::ssize(workers) < count)
    workers.push_back(std::make_unique<StripWorker<S>>(resources));
  if (!call.runs()) return call.sizes;

  resources.saves_planes = uses_saved_planes(call);
  const std::vector<Index> order = schedule.order(count);
  share_tasks(chunks, count,
              [&](Index worker, Index n) { run_chunk(call, schedule, order[n], *workers[worker]); });
  resources.finish();
  staging.finish();
  if (resources.saves_planes && !call.backward()) stamp_saved_planes(call);
  return call.sizes;
}

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
