#pragma once

#include <functional>
#include <span>
#include <vector>

#include "attnpos/core/tape.hpp"

namespace attnpos {

/// Some examples of a batch. `first_example` keeps their dropout masks those of the whole batch.
struct Shard {
  Indices examples;
  Index first_example = 0;
};

/// The processes that train one model together; by default this one alone. `Mpi` makes others.
struct Ranks {
  Index rank = 0;
  Index count = 1;
  /// Replaces each number by its sum over the ranks. All ranks make the same calls in the same order.
  std::function<void(std::span<float>)> sum_floats = [](std::span<float>) {};
  std::function<void(std::span<double>)> sum_doubles = [](std::span<double>) {};

  void sum(std::span<float> numbers) const { sum_floats(numbers); }
  void sum(std::span<double> numbers) const { sum_doubles(numbers); }

  /// Rank 0's `value`, of at most 53 bits, on every rank.
  Index from_first(Index value) const {
    double number = rank == 0 ? static_cast<double>(value) : 0;
    sum({&number, 1});
    return static_cast<Index>(number);
  }

  /// This rank's part of a batch. It is empty on some ranks if they outnumber the examples.
  Shard shard(const Indices& batch) const {
    const detail::Range mine = detail::share(std::ssize(batch), count, rank);
    return {{batch.begin() + mine.begin, batch.begin() + mine.end}, mine.begin};
  }
};

/// A shard's mean loss, and how many targets it is the mean of. With none, `mean` may be absent.
template <class Backend>
struct ShardLoss {
  Tensor<Backend> mean = {};
  Index targets = 0;
};

namespace detail {

/// Replaces compact matrices by their sums over the ranks, in one exchange through the host's memory.
template <class Backend>
void sum_over_ranks(const Ranks& ranks, const std::vector<View<Backend>>& matrices,
                    std::vector<typename Backend::Scalar>& host) {
  const auto for_each_matrix = [&](const auto& body) {
    std::size_t at = 0;
    for (const View<Backend>& matrix : matrices) {
      const auto size = static_cast<std::size_t>(matrix.rows * matrix.cols);
      host.resize(larger(host.size(), at + size));
      body(matrix.data, host.data() + at, size * sizeof(*matrix.data));
      at += size;
    }
    return at;
  };
  const std::size_t size = for_each_matrix(
      [](auto* own, auto* shared, std::size_t bytes) { Backend::download(shared, own, bytes); });
  ranks.sum(std::span(host).first(size));
  for_each_matrix([](auto* own, auto* shared, std::size_t bytes) { Backend::upload(own, shared, bytes); });
}

}  // namespace detail
}  // namespace attnpos
