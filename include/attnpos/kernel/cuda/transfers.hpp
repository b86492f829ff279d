#pragma once

#include <type_traits>

#include "attnpos/kernel/sequences.hpp"

// The element functions of staging. Each is called for every (row, column) of a launch.
namespace attnpos::detail {

/// Neighbouring numbers, which a device reads or writes at once.
template <class T, int Count>
struct alignas(Count * sizeof(T)) Numbers {
  T each[Count];

  template <class To>
  ATTNPOS_HOST_DEVICE Numbers<To, Count> as() const {
    using Between = std::conditional_t<sizeof(T) == 2 || sizeof(To) == 2, float, To>;
    Numbers<To, Count> converted;
    for (int n = 0; n < Count; ++n) converted.each[n] = To(static_cast<Between>(each[n]));
    return converted;
  }
};

/// Calls `visit` on the numbers from `at` on, in their own type.
template <int Count, class Visit>
ATTNPOS_HOST_DEVICE void with_numbers(void* data, kernel::Type type, Index at, const Visit& visit) {
  const auto of = [&](auto* all) {
    visit(*reinterpret_cast<Numbers<std::remove_pointer_t<decltype(all)>, Count>*>(all + at));
  };
  if (type == kernel::Type::float32) of(static_cast<float*>(data));
  if (type == kernel::Type::bfloat16) of(static_cast<kernel::BFloat16*>(data));
  if (type == kernel::Type::float16) of(static_cast<kernel::Float16*>(data));
  if (type == kernel::Type::float64) of(static_cast<double*>(data));
}

template <class S, int Count = 1>
ATTNPOS_HOST_DEVICE Numbers<S, Count> load_numbers(void* data, kernel::Type type, Index at) {
  Numbers<S, Count> loaded{};
  with_numbers<Count>(data, type, at, [&]<class T>(const Numbers<T, Count>& stored) {
    const Numbers<T, Count> at_once = stored;
    loaded = at_once.template as<S>();
  });
  return loaded;
}

template <class S, int Count = 1>
ATTNPOS_HOST_DEVICE void store_numbers(void* data, kernel::Type type, Index at, const Numbers<S, Count>& x) {
  with_numbers<Count>(data, type, at, [&]<class T>(Numbers<T, Count>& to) { to = x.template as<T>(); });
}

enum class Direction { in, out, add_back };

/// Between the host's view and the kernel's copy of it, `Count` channels at a time. `ranks` gives each of the
/// host's tokens its row in the copy, or -1. Each row is shared among `lanes` calls.
template <class S, int Count = 1>
struct Transfer {
  Direction direction;
  kernel::MutableView host, copy;
  const Index* ranks;
  S fill = 0;  // for one channel, where the other side has nothing
  Index lanes = 1;

  /// The shape whose rows are launched.
  ATTNPOS_HOST_DEVICE const kernel::Axes& target() const {
    return direction == Direction::in ? copy.shape : host.shape;
  }

  ATTNPOS_HOST_DEVICE void operator()(Index row, Index lane) const {
    const Index rest = row / target().tokens;
    const Index batch = rest / target().heads;
    const Index head = rest - batch * target().heads;
    const Index token = row - rest * target().tokens;
    const Index own = at(host, batch, head, token);
    if (direction == Direction::in) {  // zeros beyond the host's channels
      const Index to = in_copy(batch, head, token);
      for (Index c = lane * Count; to != absent && c < copy.shape.size; c += lanes * Count)
        store_numbers(
            copy.data, copy.type, to + c,
            c < host.shape.size ? load(host, own + c * host.strides.size) : Numbers<S, Count>{fill});
      return;
    }
    for (Index c = lane * Count; c < host.shape.size; c += lanes * Count) {
      Numbers<S, Count> sum = direction == Direction::add_back ? load(host, own + c) : Numbers<S, Count>{};
      if (in_copy(batch, head, token) == absent) sum.each[0] += fill;
      for_each_source(batch, head, token, [&](Index from) {
        const Numbers<S, Count> more = load(copy, from + c);
        for (int n = 0; n < Count; ++n) sum.each[n] += more.each[n];
      });
      store_numbers(host.data, host.type, own + c, sum);
    }
  }

