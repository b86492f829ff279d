#pragma once

#include <memory>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "attnpos/core/gradient.hpp"
#include "attnpos/core/parameters.hpp"

namespace attnpos {

enum class Gradients { on, off };

/// Records the operations on its tensors and holds their gradients. It also pools their memory, so keep
/// one tape and `clear` it between steps. A tape belongs to one thread at a time.
template <class Backend>
class Tape {
 public:
  [[gnu::noinline]] explicit Tape(Gradients gradients = Gradients::on) : gradients_(gradients) {}
  /// For one call of a model: its memory comes from the model's pool, so the next such tape finds it again.
  [[gnu::noinline]] Tape(Gradients gradients, const Parameters<Backend>& model) : gradients_(gradients) {
    recording_->workspace = detail_state(model).workspace;
    if constexpr (!Backend::host_memory) recording_->workspace = Backend::pool_for(recording_->workspace);
  }

  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;
  [[gnu::noinline]] ~Tape() {
    constexpr std::size_t most_idle = std::size_t{256} << 20;  // for the next call of a model
    recording_->forget();
    recording_->open = false;
    Backend::host_memory ? recording_->workspace.settle(most_idle) : recording_->workspace.settle();
  }

  bool records() const { return gradients_ == Gradients::on; }

  friend const detail::Workspace<Backend>& detail_workspace(const Tape& tape) {
    return tape.recording_->workspace;
  }

  friend detail::Recording<Backend>& detail_recording(const Tape& tape) { return *tape.recording_; }

  /// The parameter as a tensor of this tape. An absent one gives an absent tensor, and a frozen one a
  /// constant.
  [[gnu::noinline]] Tensor<Backend> use(const Parameter<Backend>& parameter) {
    if (!parameter) return {};
    if (parameter.frozen()) return constant(parameter.value());
    Tensor<Backend>& used = used_[detail::read(parameter.value()).data];
    if (!used) used = attach(detail_state(parameter.value()), records());
    return used;
  }

  /// An input whose gradient is wanted.
  Tensor<Backend> variable(const Tensor<Backend>& tensor) { return new_variable(detail_state(tensor)); }
  template <class Derived>
  Tensor<Backend> variable(const Eigen::DenseBase<Derived>& matrix) {
    return new_variable({detail::upload_matrix(recording_->workspace, matrix), {}, {}});
  }

  /// An input without a gradient.
  Tensor<Backend> constant(const Tensor<Backend>& tensor) const {
    return attach(detail_state(tensor), false);
  }
  template <class Derived>
  Tensor<Backend> constant(const Eigen::DenseBase<Derived>& matrix) {
    return attach({detail::upload_matrix(recording_->workspace, matrix), {}, {}}, false);
  }

  /// A constant that reads a matrix in place if its rows are contiguous, and else copies it. The matrix must
  /// stay as it is for as long as the tensor, or a backward pass through it, is in use.
  template <class Derived>
  Tensor<Backend> borrow(const Eigen::DenseBase<Derived>& matrix) {
    const auto values = detail::rows_in_place<Backend>(matrix.derived());
    return values ? attach({values, {}, {}}, false) : constant(matrix);
  }

  /// Sends `gradient` back from `output` through everything recorded, which is then forgotten.
  /// The gradients of parameters add up over calls until `clear`.
  [[gnu::noinline]] void backward(const Tensor<Backend>& output, const Tensor<Backend>& gradient) {
    require(output.tracked() && detail_state(output).recording == recording_,
            "backward: the tensor does not depend on a parameter or variable that this tape records; a "
            "frozen one does not count");
    require(gradient.shape() == output.shape(), "backward: the output is ", output.shape(),
            ", but its gradient is ", gradient.shape());
    require_unchanged_since(detail_state(output).first_step);
    require(!recording_->backward_steps.empty(),
            "backward: nothing is recorded; each forward pass allows one backward pass");
    detail::add_gradient(output, compact(detail_state(gradient).values));
    recording_->run_back_to(0);
    recording_->forget();
  }

