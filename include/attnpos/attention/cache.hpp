#pragma once

#include <map>
#include <utility>

#include "attnpos/backend/cpu.hpp"
#include "attnpos/core/tensor.hpp"

namespace attnpos {

template <class Backend = Cpu<float>>
class Cache;

namespace detail {

template <class Backend>
struct CacheState {
  Index length = 0;
  std::shared_ptr<const void> owner;                        // the model that filled it
  std::map<std::pair<Index, Index>, Values<Backend>> rows;  // by layer and slot, with spare rows at the end

  /// Writes `fresh` after the cached rows and returns them all. `length` moves only when the whole
  /// model has succeeded, so an error leaves the cache as it was.
  Tensor<Backend> extend(Index layer, Index slot, const Tensor<Backend>& fresh) {
    Values<Backend>& stored = rows[{layer, slot}];
    const Index total = length + fresh.rows();
    if (stored.rows < total || stored.memory.use_count() != 1) {  // full, or shared with a copy
      const auto grown = Workspace<Backend>{}.allocate(total + total / 2, fresh.cols());
      if (length > 0)
        Backend::copy(grown.view().row_range({0, length}), stored.view().row_range({0, length}));
      stored = grown;
    }
    Backend::copy(stored.view().row_range({length, total}), read(fresh));
    return Tensor<Backend>(
        TensorState<Backend>{{stored.memory, total, stored.cols}, detail_state(fresh).recording, {}});
  }

  void claim(const std::shared_ptr<const void>& model) {
    require(length == 0 || owner == model, "this cache holds ", length,
            " tokens of another model; clear it or use a new one");
    if (owner != model) rows.clear();
    owner = model;
  }
};

}  // namespace detail

/// The keys, values and token features of one sequence, for causal decoding. Copies are independent.
template <class Backend>
class Cache {
 public:
  Index length() const { return state_.length; }

  /// Forgets all but the first `length` tokens.
  void truncate(Index length) {
    require(0 <= length && length <= state_.length, "Cache: cannot keep ", length, " of ", state_.length,
            " tokens");
    state_.length = length;
  }
  void clear() { truncate(0); }

  friend detail::CacheState<Backend>& detail_state(Cache& cache) { return cache.state_; }

 private:
  detail::CacheState<Backend> state_;
};

}  // namespace attnpos
