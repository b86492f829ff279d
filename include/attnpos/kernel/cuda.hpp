#pragma once

#include "attnpos/kernel.hpp"
#include "attnpos/kernel/cuda/thrust/schedule.hpp"
#include "attnpos/kernel/cuda/tiles/plan.hpp"

// The project's own programs compile the tile kernels apart, for newer devices.
#ifndef ATTNPOS_PRECOMPILED_TILES
#include "attnpos/kernel/cuda/tiles/launchers.hpp"
#endif

// The kernel on a GPU: the tiles on its tensor cores, and strips through thrust and cuBLAS for all else.
namespace attnpos::detail {

template <class S>
kernel::Sizes Engine<Cuda<S>>::run(const kernel::ProblemOn<Cuda<S>>& problem, const Arguments& given) {
  Call<Cuda<S>> call{problem, given};
  const Checks<Cuda<S>> checks(call, false);
  call.sizes.why_not_tiles = "the backend is Cuda<double>";
  if constexpr (has_tiles) {
    gpu::TilePlan tiles(call);
    call.sizes.why_not_tiles = tiles.why_not();
    if (tiles.why_not() == nullptr) tiles.run();
  }
  if (call.sizes.why_not_tiles != nullptr) gpu::attend_by_strips(call);
  call.sizes.scratch = call.arena.used();
  return call.sizes;
}

template <class S>
template <class Bound>
void Engine<Cuda<S>>::sweep(const void* rule, const RuleCalls<S>& calls) {
  gpu::launch(calls.stream, calls.count, calls.lanes,
              gpu::SweepLane<S, Bound>{*static_cast<const Bound*>(rule), calls.sweep, calls.each});
}

}  // namespace attnpos::detail
