#pragma once

#include <atomic>
#include <cstdint>
#include <cstring>

#include "attnpos/kernel/cpu/resources.hpp"

// Of short sequences the forward pass may save each strip's planes. Otherwise the backward pass computes them
// again, which keeps memory linear. A stamp follows the planes, and ties them to the output that came of
// them.
namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

using Stamp = std::uint64_t;

template <class S>
std::size_t most_saved(const Call<Cpu<S>>& call, const Resources<S>& resources) {
  if (!resources.can_save || call.sequences.keys.most > (call.output.shape.size <= 32 ? 192 : 128)) return 0;
  const Index strips =
      call.sequences.count * call.heads * divide_up(call.sequences.queries.most, strip_lanes);
  return static_cast<std::size_t>(strips * resources.kept_rows * strip_lanes) * sizeof(S) + sizeof(Stamp);
}

/// Hashes the room that is taken, and the first number of each row of the output.
template <class S>
Stamp stamp_of(const Call<Cpu<S>>& call) {
  const kernel::View& output = call.given.output;
  const kernel::Axes n = output.shape, step = output.strides;
  const Index bytes = bytes_of(output.type);
  std::atomic<Stamp> hash = call.sizes.most_saved;
  share_range(n.batch, 10 * n.heads * n.tokens, threads_within(call.given.context.threads), [&](Range mine) {
    Stamp sum = 0;
    auto factor = static_cast<Stamp>(2 * mine.begin * n.tokens * n.heads + 1);  // odd, and each row's own
    for (Index batch = mine.begin; batch < mine.end; ++batch) {
      const char* const first = static_cast<const char*>(output.data) + batch * step.batch * bytes;
      for (Index token = 0; token < n.tokens; ++token) {
        for (Index head = 0; head < n.heads; ++head, factor += 2) {
          const char* const number = first + (token * step.tokens + head * step.heads) * bytes;
          std::uint32_t bits = 0;
          bytes == 2 ? std::memcpy(&bits, number, 2) : std::memcpy(&bits, number + bytes - 4, 4);
          sum += factor * (bits + Stamp{1});
        }
      }
    }
    hash += sum;
  });
  return hash;
}

template <class S>
std::byte* place_of_stamp(const Call<Cpu<S>>& call) {
  return call.saved() + call.sizes.most_saved - sizeof(Stamp);
}

/// Forward: whether there is room for the planes. Backward: whether that forward pass has filled it.
template <class S>
bool uses_saved_planes(const Call<Cpu<S>>& call) {
  if (call.sizes.most_saved == 0 || call.given.saved.size() < call.sizes.most_saved) return false;
  if (!call.backward()) return true;
  const Stamp stamp = stamp_of(call);
  return std::memcmp(place_of_stamp(call), &stamp, sizeof stamp) == 0;
}

/// Once the output is complete.
template <class S>
void stamp_saved_planes(const Call<Cpu<S>>& call) {
  const Stamp stamp = stamp_of(call);
  std::memcpy(place_of_stamp(call), &stamp, sizeof stamp);
}

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
