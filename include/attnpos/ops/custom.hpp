#pragma once

#include <functional>
#include <type_traits>
#include <vector>

#include "attnpos/ops/rearrange.hpp"

namespace attnpos {

/// From the output's gradient, one gradient for each input; an absent tensor stands for zeros.
template <class Backend>
using BackwardPass = std::function<std::vector<Tensor<Backend>>(const Tensor<Backend>& output_gradient)>;

/// An operation with a backward pass of one's own. `output` holds its values, however they were computed: on
/// the host from `to_matrix()`, or on any backend from `stop_gradient(input)`. `backward` computes likewise.
template <class Backend>
Tensor<Backend> custom_operation(const std::vector<std::type_identity_t<Tensor<Backend>>>& inputs,
                                 const Tensor<Backend>& output,
                                 std::type_identity_t<BackwardPass<Backend>> backward) {
  require(output && backward, "custom_operation: it needs an output and a backward pass");
  auto y = detail::derive<Backend>(inputs, detail_state(output).values);
  detail::on_backward(y, [inputs, backward = std::move(backward),
                          recording = detail_state(y).recording.get()](const detail::Values<Backend>& dy) {
    // What `backward` computes from tracked tensors is not itself recorded.
    struct Pause {
      bool& open;
      ~Pause() { open = true; }
    } const pause{recording->open = false};
    const std::vector<Tensor<Backend>> gradients = backward(detail::constant<Backend>(dy));
    require(gradients.size() == inputs.size(), "custom_operation: there are ", inputs.size(),
            " inputs, but the backward pass gave ", gradients.size(), " gradients");
    for (std::size_t n = 0; n < inputs.size(); ++n) {
      if (!gradients[n]) continue;
      require(gradients[n].shape() == inputs[n].shape(), "custom_operation: input ", n, " is ",
              inputs[n].shape(), ", but its gradient is ", gradients[n].shape());
      detail::add_gradient(inputs[n], detail_state(gradients[n]).values);
    }
  });
  return y;
}

}  // namespace attnpos
