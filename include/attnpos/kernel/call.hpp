#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

#include "attnpos/kernel/problem.hpp"
#include "attnpos/kernel/sequences.hpp"

namespace attnpos::detail {

/// Hands out the host's scratch. Where that is too small, as in a plan, it only counts, and nothing may be
/// written.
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
    return reinterpret_cast<T*>(real() ? room_.data() + at : nowhere());
  }
  bool real() const { return used_ <= room_.size(); }
  std::size_t used() const { return used_; }

  /// An address that is not null, and never read.
  static std::byte* nowhere() {
    alignas(alignment) static std::byte place;
    return &place;
  }

 private:
  kernel::Bytes room_;
  std::size_t used_ = alignment;
};

/// What the rows of an operand stand for.
enum class Per { query, key, table };

struct OperandUse {
  Operand* operand;
  const char* name;
  Per per;
  bool factor;  // of a matrix product
};

/// The arguments of plan, forward and backward.
struct Arguments {
  kernel::Pass pass;
  bool only_plans;
  kernel::Context context;
  kernel::View output = {}, output_gradient = {};
  std::span<const std::byte> saved = {};
  const kernel::Gradients* gradients = nullptr;
};

/// One pass over a problem that has been checked. Its views are broadcast by strides of 0, and after staging
/// are those that the backend reads in place.
template <class Backend>
struct Call {
  using S = ScalarOf<Backend>;

  kernel::ProblemOn<Backend> problem;
  Arguments given;
  Arena arena{given.context.scratch};
  std::vector<OperandUse> uses = {};

  Index heads = 0;
  S scale = 1;
  Sequences sequences = {};
  Weights weights = Weights::softmax;
  DropoutMask<S> dropout = {};
  const S* query_positions[2] = {};  // each rounded, and then what the rounding lost
  const S* key_positions[2] = {};
  kernel::MutableView output = {};
  Operand output_gradient = {};
  kernel::Sizes sizes = {};

  bool backward() const { return given.pass == kernel::Pass::backward; }
  std::byte* saved() const { return const_cast<std::byte*>(given.saved.data()); }
  /// False if the call only finds its sizes.
  bool runs() const { return arena.real() && !given.only_plans; }

  /// The walk comes first.
  template <class Visit>
  void for_each_term(const Visit& visit) const {
    if (!problem.walk.inputs.empty()) visit(problem.walk);
    for (const kernel::Term<Backend>& term : problem.terms) visit(term);
  }
};

}  // namespace attnpos::detail
