#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

#include "attnpos/core/error.hpp"
#include "attnpos/kernel/operands.hpp"
#include "attnpos/kernel/rules/table_bounds.hpp"
#include "attnpos/kernel/sequences.hpp"

namespace attnpos::detail {

/// Hands out the host's scratch. Where that is too small, or there is none, it only counts.
class Arena {
 public:
  static constexpr std::size_t alignment = 128;

  Arena() = default;
  explicit Arena(kernel::Bytes room) : room_(room) {}

  template <class T>
  T* take(Index count) {
    const std::size_t skipped = -reinterpret_cast<std::uintptr_t>(room_.data()) % alignment;
    const std::size_t at = used_ - alignment + skipped;
    used_ += static_cast<std::size_t>(round_up(count * Index{sizeof(T)}, alignment));
    return reinterpret_cast<T*>(used_ <= room_.size() ? room_.data() + at : nowhere());
  }
  std::size_t used() const { return used_; }

 private:
  /// An address that is not null, and never read.
  static std::byte* nowhere() {
    alignas(alignment) static std::byte place;
    return &place;
  }

  kernel::Bytes room_;
  std::size_t used_ = alignment;
};

/// A score this far below its query's greatest has no weight, or none that a 16-bit output would show.
template <class S>
ATTNPOS_HOST_DEVICE constexpr S weight_floor(Weights weights, kernel::Type output) {
  return weights == Weights::softmax && bytes_of(output) == 2 ? 20 : exponent_limit<S>;
}

/// A problem that has been checked, from which each pass starts. Its views are broadcast by strides of 0.
template <class Backend>
struct CheckedProblem {
  kernel::ProblemOn<Backend> problem;
  Index heads = 0;
  kernel::Axes output_shape = {};
  ScalarOf<Backend> scale = 1;
  Sequences sequences = {};
  Weights weights = Weights::softmax;
  DropoutMask<ScalarOf<Backend>> dropout = {};

  /// The walk comes first.
  template <class Visit>
  void for_each_term(const Visit& visit) const {
    if (!problem.walk.inputs.empty()) visit(problem.walk);
    for (const kernel::Term<Backend>& term : problem.terms) visit(term);
  }
};

/// What forward and backward get besides the problem.
struct Arguments {
  kernel::Pass pass;
  kernel::Context context;
  kernel::View output = {}, output_gradient = {};
  std::span<const std::byte> saved = {};
  const kernel::Gradients* gradients = nullptr;
};

/// One pass over a problem. A backend first lays it out in the arena, which writes nothing and gives its
/// sizes. To run it, it also needs `bind_arguments`.
template <class Backend>
struct Call : CheckedProblem<Backend> {
  Call(const CheckedProblem<Backend>& checked, const Arguments& arguments)
      : CheckedProblem<Backend>(checked),
        given(arguments),
        arena(arguments.context.scratch),
        uses(operands_of(this->problem)),
        output(const_cast<void*>(given.output.data), this->problem.values.type, this->output_shape,
               given.output.strides),
        output_gradient(given.output_gradient.data, output.type, output.shape,
                        given.output_gradient.strides) {
    if (given.gradients != nullptr) lse_gradient = given.gradients->of_lse;
    const kernel::Context& context = given.context;
    require(context.threads >= 0 && context.score_block_bytes > 0, "attention: the context has ",
            context.threads, " threads and blocks of ", context.score_block_bytes, " bytes");
  }
  Call(const Call&) = delete;  // `uses` points into it
  Call& operator=(const Call&) = delete;

  Arguments given;
  Arena arena;
  std::vector<OperandUse> uses;
  kernel::MutableView output;
  Operand output_gradient;
  kernel::View lse_gradient;
  const ScalarOf<Backend>* query_positions[2] = {};  // on a GPU: each rounded, and what the rounding lost
  const ScalarOf<Backend>* key_positions[2] = {};
  const std::int32_t *query_slots = nullptr,
                     *key_slots = nullptr;  // on a GPU: where a key_mask's real tokens were
  kernel::Sizes sizes = {};

  bool backward() const { return given.pass == kernel::Pass::backward; }
  bool overwrites() const { return given.gradients != nullptr && given.gradients->overwrite; }
  /// While the gradients are unknown, each input may get one.
  bool differentiates(const OperandUse& use) const {
    return backward() && !use.wholes && (given.gradients == nullptr || use.operand->gradient);
  }
  /// Takes room for the bounds of each table that a proof could use.
  void lay_out_blocks() {
    const Index tokens =
        output.shape.batch * this->heads * (this->sequences.queries.tokens + this->sequences.keys.tokens);
    for_each_table([&](kernel::Input& input) {
      if (const Index count = Blocks::count(input.first.shape, tokens); count > 0)
        input.blocks = arena.take<std::byte>(count * Blocks::bytes_each);
    });
  }
  /// Calls `find(BoundBlocks)` for each of those.
  template <class Find>
  void find_blocks(const Find& find) {
    for_each_table([&](const kernel::Input& input) {
      if (input.blocks != nullptr) find(Blocks{table_of(input.first, nullptr, input.blocks)});
    });
  }

  std::byte* saved() const { return const_cast<std::byte*>(given.saved.data()); }

 private:
  using Blocks = BoundBlocks<ScalarOf<Backend>>;

  template <class Visit>
  void for_each_table(const Visit& visit) {
    for (kernel::Term<Backend>& term : this->problem.terms) {
      for (kernel::Input& input : term.inputs) {
        if (is_table(input.kind)) visit(input);
      }
    }
  }
};

}  // namespace attnpos::detail
