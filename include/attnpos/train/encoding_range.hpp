#pragma once

#include <string>

#include "attnpos/train/check_gradients.hpp"

// What `check_encoding` asks of an encoding in float, whose range a formula can leave long before double's.
namespace attnpos::detail {

/// Throws unless the output and all gradients are finite for `tokens` tokens of noise times `size`. Only a
/// few rows are scored, so the time is linear in the tokens. False if the encoding refuses such an input.
template <class Backend>
bool stays_finite(const AnyEncoding<Backend>& encoding, const AttentionOptions& options, Index tokens,
                  double size, std::string& refusal) {
  Attention<AnyEncoding<Backend>, Backend> layer(options, encoding);
  Random random = Random(options.seed).fork("range");
  shake(layer.parameters(), random);
  Indices rows;
  for (Index row = tokens - 1; row >= 0; row -= divide_up(tokens, 6)) rows.insert(rows.begin(), row);
  Tape<Backend> tape;
  const auto x = size * tape.variable(normal_noise(tokens, layer.options().width, random));
  Tensor<Backend> y;
  try {
    y = layer.forward(tape, x, Layout::packed({tokens}).select(rows));
  } catch (const Error& error) {
    refusal = error.what();
    return false;
  }
  const auto require_finite = [&](const Tensor<Backend>& values, const std::string& what) {
    for (const double value : values.to_vector())
      require(is_finite(value), "in float, with ", tokens, " tokens of size ", size, ", ", what, " has ",
              value);
  };
  require_finite(y, "the output");
  tape.backward(sum(y));
  for (const auto& [name, parameter] : layer.parameters())
    require_finite(tape.gradient(parameter), "the gradient of " + name);
  return true;
}

}  // namespace attnpos::detail
