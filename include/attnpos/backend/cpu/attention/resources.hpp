#pragma once

#include <list>
#include <utility>
#include <vector>

#include "attnpos/backend/cpu/attention/strip.hpp"
#include "attnpos/backend/cpu/partial_sums.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// The memory of one attention call. Workers take theirs before any thread starts, so none can throw.
template <class S>
class Resources {
 public:
  Resources(Workspace<Cpu<S>> workspace, const AttentionProblem<Cpu<S>>& call, Index chunks, Index parts)
      : problem(call),
        most_keys(call.layout->most_keys()),
        workspace_(std::move(workspace)),
        chunks_(chunks),
        parts_(parts) {}

  bool backward() const { return static_cast<bool>(problem.queries.gradient); }

  Rows<S> scratch(Index rows, Index cols) {
    return scratch_.emplace_back(workspace_.allocate(rows, cols)).view();
  }
  Lanes<S> lanes(Index rows) { return {scratch(rows, strip_lanes).data}; }
  Lanes<S> lanes_per_key() { return lanes(most_keys); }

  /// Slots, by Head::chunk, for the gradient of a table.
  const PartialSums<S>& table_sums(const Operand<Cpu<S>>& table) { return sums(table, chunks_); }
  /// Slots, by Head::part, for a gradient with one row per key.
  const PartialSums<S>& key_sums(const Operand<Cpu<S>>& keys) { return sums(keys, parts_); }

  void finish_sums() const {
    for (const auto& entry : sums_) entry.second.finish();
  }

  /// The columns that serve `head`, in a matrix of groups of `size` columns.
  Range columns(Index head, Index cols, Index size) const {
    const Index group = group_of(head, problem.heads, cols / size);
    return {group * size, (group + 1) * size};
  }

  const AttentionProblem<Cpu<S>>& problem;
  const Index most_keys;

 private:
  const PartialSums<S>& sums(const Operand<Cpu<S>>& operand, Index slots) {
    for (const auto& entry : sums_) {
      if (entry.first == &operand) return entry.second;
    }
    return sums_.emplace_back(&operand, PartialSums<S>(workspace_, operand.gradient, slots)).second;
  }

  Workspace<Cpu<S>> workspace_;
  Index chunks_;
  Index parts_;
  std::vector<Buffer<S, Cpu<S>>> scratch_;
  std::list<std::pair<const void*, PartialSums<S>>> sums_;
};

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
