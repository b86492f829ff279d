#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>
#include <string_view>
#include <utility>
#include <vector>

#include "attnpos/core/config.hpp"
#include "attnpos/core/error.hpp"

namespace attnpos {

/// SplitMix64 with its own distributions, since those of <random> differ between standard libraries.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  /// An independent stream named by `label`. This stream does not advance.
  Random fork(std::uint64_t label) const { return Random(mix(mix(state_ + increment) ^ label)); }
  Random fork(std::string_view label) const {
    Random stream = fork(label.size());
    for (const char letter : label) stream = stream.fork(static_cast<unsigned char>(letter));
    return stream;
  }

  std::uint64_t bits() { return mix(state_ += increment); }

  /// Uniform in [0, 1).
  double uniform() { return static_cast<double>(bits() >> 11) * 0x1p-53; }

  /// Uniform in 0 .. count - 1.
  Index below(Index count) {
    require(count > 0, "Random::below: the count must be positive, got ", count);
    return static_cast<Index>(bits() % static_cast<std::uint64_t>(count));
  }

  /// Standard normal, by Box and Muller's transform.
  double normal() {
    const double radius = std::sqrt(-2 * std::log(1 - uniform()));
    return radius * std::cos(2 * std::numbers::pi * uniform());
  }

  /// An index drawn in proportion to `weights`.
  Index choose(const std::vector<double>& weights) {
    double total = 0;
    for (const double weight : weights) total += weight;
    require(is_finite(total) && total > 0, "Random::choose: the weights sum to ", total);
    double remaining = uniform() * total;
    Index chosen = 0;
    for (Index i = 0; i < std::ssize(weights) && remaining >= 0; ++i) {
      if (weights[i] > 0) chosen = i;
      remaining -= weights[i];
    }
    return chosen;
  }

  template <class T>
  void shuffle(std::vector<T>& items) {
    for (Index i = std::ssize(items) - 1; i > 0; --i) std::swap(items[i], items[below(i + 1)]);
  }

 private:
  static constexpr std::uint64_t increment = 0x9e3779b97f4a7c15;

  static std::uint64_t mix(std::uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
  }

  std::uint64_t state_;
};

}  // namespace attnpos