 private:
  static constexpr Index absent = Index{1} << 62;

  ATTNPOS_HOST_DEVICE static Numbers<S, Count> load(const kernel::MutableView& view, Index place) {
    return load_numbers<S, Count>(view.data, view.type, place);
  }

  /// Where the host's view broadcasts, its gradient is the sum of many rows.
  template <class Visit>
  ATTNPOS_HOST_DEVICE void for_each_source(Index batch, Index head, Index token, const Visit& visit) const {
    const kernel::Axes &all = copy.shape, &own = host.shape;
    const Index heads = all.heads == own.heads ? 1 : all.heads / own.heads;
    const Index end_batch = all.batch == own.batch ? batch + 1 : all.batch;
    const Index end_token = all.tokens == own.tokens ? token + 1 : all.tokens;
    for (Index b = batch; b < end_batch; ++b) {
      for (Index t = token; t < end_token; ++t) {
        const Index first = in_copy(b, head * heads, t);
        for (Index h = 0; first != absent && h < heads; ++h) visit(first + h * copy.strides.heads);
      }
    }
  }

  ATTNPOS_HOST_DEVICE static Index at(const kernel::MutableView& view, Index batch, Index head, Index token) {
    return batch * view.strides.batch + head * view.strides.heads + token * view.strides.tokens;
  }
  ATTNPOS_HOST_DEVICE Index in_copy(Index batch, Index head, Index token) const {
    const Index rank = ranks != nullptr ? ranks[batch * copy.shape.tokens + token] : token;
    return 0 <= rank && rank < copy.shape.tokens ? at(copy, batch, head, rank) : absent;
  }
};

/// Moves each sequence's real keys together. The queries follow them if they are masked too, and else get
/// their places among them. Query n has the slot of key n + keys - queries.
struct RankTokens {
  Sequences sequences;
  const bool* key_mask;
  Index *key_ranks, *key_lengths;
  Index *query_ranks = nullptr, *query_lengths = nullptr;     // if the queries are masked
  std::int32_t *key_slots = nullptr, *query_slots = nullptr;  // from which each real token came
  Index* places = nullptr;                                    // if they are not

  ATTNPOS_HOST_DEVICE void operator()(Index s, Index side) const {
    const Span keys = sequences.keys.of(s);
    if (side == 0) return rank(keys, keys, key_ranks, key_slots, key_lengths[s]);
    const Span queries = sequences.queries.of(s);
    places != nullptr ? place(queries, keys)
                      : rank(queries, keys, query_ranks, query_slots, query_lengths[s]);
  }

 private:
  ATTNPOS_HOST_DEVICE void rank(const Span& own, const Span& keys, Index* ranks, std::int32_t* slots,
                                Index& kept) const {
    Index count = 0;
    for (Index n = 0; n < own.room; ++n) {
      const Index slot = keys.count - own.count + n;
      const bool real = n < own.count && (slot < 0 || key_mask[keys.number + slot]);
      if (real) slots[own.number + count] = static_cast<std::int32_t>(n);
      ranks[own.number + n] = real ? own.first + count++ : -1;
    }
    kept = count;
  }

  /// With more queries than keys, the first keep the negative places that they have without a mask.
  ATTNPOS_HOST_DEVICE void place(const Span& queries, const Span& keys) const {
    const Index first_slot = keys.count - queries.count;
    Index latest = -1;
    for (Index slot = smaller<Index>(first_slot, 0); slot < keys.count; ++slot) {
      if (slot >= 0 && key_mask[keys.number + slot]) ++latest;
      if (slot >= first_slot) places[queries.number + slot - first_slot] = slot < 0 ? slot : latest;
    }
  }
};

template <class S>
struct SplitPositions {
  const double* positions;
  const Index* ranks;
  Index tokens;
  S *rounded, *lost;

  ATTNPOS_HOST_DEVICE void operator()(Index batch, Index token) const {
    const Index rank = ranks != nullptr ? ranks[batch * tokens + token] : token;
    if (rank < 0 || rank >= tokens) return;
    split_position(positions[batch * tokens + token], rounded[batch * tokens + rank],
                   lost[batch * tokens + rank]);
  }
};

}  // namespace attnpos::detail
