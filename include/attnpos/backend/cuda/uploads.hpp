#pragma once

#include <array>
#include <cstring>

#include "attnpos/backend/cuda/runtime.hpp"

namespace attnpos::detail::gpu {

/// Pinned memory through which small uploads go, so that they join the queue without waiting for it. A piece
/// is written again only after the device has read it.
class UploadRing {
 public:
  static constexpr std::size_t piece_bytes = std::size_t{1} << 21;

  UploadRing() = default;
  UploadRing(const UploadRing&) = delete;
  UploadRing& operator=(const UploadRing&) = delete;
  ~UploadRing() {
    for (const Piece& piece : pieces_) {
      if (piece.memory != nullptr) static_cast<void>(cudaFreeHost(piece.memory));
      if (piece.read != nullptr) static_cast<void>(cudaEventDestroy(piece.read));
    }
  }

  void upload(void* to, const void* host, std::size_t bytes) {
    if (used_ + bytes > piece_bytes) next_piece();
    const Piece& piece = pieces_[current_];
    std::memcpy(piece.memory + used_, host, bytes);
    check(cudaMemcpyAsync(to, piece.memory + used_, bytes, cudaMemcpyHostToDevice, stream()),
          "copying to the device");
    check(cudaEventRecord(piece.read, stream()), "copying to the device");
    used_ += (bytes + 63) / 64 * 64;
  }

 private:
  struct Piece {
    char* memory = nullptr;
    cudaEvent_t read = nullptr;
  };

  void next_piece() {
    for (Piece& piece : pieces_) {
      if (piece.read == nullptr)
        check(cudaEventCreateWithFlags(&piece.read, cudaEventDisableTiming), "making an event");
      if (piece.memory == nullptr)
        check(cudaMallocHost(&piece.memory, piece_bytes), "allocating pinned memory");
    }
    current_ = (current_ + 1) % pieces_.size();
    check(cudaEventSynchronize(pieces_[current_].read), "running or copying to the device");
    used_ = 0;
  }

  std::array<Piece, 4> pieces_;
  std::size_t current_ = 0;
  std::size_t used_ = piece_bytes;
};

inline void copy_to_device(void* to, const void* host, std::size_t bytes) {
  thread_local std::map<int, UploadRing> rings;  // by device
  if (bytes <= UploadRing::piece_bytes) return rings[current_device()].upload(to, host, bytes);
  check(cudaMemcpyAsync(to, host, bytes, cudaMemcpyHostToDevice, stream()), "copying to the device");
  check(cudaStreamSynchronize(stream()), "running or copying to the device");
}

}  // namespace attnpos::detail::gpu
