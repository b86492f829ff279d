#pragma once

#include <cstdint>
#include <cstring>
#include <new>

#include "attnpos/kernel/call.hpp"
#include "attnpos/kernel/cpu/instruction_set.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// The real queries or keys of one sequence, of which there are `count`. Token n lies in a slot of its room.
struct Tokens : Span {
  Index skipped = 0;                    // slots of padding before the first
  const std::int32_t* slots = nullptr;  // if there are holes: those of the tokens from `first_listed` on
  Index first_listed = 0;

  Index slot(Index n) const { return slots != nullptr ? slots[n - first_listed] : skipped + n; }
  /// In the views.
  Index row(Index n) const { return first + slot(n); }
  /// Its whole room, as if there were no padding.
  Tokens all_slots() const { return {{batch, first, room, number, room}}; }
};

/// Finds each sequence's real tokens in a key_mask. Query n has the slot of key n + keys - queries.
class RealTokens {
 public:
  template <class S>
  explicit RealTokens(Call<Cpu<S>>& call)
      : all_(call.sequences),
        mask_(call.problem.key_mask),
        masks_queries_(call.problem.masks_queries.value_or(call.problem.causal)) {
    if (!mask_) return;
    const Index queries = call.output.shape.batch * all_.queries.tokens;
    found_ = call.arena.template take<Tokens>(2 * all_.count);
    by_query_ = call.arena.template take<std::int32_t>(queries);
    key_slots_ =
        call.arena.template take<std::int32_t>(smaller(mask_.size, queries + all_.count * all_.mask.reach()));
    if (!masks_queries_) call.sequences.places = {by_query_, queries};
  }

  void find() const {
    std::int32_t* room = key_slots_;
    for (Index sequence = 0; mask_ && sequence < all_.count; ++sequence) {
      const Span queries = all_.queries.of(sequence), keys = all_.keys.of(sequence);
      const bool* const real = mask_.data + keys.number;
      const Index first_slot = keys.count - queries.count;
      const Tokens& own_keys = *new (&found_[2 * sequence + 1]) Tokens(
          real_tokens(keys, real, 0, queries.count + all_.mask.reach(), room));
      if (own_keys.slots != nullptr) room += own_keys.count - own_keys.first_listed;
      std::int32_t* const own = by_query_ + queries.number;
      new (&found_[2 * sequence]) Tokens(
          masks_queries_ ? real_tokens(queries, real, first_slot, queries.count, own) : Tokens{queries});
      if (masks_queries_) continue;
      // With more queries than keys, the first keep the negative places that they have without a mask.
      for (Index slot = keys.count - 1, latest = own_keys.count - 1; slot >= first_slot; --slot) {
        own[slot - first_slot] = static_cast<std::int32_t>(slot < 0 ? slot : latest);
        if (slot >= 0 && real[slot]) --latest;
      }
    }
  }

  Tokens queries(Index sequence) const {
    return mask_ ? found_[2 * sequence] : Tokens{all_.queries.of(sequence)};
  }
  Tokens keys(Index sequence) const {
    return mask_ ? found_[2 * sequence + 1] : Tokens{all_.keys.of(sequence)};
  }

 private:
  /// Slot n is real if `real[shift + n]`, or if that lies before the mask. Where there are holes, `slots`
  /// gets those of the last `most_listed` tokens.
  static Tokens real_tokens(const Span& span, const bool* real, Index shift, Index most_listed,
                            std::int32_t* slots) {
    const auto* const bytes = reinterpret_cast<const unsigned char*>(real);
    const auto is_real = [&](Index slot) { return shift + slot < 0 || bytes[shift + slot] != 0; };
    std::uint32_t count = larger<Index>(-shift, 0);
    for (Index at = larger<Index>(shift, 0); at < shift + span.count; ++at) count += bytes[at] != 0 ? 1 : 0;
    Tokens tokens{span};
    tokens.count = count;
    if (tokens.count == span.count || count == 0) return tokens;

    while (!is_real(tokens.skipped)) ++tokens.skipped;
    const Index from = larger<Index>(shift + tokens.skipped, 0), to = shift + tokens.skipped + tokens.count;
    if (std::memchr(bytes + from, 0, static_cast<std::size_t>(to - from)) == nullptr) return tokens;

    tokens.slots = slots;
    tokens.first_listed = larger<Index>(tokens.count - most_listed, 0);
    for (Index slot = span.count - 1, n = tokens.count - tokens.first_listed - 1; n >= 0; --slot) {
      slots[n] = static_cast<std::int32_t>(slot);
      n -= is_real(slot) ? 1 : 0;
    }
    return tokens;
  }

  const Sequences& all_;
  kernel::List<bool> mask_;
  bool masks_queries_;
  Tokens* found_ = nullptr;           // the queries and the keys of each sequence
  std::int32_t* by_query_ = nullptr;  // their slots if they are masked, and otherwise their places
  std::int32_t* key_slots_ = nullptr;
};

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
