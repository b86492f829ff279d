#pragma once

#include <utility>

#include "attnpos/kernel/problem.hpp"

namespace attnpos {

/// While it lives, it counts the tiles of all attention that this thread starts on the CPU.
class CountTiles : public kernel::TileCount {
 public:
  CountTiles() : outer_(std::exchange(current(), this)) {}
  CountTiles(const CountTiles&) = delete;
  CountTiles& operator=(const CountTiles&) = delete;
  ~CountTiles() { current() = outer_; }

  static kernel::TileCount*& current() {
    static thread_local kernel::TileCount* innermost = nullptr;
    return innermost;
  }

 private:
  kernel::TileCount* outer_;
};

}  // namespace attnpos
