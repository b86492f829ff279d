#pragma once

#include "attnpos/core/index.hpp"

// What the stand-in for a device has been asked to do on this thread, for the tests.
namespace attnpos::detail::gpu {

struct Tally {
  Index allocations = 0;
  Index waits = 0;  // for the queue to empty
  Index uploaded_bytes = 0;
  Index launches = 0;
  Index threads = 0;
  void* stream = nullptr;  // of the latest launch
};

inline thread_local Tally tally;
/// In which the emulation runs a block's threads.
inline thread_local unsigned emulated_order = 0;
/// The most that a block may have: an H100's, unless a test says otherwise.
inline thread_local int emulated_shared_bytes = 227 * 1024;

inline void note_launch(void* stream, Index threads) {
  ++tally.launches;
  tally.threads += threads;
  tally.stream = stream;
}

}  // namespace attnpos::detail::gpu
