#pragma once

#include <cstring>
#include <new>

#include "attnpos/backend/cuda/options.hpp"
#include "tally.hpp"

// Stands in for the header of the same name, with the host's memory.
namespace attnpos::detail::gpu {

inline bool device_available() { return true; }

/// Fresh memory is full of NaNs, so a read of what no kernel has written shows in the results.
inline void* device_allocate(std::size_t bytes) {
  ++tally.allocations;
  return std::memset(::operator new(bytes), 0xff, bytes);
}
inline void device_release(void* address) noexcept { ::operator delete(address); }

inline void copy_to_device(void* to, const void* host, std::size_t bytes) {
  tally.uploaded_bytes += static_cast<Index>(bytes);
  std::memcpy(to, host, bytes);
}

inline void copy_to_host(void* host, const void* from, std::size_t bytes) {
  ++tally.waits;
  std::memcpy(host, from, bytes);
}

inline int current_device() { return 0; }
inline void hand_over_to(void*) {}

inline void* stream() { return cuda_stream; }

}  // namespace attnpos::detail::gpu
