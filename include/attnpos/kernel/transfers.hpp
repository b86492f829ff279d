#pragma once

#include "attnpos/kernel/sequences.hpp"

// The element functions of staging. Each is called for every (row, column) of a launch.
namespace attnpos::detail {

template <class S>
ATTNPOS_HOST_DEVICE S load_number(const void* data, kernel::Type type, Index at) {
  if (type == kernel::Type::float32) return static_cast<const float*>(data)[at];
  if (type == kernel::Type::bfloat16) return static_cast<const kernel::BFloat16*>(data)[at];
  if (type == kernel::Type::float16) return static_cast<const kernel::Float16*>(data)[at];
  return static_cast<S>(static_cast<const double*>(data)[at]);
}

template <class S>
ATTNPOS_HOST_DEVICE void store_number(void* data, kernel::Type type, Index at, S x) {
  if (type == kernel::Type::float32) static_cast<float*>(data)[at] = static_cast<float>(x);
  if (type == kernel::Type::bfloat16)
    static_cast<kernel::BFloat16*>(data)[at] = kernel::BFloat16(static_cast<float>(x));
  if (type == kernel::Type::float16)
    static_cast<kernel::Float16*>(data)[at] = kernel::Float16(static_cast<float>(x));
  if (type == kernel::Type::float64) static_cast<double*>(data)[at] = x;
}

/// Between the host's view and the kernel's copy of it. `ranks` gives each of the host's tokens its row in
/// the copy, or -1. Each row is shared among `lanes` calls.
template <class S>
struct Transfer {
  enum class Move { in, out, add_back };

  Move move;
  kernel::MutableView host, copy;
  const Index* ranks;
  Index lanes;

  /// The shape whose rows are launched.
  ATTNPOS_HOST_DEVICE const kernel::Axes& target() const {
    return move == Move::in ? copy.shape : host.shape;
  }

  ATTNPOS_HOST_DEVICE void operator()(Index row, Index lane) const {
    const Index rest = row / target().tokens;
    const Index batch = rest / target().heads;
    const Index head = rest - batch * target().heads;
    const Index token = row - rest * target().tokens;
    const Index own = at(host, batch, head, token);
    if (move == Move::in) {  // zeros beyond the host's channels
      const Index to = in_copy(batch, head, token);
      for (Index c = lane; to != absent && c < copy.shape.size; c += lanes)
        store_number(
            copy.data, copy.type, to + c,
            c < host.shape.size ? load_number<S>(host.data, host.type, own + c * host.strides.size) : S{0});
      return;
    }
    // Where the host's view broadcasts, its gradient is the sum of many rows.
    const Index batches = copy.shape.batch / host.shape.batch;
    const Index heads = copy.shape.heads / host.shape.heads;
    const Index tokens = copy.shape.tokens / host.shape.tokens;
    const Index first = in_copy(batch, head * heads, token);
    for (Index c = lane; c < host.shape.size; c += lanes) {
      S sum = move == Move::add_back ? load_number<S>(host.data, host.type, own + c) : S{0};
      for (Index n = 0, from = first; n < batches * heads * tokens; ++n) {
        if (n > 0)
          from = in_copy(batch + n / tokens / heads, head * heads + n / tokens % heads, token + n % tokens);
        if (from != absent) sum += load_number<S>(copy.data, copy.type, from + c);
      }
      store_number(host.data, host.type, own + c, sum);
    }
  }

 private:
  static constexpr Index absent = Index{1} << 62;

  ATTNPOS_HOST_DEVICE static Index at(const kernel::MutableView& view, Index batch, Index head, Index token) {
    return batch * view.strides.batch + head * view.strides.heads + token * view.strides.tokens;
  }
  ATTNPOS_HOST_DEVICE Index in_copy(Index batch, Index head, Index token) const {
    const Index rank = ranks != nullptr ? ranks[batch * copy.shape.tokens + token] : token;
    return 0 <= rank && rank < copy.shape.tokens ? at(copy, batch, head, rank) : absent;
  }
};

/// Moves each sequence's real tokens together.
struct RankTokens {
  Sequences sequences;
  const bool* key_mask;
  bool masks_queries;
  Index *query_ranks, *key_ranks, *query_lengths, *key_lengths;

  ATTNPOS_HOST_DEVICE void operator()(Index s, Index side) const {
    const Span keys = sequences.keys.of(s);
    const Span own = side == 0 ? sequences.queries.of(s) : keys;
    const bool masked = side == 1 || (masks_queries && own.count <= keys.count);
    Index* const ranks = (side == 0 ? query_ranks : key_ranks) + own.number;
    Index kept = 0;
    for (Index n = 0; n < own.room; ++n)
      ranks[n] = n < own.count && (!masked || key_mask[keys.number + keys.count - own.count + n])
                     ? own.first + kept++
                     : -1;
    (side == 0 ? query_lengths : key_lengths)[s] = kept;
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
    const volatile S close =
        static_cast<S>(positions[batch * tokens + token]);  // -ffast-math may not undo the rounding
    rounded[batch * tokens + rank] = close;
    lost[batch * tokens + rank] =
        static_cast<S>(positions[batch * tokens + token] - static_cast<double>(close));
  }
};

}  // namespace attnpos::detail