  void backward(const Tensor<Backend>& loss) {
    require(loss.size() == 1, "backward: a loss is 1 x 1, got ", loss.shape());
    const typename Backend::Scalar one = 1;
    backward(loss, detail::constant<Backend>(recording_->workspace.upload(&one, 1, 1)));
  }

  /// Whether a backward pass has reached the parameter since `clear`.
  bool reached(const Parameter<Backend>& parameter) const {
    const auto used = used_.find(detail::read(parameter.value()).data);
    return used != used_.end() && used->second.tracked() && *detail_state(used->second).gradient;
  }

  /// The gradient of a variable; zeros if none reached it.
  Tensor<Backend> gradient(const Tensor<Backend>& variable) const {
    require(variable.tracked(), "gradient: the tensor is a constant; make it with Tape::variable");
    const auto& found = *detail_state(variable).gradient;
    return detail::constant<Backend>(found ? found
                                           : recording_->workspace.zeros(variable.rows(), variable.cols()));
  }

  Tensor<Backend> gradient(const Parameter<Backend>& parameter) const {
    const auto used = used_.find(detail::read(parameter.value()).data);
    if (used != used_.end()) return gradient(used->second);
    return detail::constant<Backend>(
        recording_->workspace.zeros(parameter.shape().rows, parameter.shape().cols));
  }

  /// Dropout is off until this is called. Masks are a function of the seed, the step and the place.
  void enable_dropout(std::uint64_t seed, Index step) {
    dropout_ = Random(seed).fork("dropout").fork(static_cast<std::uint64_t>(step));
  }
  friend void detail_set_dropout(Tape& tape, const std::optional<Random>& stream) { tape.dropout_ = stream; }
  const std::optional<Random>& dropout_stream() const { return dropout_; }

  /// Forgets operations and gradients and turns dropout off. The memory stays for the next step.
  [[gnu::noinline]] void clear() {
    recording_->forget();
    // A variable or a parameter that the caller still holds stays on the tape, with no gradient.
    const auto drop_gradient = [](const std::shared_ptr<detail::Values<Backend>>& gradient) {
      if (gradient) *gradient = {};
      return gradient.use_count() <= 1;
    };
    std::erase_if(used_,
                  [&](const auto& entry) { return drop_gradient(detail_state(entry.second).gradient); });
    std::erase_if(variables_, [&](const auto& weak) { return drop_gradient(weak.lock()); });
    dropout_.reset();
    recording_->workspace.settle();
  }

 private:
  [[gnu::noinline]] Tensor<Backend> attach(const detail::TensorState<Backend>& source, bool tracked) const {
    auto gradient = tracked ? std::make_shared<detail::Values<Backend>>() : nullptr;
    return Tensor<Backend>(
        detail::TensorState<Backend>{source.values, recording_, std::move(gradient), source.revision});
  }

  detail::Values<Backend> compact(const detail::Values<Backend>& values) const {
    if (values.stride == values.cols) return values;
    auto copy = recording_->workspace.allocate(values.rows, values.cols);
    Backend::copy(copy.view(), values.view());
    return copy;
  }

  Tensor<Backend> new_variable(const detail::TensorState<Backend>& source) {
    auto tensor = attach(source, records());
    if (records()) variables_.emplace_back(detail_state(tensor).gradient);
    return tensor;
  }

  void require_unchanged_since(Index step) const {
    require(
        step >= recording_->forgotten,
        "backward: the tensor comes from operations that an earlier backward or clear has forgotten; each "
        "forward pass allows one backward pass. Add the losses up first, or run the forward pass again");
    for (const auto& read : recording_->reads) {
      require(read.step < step || read.count == read.parameter->count, "backward: the parameter ",
              read.parameter->name,
              " has changed since the forward pass read it; run the forward pass again");
    }
  }

  Gradients gradients_;
  std::shared_ptr<detail::Recording<Backend>> recording_ = std::make_shared<detail::Recording<Backend>>();
  std::unordered_map<const void*, Tensor<Backend>> used_;          // by the address of the parameter's values
  std::vector<std::weak_ptr<detail::Values<Backend>>> variables_;  // their gradients
  std::optional<Random> dropout_;
};

}  // namespace attnpos
