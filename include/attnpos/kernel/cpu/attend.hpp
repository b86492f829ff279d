#pragma once

#include <memory>
#include <tuple>
#include <vector>

#include "attnpos/kernel/arguments.hpp"
#include "attnpos/kernel/cpu/key_term.hpp"
#include "attnpos/kernel/cpu/pair_term.hpp"
#include "attnpos/kernel/cpu/query_term.hpp"
#include "attnpos/kernel/cpu/row_worker.hpp"
#include "attnpos/kernel/cpu/rule_term.hpp"
#include "attnpos/kernel/cpu/saved_planes.hpp"
#include "attnpos/kernel/cpu/schedule.hpp"
#include "attnpos/kernel/cpu/strip_worker.hpp"
#include "attnpos/kernel/cpu/walk_term.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

template <class S, TermKind Kind>
const TermCode<Cpu<S>>* code_of() {
  using Each = std::tuple<PairStrips<S>, QueryStrips<S>, KeyStrips<S>, RuleStrips<S>, WalkStrips<S>>;
  using Strips = std::tuple_element_t<static_cast<std::size_t>(Kind), Each>;
  static constexpr TermCode<Cpu<S>> code{
      [](const TermStart<S>& from) -> StripTerm<S>* { return new Strips(from); }};
  return &code;
}

/// One pass. Making it lays out the scratch, and writes nothing.
template <class S>
class Execution {
 public:
  explicit Execution(Call<Cpu<S>>& call)
      : call_(call),
        threads_(threads_within(call.given.context.threads)),
        by_rows_(!call.backward() && RowWorker<S>::serves(call)),
        schedule_(call, threads_, by_rows_),
        resources_(call, schedule_, threads_),
        tokens_(call) {
    if (Prover<S>::serves(resources_)) call.lay_out_blocks();
    const std::size_t shared = call.arena.used();
    add_worker();
    // More threads may be able to start later than now, so there is room for all.
    const auto most_workers =
        static_cast<std::size_t>(clamped<Index>(std::ssize(schedule_.chunks), 1, threads_));
    call.sizes = {0, RowWorker<S>::serves(call) || schedule_.segments > 1 ? 0 : most_saved(call, resources_),
                  shared + most_workers * (call.arena.used() - shared)};
  }

  void run() {
    const Index chunks = std::ssize(schedule_.chunks);
    const Index count = resources_.gradients.tangled() ? 1 : workers_for(chunks, schedule_.cycles, threads_);
    while (std::ssize(workers_) < count) add_worker();
    resources_.saves_planes = uses_saved_planes(call_);
    tokens_.find();
    call_.find_blocks([](const BoundBlocks<S>& find) {
      for (Index row = 0; row < find.rows(); ++row) {
        for (Index block = 0; block < find.per_row(); ++block) find(row, block);
      }
    });
    resources_.gradients.start();
    const std::vector<Index> order = schedule_.order(count);
    for (Index round = 0; round < schedule_.rounds; ++round)
      share_tasks(chunks, count,
                  [&](Index worker, Index n) { run_chunk(round, order[n], *workers_[worker]); });
    for (const auto& [term, read] : resources_.stray_reads) refuse(*term, read);
    resources_.gradients.finish();
    if (resources_.saves_planes && !call_.backward()) stamp_saved_planes(call_);
  }

 private:
  [[gnu::cold]] static void refuse(const kernel::Term<Cpu<S>>& term, const StrayRead& read) {
    if (read.input < 0) return;
    const kernel::Axes n = term.inputs[read.input].first.shape;
    throw_error("a rule reads index ", read.index, " along an axis of ", n.*each_axis[read.axis],
                " entries, in its table of ", n, ", for batch ", read.batch, ", head ", read.head,
                ", query row ", read.query_row, " and key row ", read.key_row,
                ". Clamp the index, or hide that pair in an earlier term");
  }

