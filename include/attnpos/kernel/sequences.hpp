#pragma once

#include <cmath>

#include "attnpos/kernel/view.hpp"

// Where a sequence's tokens lie, and which keys a query sees.
namespace attnpos::detail {

inline constexpr Index longest_sequence = Index{1} << 24;  // kernels compare places as floats

struct Mask {
  static constexpr Index endless = Index{1} << 26;  // beyond any two places

  bool causal = true;
  Index window = 0;

  ATTNPOS_HOST_DEVICE Index reach() const { return window > 0 ? smaller(window, Index{endless}) : endless; }
  ATTNPOS_HOST_DEVICE Index first_key(Index place) const { return larger<Index>(0, place - reach() + 1); }
  ATTNPOS_HOST_DEVICE Index end_key(Index place, Index keys) const {
    return smaller(keys, place + (causal ? 1 : reach()));
  }

  /// The keys that a query at `place` sees among `keys`. May be empty.
  ATTNPOS_HOST_DEVICE Range visible(Index place, Index keys) const {
    const Range seen{first_key(place), end_key(place, keys)};
    return seen.size() > 0 ? seen : Range{};
  }
};

/// The queries or the keys of one sequence.
struct Span {
  Index batch = 0, first = 0;  // in a view
  Index count = 0;
  Index number = 0;  // of the first, in a list that has an entry for each token of the batch
  Index room = 0;    // its tokens and their padding
};

/// Those of every sequence. A device's offsets and lengths cannot be checked beforehand, so they are clamped.
struct Spans {
  kernel::Wholes offsets, lengths;
  Index tokens = 0;  // the views' axis
  Index most = 0;    // in one sequence

  ATTNPOS_HOST_DEVICE Span of(Index sequence) const {
    const Index first = offsets ? clamped<Index>(offsets[sequence], 0, tokens) : 0;
    const Index room = offsets ? clamped(offsets[sequence + 1], first, tokens) - first : tokens;
    const Index count = smaller(lengths ? clamped<Index>(lengths[sequence], 0, room) : room, most);
    return {offsets ? 0 : sequence, first, count, offsets ? first : sequence * tokens, room};
  }
};

struct Sequences {
  Index count = 0;
  Spans queries, keys;
  kernel::Wholes places;
  Mask mask;

  /// Where among its sequence's keys a query stands.
  ATTNPOS_HOST_DEVICE Index place(const Span& own_queries, const Span& own_keys, Index query) const {
    return places ? clamped(places[own_queries.number + query], -longest_sequence, Index{longest_sequence})
                  : own_keys.count - own_queries.count + query;
  }

  /// From the least to the greatest place of some queries.
  ATTNPOS_HOST_DEVICE Range places_of(const Span& own_queries, const Span& own_keys, Range some) const {
    const Index first = place(own_queries, own_keys, some.begin);
    Range found{first, first + (places ? 1 : some.size())};
    for (Index query = some.begin + 1; places && query < some.end; ++query) {
      const Index own = place(own_queries, own_keys, query);
      found = {smaller(found.begin, own), larger(found.end, own + 1)};
    }
    return found;
  }
};

/// Which of `groups` groups serves `head`.
ATTNPOS_HOST_DEVICE constexpr Index group_of(Index head, Index heads, Index groups) {
  return head / (heads / groups);
}

/// The first element of a span in one of `heads` heads; null in an absent view.
template <class T, class Void>
ATTNPOS_HOST_DEVICE T* start_of(const kernel::ViewOf<Void>& view, const Span& span, Index head, Index heads) {
  if (view.data == nullptr) return nullptr;
  return static_cast<T*>(view.data) + span.batch * view.strides.batch + span.first * view.strides.tokens +
         group_of(head, heads, view.shape.heads) * view.strides.heads;
}

/// A position in two parts, so that the difference of two large ones keeps its digits.
template <class S>
ATTNPOS_HOST_DEVICE void split_position(double position, S& rounded, S& lost) {
  const volatile S close = static_cast<S>(position);  // -ffast-math may not undo the rounding
  rounded = close;
  lost = static_cast<S>(position - static_cast<double>(close));
}

/// The lse of a query that sees nothing. It is made of bits, for hosts that use -ffast-math.
template <class S>
ATTNPOS_HOST_DEVICE S minus_infinity() {
  return same_bits<float>(0xff800000U);
}

/// From a softmax's greatest score, and the sum of exp(score - row_max).
template <class S>
ATTNPOS_HOST_DEVICE S log_sum_exp(S row_max, S row_sum) {
  return row_sum == 0 ? minus_infinity<S>() : row_max + std::log(row_sum);
}

/// Dropout as a pure function of a row's key and a coordinate, so masks are never stored.
template <class S>
struct DropoutMask {
  const std::uint32_t* row_keys = nullptr;  // absent: no dropout
  std::uint32_t threshold = 0;
  S kept = 1;

  DropoutMask() = default;
  DropoutMask(const std::uint32_t* keys, double rate)
      : row_keys(keys),
        threshold(static_cast<std::uint32_t>(rate * 0x1p32)),
        kept(static_cast<S>(1 / (1 - rate))) {}

  ATTNPOS_HOST_DEVICE explicit operator bool() const { return row_keys != nullptr; }

  /// Wellons's two-round 32-bit mixer over a Weyl sequence.
  ATTNPOS_HOST_DEVICE static std::uint32_t hash(std::uint32_t key, Index coordinate) {
    std::uint32_t x = key + static_cast<std::uint32_t>(coordinate) * 0x9e3779b9U;
    x = (x ^ (x >> 16)) * 0x7feb352dU;
    x = (x ^ (x >> 15)) * 0x846ca68bU;
    return x ^ (x >> 16);
  }

  /// For an attention weight the key is hash(its query's key, head), and the coordinate the key's place.
  ATTNPOS_HOST_DEVICE S factor(std::uint32_t key, Index coordinate) const {
    return hash(key, coordinate) >= threshold ? kept : S{0};
  }
};

}  // namespace attnpos::detail
