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

/// The rows of one thing that a cache holds. A copy of the cache goes on sharing them, and keeps its next few
/// apart.
template <class Backend>
struct CachedRows {
  static constexpr Index most_apart = 32;

  Values<Backend> body;  // with unused rows at the end
  Values<Backend> tail = {};
  Index tail_start = 0;

  void copy_to(View<Backend> out, Range rows) const {
    const Index split = tail ? clamped(tail_start, rows.begin, rows.end) : rows.end;
    if (split > rows.begin)
      Backend::copy(out.row_range({0, split - rows.begin}), body.view().row_range({rows.begin, split}));
    if (split < rows.end)
      Backend::copy(out.row_range({split - rows.begin, rows.size()}),
                    tail.view().row_range({split - tail_start, rows.end - tail_start}));
  }

  /// In memory of its own, with room to grow.
  CachedRows moved(Range kept, Index room, Index cols) const {
    const auto to = Workspace<Backend>{}.allocate(room + room / 2, cols);
    copy_to(to.view(), kept);
    return {to};
  }

  /// The first `held` rows, and then `fresh`.
  Values<Backend> extend(Index held, const Tensor<Backend>& fresh) {
    const Index total = held + fresh.rows(), cols = fresh.cols();
    const Index start = tail ? smaller(tail_start, held) : held;
    const bool shared = body.memory.use_count() > 1;
    const bool apart = shared && start > most_apart && total - start <= most_apart;
    if (!apart && (shared || tail || body.rows < total)) *this = moved({0, held}, total, cols);
    Values<Backend> all =
        apart ? workspace_of(fresh).allocate(total, cols) : Values<Backend>{body.memory, total, cols};
    Backend::copy(all.view().row_range({held, total}), read(fresh));
    if (!apart) return all;
    copy_to(all.view(), {0, held});
    tail = Workspace<Backend>{}.allocate(total - start, cols);
    tail_start = start;
    Backend::copy(tail.view(), all.view().row_range({start, total}));
    return all;
  }
};

template <class Backend>
struct CacheState {
  std::optional<Index> spare;  // present if tokens beyond the window are dropped
  Index window = 0;            // or as far back as a hook has looked
  Index length = 0;
  Index dropped = 0;
  std::shared_ptr<const void> owner;                // the model that filled it
  Index owner_changes = 0;                          // to that model's weights, by then
  std::map<std::string, CachedRows<Backend>> rows;  // of the tokens held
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

  const CachedRows<Backend>& held_rows(const std::string& name) const {
    const auto found = rows.find(name);
    require(found != rows.end(), "the cache lacks ", name,
            " of its tokens: a hook must ask for the same things in every call");
    return found->second;
  }

  /// The last row held under `name`: absent if there are no tokens yet.
  Tensor<Backend> last(const std::string& name, const Workspace<Backend>& workspace) const {
    if (held() == 0) return {};
    const auto row = workspace.allocate(1, held_rows(name).body.cols);
    held_rows(name).copy_to(row.view(), {held() - 1, held()});
    return constant<Backend>(row);
  }

  /// Writes `fresh` after the rows held under `name` and returns them all. They count only after `commit`,
  /// so an error leaves the cache as it was.
  Tensor<Backend> extend(const std::string& name, const Tensor<Backend>& fresh) {
    const Index cols = held() > 0 ? held_rows(name).body.cols : fresh.cols();
    require(cols == fresh.cols(), "the cache holds ", name, " with ", cols, " columns, but is given ",
            fresh.shape());
    CachedRows<Backend>& stored = rows[name];
    if (!stored.body) stored = stored.moved({}, fresh.rows(), cols);
    return Tensor<Backend>(
        TensorState<Backend>{stored.extend(held(), fresh), detail_state(fresh).recording, {}});
  }

  void commit(Index count, GivenPositions of_all) {
    length += count;
    positions = std::move(of_all);
    // Only once as many again have piled up, so that each token is copied about once.
    if (!spare || held() / 2 - *spare <= window) return;
    const Range kept{held() - window - *spare, held()};
    for (auto& [name, stored] : rows) stored = stored.moved(kept, 2 * kept.size(), stored.body.cols);
    if (positions) positions->erase(positions->begin(), positions->begin() + kept.begin);
    dropped += kept.begin;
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
