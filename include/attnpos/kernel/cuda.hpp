#pragma once

#include "attnpos/kernel.hpp"
#include "attnpos/kernel/arguments.hpp"
#include "attnpos/kernel/cuda/thrust/schedule.hpp"
#include "attnpos/kernel/cuda/tiles/plan.hpp"

// The project's own programs compile the tile kernels apart, for newer devices.
#ifndef ATTNPOS_PRECOMPILED_TILES
#include "attnpos/kernel/cuda/tiles/launchers.hpp"
#endif

// The kernel on a GPU: the tiles on its tensor cores, and strips through thrust and cuBLAS for all else.
namespace attnpos::detail {

namespace gpu {

/// Lays a call out for the tiles, or else for the strips, and calls `then` with that plan.
template <class S, class Then>
void with_plan(Call<Cuda<S>>& call, const Then& then) {
  const auto finish = [&](auto& plan) {
    call.sizes.scratch = call.arena.used();
    then(plan);
  };
  call.sizes.why_not_tiles = "the backend is Cuda<double>";
  if constexpr (Engine<Cuda<S>>::has_tiles) {
    TilePlan tiles(call);
    call.sizes.why_not_tiles = tiles.why_not();
    if (tiles.why_not() == nullptr) return finish(tiles);
  }
  StripPlan<S> strips(call);
  finish(strips);
}

}  // namespace gpu

template <class S>
CheckedProblem<Cuda<S>> Engine<Cuda<S>>::check(const kernel::ProblemOn<Cuda<S>>& problem) {
  return check_problem(problem, false);
}

template <class S>
kernel::Sizes Engine<Cuda<S>>::measure(const CheckedProblem<Cuda<S>>& checked, kernel::Pass pass,
                                       const kernel::Context& context) {
  Call<Cuda<S>> call(checked, {pass, context});
  gpu::with_plan(call, [](const auto&) {});
  return call.sizes;
}

template <class S>
void Engine<Cuda<S>>::run(const CheckedProblem<Cuda<S>>& checked, const Arguments& given) {
  Call<Cuda<S>> call(checked, given);
  bind_arguments(call);
  gpu::with_plan(call, [&](auto& plan) {
    check_room(call);
    plan.run();
  });
}

template <class S>
template <class Bound>
void Engine<Cuda<S>>::sweep(const void* rule, const RuleCalls<S>& calls) {
  if (calls.sweep == Sweep::bounds)
    return rules::find_bounds(*static_cast<const Bound*>(rule), *calls.bounds);
  gpu::launch(calls.stream, calls.count, calls.lanes,
              gpu::SweepLane<S, Bound>{*static_cast<const Bound*>(rule), calls.sweep, calls.each});
}

}  // namespace attnpos::detail
