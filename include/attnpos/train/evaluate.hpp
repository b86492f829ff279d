#pragma once

#include <functional>
#include <numeric>
#include <type_traits>

#include "attnpos/backend/cpu.hpp"
#include "attnpos/train/ranks.hpp"

namespace attnpos {

/// Calls `score(tape, examples)` on the examples 0 to count - 1 in order, `batch_size` at a time, with no
/// gradients and no dropout.
template <class Backend = Cpu<float>>
void for_each_batch(Index count, Index batch_size,
                    const std::type_identity_t<std::function<void(Tape<Backend>&, const Indices&)>>& score) {
  require(count >= 0 && batch_size > 0, "evaluation: cannot take ", count, " examples in batches of ",
          batch_size);
  Tape<Backend> tape(Gradients::off);
  for (Index first = 0; first < count;) {
    Indices examples(static_cast<std::size_t>(detail::smaller(batch_size, count - first)));
    std::iota(examples.begin(), examples.end(), first);
    score(tape, examples);
    first += std::ssize(examples);
  }
}

/// The mean of `loss(tape, examples)` over those batches. If it gives a tensor, each batch counts as much as
/// it has examples; if a ShardLoss, as much as it has targets.
template <class Backend = Cpu<float>, class Loss>
double mean_over_batches(Index count, Index batch_size, const Loss& loss) {
  double total = 0;
  Index targets = 0;
  for_each_batch<Backend>(count, batch_size, [&](Tape<Backend>& tape, const Indices& examples) {
    ShardLoss<Backend> part;
    if constexpr (std::is_same_v<decltype(loss(tape, examples)), ShardLoss<Backend>>) {
      part = loss(tape, examples);
    } else {
      part = {loss(tape, examples), std::ssize(examples)};
    }
    if (part.targets > 0) total += static_cast<double>(part.mean.item()) * static_cast<double>(part.targets);
    targets += part.targets;
  });
  require(targets > 0, "evaluation: there is no target to score in ", count, " examples");
  return total / static_cast<double>(targets);
}

}  // namespace attnpos
