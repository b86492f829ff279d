#pragma once

#include <cmath>

#include "attnpos/attention/encoding.hpp"

namespace attnpos {

/// A low-rank projection of the layer's input, then a causal convolution of each channel alone.
template <class Backend>
class ShortConvolution {
 public:
  ShortConvolution(const EncodingScope<Backend>& scope, Index rank, Index channels, Index width)
      : down_(scope.child("down"),
              {scope.attention.width, checked_size("the projection's rank", rank), false}),
        up_(scope.child("up"), {rank, channels, false}),
        taps_(scope.parameter("taps", {width, channels},
                              init::uniform(std::pow(static_cast<double>(width), -0.5)))) {}

  /// Row n of the taps multiplies the token n places back.
  Tensor<Backend> operator()(const Tensor<Backend>& x, const Tokens<Backend>& tokens) const {
    const auto narrow = down_(tokens.tape, x);
    const auto tap = [&](Index n) { return slice(tokens.use(taps_), n, 0, {1, taps_.shape().cols}); };
    auto y = up_(tokens.tape, narrow) * tap(0);
    for (Index n = 1; n < taps_.shape().rows; ++n)
      y = y + up_(tokens.tape, tokens.earlier(narrow, n)) * tap(n);
    return y;
  }

 private:
  Linear<Backend> down_, up_;
  Parameter<Backend> taps_;
};

}  // namespace attnpos
