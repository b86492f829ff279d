#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>
#include <optional>

#include "attnpos/models/decoder.hpp"

namespace attnpos {

struct GenerateOptions {
  Index max_tokens = 32;
  double temperature = 0;  // 0: always the likeliest token
  Index top_k = 0;         // sample among this many of the likeliest; 0: all
  double top_p = 1;        // and among the fewest of those that reach this probability
  std::optional<Index> stop_token = {};
  std::uint64_t seed = 0;
  std::function<void(Index)> on_token = {};  // gets each token as it is drawn
  Indices stop_tokens = {};                  // further ones
  Index max_length = 0;                      // of the prompt and the new tokens together; 0: no limit
};

/// Draws one token from a row of logits.
template <class Scalar>
Index sample_token(const HostMatrix<Scalar>& logits, const GenerateOptions& options, Random& random) {
  require(options.temperature >= 0 && options.top_k >= 0 && options.top_p > 0 && options.top_p <= 1,
          "sampling needs temperature >= 0, top_k >= 0 and 0 < top_p <= 1; got ", options.temperature, ", ",
          options.top_k, " and ", options.top_p);
  require(logits.rows() == 1 && logits.cols() > 0, "sampling needs one row of logits, got ",
          Shape{logits.rows(), logits.cols()});
  require(!logits.hasNaN(), "sampling: the logits hold NaN");
  Indices order(static_cast<std::size_t>(logits.size()));
  std::iota(order.begin(), order.end(), 0);
  const Index kept = options.temperature == 0 ? 1
                     : options.top_k > 0      ? (std::min)(options.top_k, logits.size())
                                              : logits.size();
  std::partial_sort(order.begin(), order.begin() + kept, order.end(),
                    [&](Index a, Index b) { return logits(a) != logits(b) ? logits(a) > logits(b) : a < b; });
  const auto peak = static_cast<double>(logits(order[0]));
  require(is_finite(peak) || (peak > 0 && kept == 1), "sampling: the greatest logit is ", peak, ", at token ",
          order[0]);
  if (kept == 1) return order[0];

  std::vector<double> weights;
  for (Index n = 0; n < kept; ++n)
    weights.push_back(std::exp((static_cast<double>(logits(order[n])) - peak) / options.temperature));
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  // Shares that reach top_p but for the logits' rounding do reach it.
  const double rounding =
      options.top_p < 1 ? 4 * static_cast<double>(std::numeric_limits<Scalar>::epsilon()) * total : 0;
  double missing = options.top_p * total - weights[0];
  for (Index n = 1; n < kept; ++n) {
    if (missing <= rounding) weights[n] = 0;
    missing -= weights[n];
  }
  return order[random.choose(weights)];
}

/// The tokens that follow `prompt`, up to and including a stop token.
template <class Encoding, class Backend>
Indices generate(const Decoder<Encoding, Backend>& model, const Indices& prompt,
                 const GenerateOptions& options = {}) {
  require(!prompt.empty(), "generate: the prompt needs at least one token");
  require(options.max_tokens >= 0, "generate: max_tokens must not be negative, got ", options.max_tokens);
  Random random = Random(options.seed).fork("generate");
  require(options.max_length == 0 || std::ssize(prompt) < options.max_length, "generate: the prompt has ",
          prompt.size(), " tokens, which leaves none under max_length ", options.max_length);
  const Index most = options.max_length > 0
                         ? (std::min)(options.max_tokens, options.max_length - std::ssize(prompt))
                         : options.max_tokens;
  Cache<Backend> cache = model.options().window > 0 ? Cache<Backend>::windowed() : Cache<Backend>();
  const auto stops = [&](Index token) {
    return token == options.stop_token ||
           std::count(options.stop_tokens.begin(), options.stop_tokens.end(), token) > 0;
  };
  Indices tokens;
  while (std::ssize(tokens) < most && (tokens.empty() || !stops(tokens.back()))) {
    tokens.push_back(sample_token(model.next_logits(tokens.empty() ? prompt : Indices{tokens.back()}, cache),
                                  options, random));
    if (options.on_token) options.on_token(tokens.back());
  }
  return tokens;
}

}  // namespace attnpos
