#pragma once

#include <vector>

#include "attnpos/attention/function.hpp"
#include "support/backend.hpp"

namespace attnpos::benchmarks {

using examples::Backend;

struct AttentionInputs {
  Tensor<Backend> q, k, v, output_gradient;
  Layout layout;

  /// Leaves the gradients on the tape, and returns the output, q, k and v as the tape knows them.
  template <class Function>
  std::vector<Tensor<Backend>> forward_and_backward(const Function& attend, Tape<Backend>& tape) const {
    tape.clear();
    std::vector<Tensor<Backend>> x{{}, tape.variable(q), tape.variable(k), tape.variable(v)};
    x[0] = attend.forward(tape, x[1], x[2], x[3], {layout, x[2]});  // the keys stand in for the layer's input
    tape.backward(x[0], output_gradient);
    return x;
  }
};

}  // namespace attnpos::benchmarks