  void add_worker() {
    if (by_rows_) {
      workers_.push_back(
          std::make_unique<RowWorker<S>>(resources_, divide_up(call_.heads, schedule_.groups)));
    } else {
      workers_.push_back(std::make_unique<StripWorker<S>>(resources_));
    }
  }

  void run_chunk(Index round, Index chunk, Worker& worker) const {
    const Range tasks = schedule_.chunks[chunk].tasks;
    Head next = first_head(schedule_.task(round, tasks.begin), chunk);
    for (Index number = tasks.begin; number < tasks.end; ++number) {
      const Schedule::Task task = schedule_.task(round, number);
      const Head head = std::exchange(next, first_head(schedule_.task(round, number + 1), chunk));
      if (call_.backward()) resources_.gradients.start(head, task.heads);
      if (!call_.backward() && task.segment == 0 && task.part == 0) clear_padding(head, task.heads);
      if (head.query_rows.size() > 0) worker.run(head, task.heads, schedule_.parts, next);
    }
  }

  Head first_head(const Schedule::Task& task, Index chunk) const {
    const Sequences& all = call_.sequences;
    if (task.sequence == all.count) return {.of = call_.heads};
    Head head{task.sequence, task.heads.begin, call_.heads, tokens_.queries(task.sequence),
              tokens_.keys(task.sequence)};
    head.chunk = chunk;
    head.part = task.part;
    head.query_rows = {first_query(head, task.segment), first_query(head, task.segment + 1)};
    if (head.query_rows.size() == 0) return head;
    const Range places = all.places_of(head.queries, head.keys, head.query_rows);
    const Range reach{all.mask.first_key(places.begin), all.mask.end_key(places.end - 1, head.keys.count)};
    if (reach.size() > 0) head.reach = reach;
    return head;
  }

  /// Where there are segments, places never fall, and rise by one at most.
  Index first_query(const Head& head, Index segment) const {
    if (segment == 0 || head.queries.count == 0) return 0;
    if (segment >= schedule_.segments) return head.queries.count;
    const auto place = [&](Index query) { return call_.sequences.place(head.queries, head.keys, query); };
    const Index wanted = place(0) + segment * schedule_.segment_places;
    Range open{0, head.queries.count};
    while (open.size() > 0) {
      const Index middle = open.begin + open.size() / 2;
      open = place(middle) < wanted ? Range{middle + 1, open.end} : Range{open.begin, middle};
    }
    return open.begin;
  }

  /// Queries that are padding give zeros, and see nothing.
  void clear_padding(const Head& first, Range heads) const {
    const Tokens& queries = first.queries;
    const S nothing = minus_infinity<S>();
    for (Index head = heads.begin; queries.count < queries.room && head < heads.end; ++head) {
      const auto clear =
          [&, output = HostRows<S>(call_.output, queries.all_slots(), head, call_.heads)](Range slots) {
            output.clear(slots);
            if (call_.problem.lse && slots.size() > 0)
              HostRows<S>(call_.problem.lse, queries.all_slots(), head, call_.heads)
                  .write(slots, {&nothing, slots.size(), 1, 0});
          };
      Index free = 0;
      for (Index n = 0; n < queries.count; ++n) {
        clear({free, queries.slot(n)});
        free = queries.slot(n) + 1;
      }
      clear({free, queries.room});
    }
  }

  Call<Cpu<S>>& call_;
  Index threads_;
  bool by_rows_;
  Schedule schedule_;
  Resources<S> resources_;
  RealTokens tokens_;
  std::vector<std::unique_ptr<Worker>> workers_;
};

template <class S>
kernel::Sizes measure(const CheckedProblem<Cpu<S>>& checked, kernel::Pass pass,
                      const kernel::Context& context) {
  Call<Cpu<S>> call(checked, {pass, context});
  const Execution<S> laid_out(call);
  return call.sizes;
}

template <class S>
void attend(const CheckedProblem<Cpu<S>>& checked, const Arguments& given) {
  Call<Cpu<S>> call(checked, given);
  bind_arguments(call);
  Execution<S> execution(call);
  check_room(call);
  execution.run();
}

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
