#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>

#include "attnpos/attention/batch.hpp"
#include "attnpos/backend/cpu.hpp"
#include "attnpos/core/tensor.hpp"

namespace attnpos {
namespace detail {

/// What cross-attention looks at. `keys` and `values` are present once they are projected.
template <class Backend>
struct Context {
  Tensor<Backend> input;
  Indices lengths;
  GivenPositions positions;
  Tensor<Backend> keys = {}, values = {};
};

template <class Backend>
struct CacheState {
  std::optional<Index> spare;  // present if tokens beyond the window are dropped
  Index window = 0;            // or as far back as a hook has looked
  Index length = 0;
  Index dropped = 0;
  std::shared_ptr<const void> owner;            // the model that filled it
  Index owner_changes = 0;                      // to that model's weights, by then
  std::map<std::string, Values<Backend>> rows;  // of the tokens held, with unused rows at the end
  GivenPositions positions;
  std::map<Index, Context<Backend>> contexts;  // by layer

  Index held() const { return length - dropped; }

  void claim(const std::shared_ptr<const void>& model, Index changes, Index model_window) {
    const bool empty = length == 0 && contexts.empty();
    require(empty || owner == model, "this cache holds ", length,
            " tokens of another model; clear it or use a new one");
    require(empty || owner_changes == changes,
            "the model's weights have changed since this cache took in its ", length,
            " tokens; clear it and give them again");
    require(!spare || model_window > 0,
            "a windowed cache needs attention with a window, but the window is 0");
    if (length == 0) rows.clear();
    owner = model;
    owner_changes = changes;
    window = empty ? model_window : larger(window, model_window);
  }

  /// The rows held under `name`: absent if there are no tokens yet.
  Tensor<Backend> earlier(const std::string& name) const {
    if (held() == 0) return {};
    const auto found = rows.find(name);
    require(found != rows.end(), "the cache lacks ", name,
            " of its tokens: a hook must ask for the same things in every call");
    return constant<Backend>({found->second.memory, held(), found->second.cols});
  }

  /// Writes `fresh` after the rows held under `name` and returns them all. They count only after `commit`,
  /// so an error leaves the cache as it was.
  Tensor<Backend> extend(const std::string& name, const Tensor<Backend>& fresh) {
    const Index cols = held() > 0 ? earlier(name).cols() : fresh.cols();
    require(cols == fresh.cols(), "the cache holds ", name, " with ", cols, " columns, but is given ",
            fresh.shape());
    Values<Backend>& stored = rows[name];
    const Index total = held() + fresh.rows();
    if (stored.rows < total || stored.memory.use_count() != 1)  // full, or shared with a copy
      stored = moved({stored.memory, stored.rows, cols}, {0, held()}, total);
    Backend::copy(stored.view().row_range({held(), total}), read(fresh));
    return Tensor<Backend>(
        TensorState<Backend>{{stored.memory, total, cols}, detail_state(fresh).recording, {}});
  }

  void commit(Index count, GivenPositions of_all) {
    length += count;
    positions = std::move(of_all);
    // Only once as many again have piled up, so that each token is copied about once.
    if (!spare || held() / 2 - *spare <= window) return;
    const Range kept{held() - window - *spare, held()};
    for (auto& [name, stored] : rows) stored = moved(stored, kept, 2 * kept.size());
    if (positions) positions->erase(positions->begin(), positions->begin() + kept.begin);
    dropped += kept.begin;
  }

 private:
  static Values<Backend> moved(const Values<Backend>& from, Range kept, Index room) {
    auto to = Workspace<Backend>{}.allocate(room + room / 2, from.cols);
    if (kept.size() > 0) Backend::copy(to.view().row_range({0, kept.size()}), from.view().row_range(kept));
    return to;
  }
};

}  // namespace detail

/// The keys, values and token features of one sequence, for causal decoding. Copies are independent.
/// It serves one model, for as long as that model's weights stay the same.
template <class Backend = Cpu<float>>
class Cache {
 public:
  /// For attention with a window: it drops the tokens that no later query can see, so its memory is bounded.
  /// `truncate` can still take back the last `spare` tokens.
  static Cache windowed(Index spare = 0) {
    Cache cache;
    cache.state_.spare = checked_size("Cache: spare", spare, 0);
    return cache;
  }

  Index length() const { return state_.length; }

  /// Forgets all but the first `length` tokens.
  void truncate(Index length) {
    require(0 <= length && length <= state_.length, "Cache: cannot keep ", length, " of ", state_.length,
            " tokens");
    require(length == 0 || state_.dropped == 0 || length - state_.dropped >= state_.window,
            "Cache: cannot go back to ", length, " tokens: their window of ", state_.window,
            " reaches into the first ", state_.dropped,
            ", which this windowed cache has dropped. Give it more spare tokens");
    state_.length = length;
    if (length == 0) {
      state_.dropped = 0;
      state_.positions.reset();
    }
    if (state_.positions) state_.positions->resize(static_cast<std::size_t>(state_.held()));
  }

  /// Forgets the tokens, and the context of cross-attention.
  void clear() {
    truncate(0);
    state_.contexts.clear();
  }

  friend detail::CacheState<Backend>& detail_state(Cache& cache) { return cache.state_; }

 private:
  detail::CacheState<Backend> state_{};
};

}  // namespace attnpos
