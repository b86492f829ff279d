#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

#include "attnpos/core/random.hpp"

namespace attnpos {

/// Which examples make up the batch of each step: every example once per epoch, in an order that depends
/// only on the seed and the epoch. A step number is therefore a complete position in the data.
class BatchOrder {
 public:
  BatchOrder(Index examples, Index batch_size, std::uint64_t seed)
      : examples_(examples), batch_size_(batch_size), random_(Random(seed).fork("batches")) {
    require(examples > 0 && batch_size > 0, "BatchOrder: examples and batch size must be positive, got ",
            examples, " and ", batch_size);
    constexpr Index most = Index{1} << 32;  // their order is held in memory
    require(examples <= most, "BatchOrder: ", examples, " examples are above the limit of ", most);
  }

  Index steps_per_epoch() const { return divide_up(examples_, batch_size_); }

  Indices at(Index step) {
    require(step >= 0, "BatchOrder: the step must not be negative, got ", step);
    if (const Index epoch = step / steps_per_epoch(); epoch != epoch_) {
      order_.resize(static_cast<std::size_t>(examples_));
      std::iota(order_.begin(), order_.end(), 0);
      random_.fork(static_cast<std::uint64_t>(epoch)).shuffle(order_);
      epoch_ = epoch;
    }
    const Index first = step % steps_per_epoch() * batch_size_;
    return {order_.begin() + first, order_.begin() + first + detail::smaller(batch_size_, examples_ - first)};
  }

 private:
  Index examples_;
  Index batch_size_;
  Random random_;
  Index epoch_ = -1;
  Indices order_;
};

}  // namespace attnpos
