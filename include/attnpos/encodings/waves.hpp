#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "attnpos/attention/encoding.hpp"
#include "attnpos/ops/rotate.hpp"

// Shared by the sinusoidal and rotary encodings.
namespace attnpos::detail {

/// base^(-2k / size) for each pair of `size` channels.
inline std::vector<double> geometric_frequencies(double base, Index size) {
  require(is_finite(base) && base > 1, "the base of the frequencies must be above 1, got ", base);
  std::vector<double> frequencies;
  for (Index k = 0; 2 * k < size; ++k)
    frequencies.push_back(std::pow(base, -2 * static_cast<double>(k) / static_cast<double>(size)));
  return frequencies;
}

template <class Backend>
struct TokenWaves {
  Tensor<Backend> table;  // one row per distinct position
  Indices rows;           // of each token

  TokenWaves(const Tensor<Backend>& x, const Indices& positions, const std::vector<double>& frequencies,
             double amplitude)
      : rows(positions) {
    std::vector<double> distinct(positions.begin(), positions.end());
    if (!positions.empty()) {
      const auto [least, most] = std::minmax_element(positions.begin(), positions.end());
      const bool repeats = *most - *least < std::ssize(positions);
      if (repeats) {
        distinct.clear();
        for (Index p = *least; p <= *most; ++p) distinct.push_back(static_cast<double>(p));
      }
      for (Index t = 0; t < std::ssize(rows); ++t) rows[t] = repeats ? positions[t] - *least : t;
    }
    table = waves(workspace_of(x), distinct, frequencies, amplitude);
  }
};

}  // namespace attnpos::detail
