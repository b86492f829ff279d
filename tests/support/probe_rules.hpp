#pragma once

#include "attnpos/ops/score_rule.hpp"

namespace attnpos::testing {

/// score -= rate_h * (sum of sigmoid(s_ik) over k = j..i)
struct Fading {
  ATTNPOS_HOST_DEVICE auto step(auto pair, auto /*rate*/) const { return sigmoid(pair.content); }
  ATTNPOS_HOST_DEVICE auto score(auto pair, auto sum, auto rate) const { return pair.score - rate * sum; }
};

/// Uses every function, and each input in both the step and the score.
struct Everything {
  ATTNPOS_HOST_DEVICE auto step(auto pair, auto of_query, auto of_key, auto product) const {
    return tanh(pair.score * of_key + product) / (1 + of_query * of_query);
  }
  ATTNPOS_HOST_DEVICE auto score(auto pair, auto sum, auto of_query, auto of_key, auto product) const {
    const auto bounded =
        minimum(maximum(sum, -2), exp(tanh(of_key))) + log(softplus(of_query) + abs(pair.distance));
    return hide(pair.offset == 2 || (pair.offset < -3 && !(pair.offset != -5)),
                where(pair.offset >= 4, bounded, pair.content - bounded) + sqrt(1 + product * product) +
                    pair.score / 2);
  }
};

/// No shortcut fits it: its steps have either sign and go beyond 1, and its sum is used beside two curves.
struct Wild {
  static constexpr bool exclusive = true;
  ATTNPOS_HOST_DEVICE static auto step(auto pair, auto /*z*/, auto /*bias*/) {
    return 0.4 + 2.5 * sin(pair.content);
  }
  ATTNPOS_HOST_DEVICE static auto score(auto pair, auto sum, auto z, auto bias) {
    return pair.score + z(sum) * cos(sum / 8) + bias(pair.offset / 2 + 3.25) +
           log_sigmoid(pow(1 + abs(sum), 0.3) - floor(pair.offset / 4) / 9);
  }
};

/// A mask, a decay, and a bump where the score comes back.
struct Shaping {
  double window, sinks, bump_at, bump;

  ATTNPOS_HOST_DEVICE auto score(auto pair, auto slope, auto query_document, auto key_document,
                                 auto slot) const {
    const auto near_bump = (pair.distance - bump_at) / 20;
    return hide(query_document != key_document || (abs(pair.offset) >= window && slot >= sinks),
                pair.score - slope * abs(pair.distance) + bump * exp(-pow(near_bump, 2)));
  }
};

/// A decay by a sum, with a mask of its own.
template <Weights Kind>
struct Summing {
  double by_content, window;

  static constexpr Weights weights = Kind;
  static constexpr bool exclusive = Kind == Weights::softmax;
  ATTNPOS_HOST_DEVICE auto step(auto pair, auto of_key) const {
    return of_key + by_content * softplus(minimum(pair.score, 10));
  }
  ATTNPOS_HOST_DEVICE auto score(auto pair, auto sum, auto /*of_key*/) const {
    return hide(abs(pair.offset) >= window,
                (Kind == Weights::exp ? 1 : 0) * (minimum(pair.score, 10) - pair.score) + pair.score - sum);
  }
};

/// What Combine does in a file that compiles device code, for heads up to 32.
void fuse_soft_cap_and_cope();

}  // namespace attnpos::testing
