#pragma once

#include "attnpos/kernel/cuda/tiles/schedule.hpp"
#include "attnpos/kernel/cuda/tiles/tiling.hpp"

// NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result): a tile is small
namespace attnpos::detail::gpu {

/// One of a thread's queries. A spare row stands in for the block's last query.
struct TileQuery {
  int row;  // in the block
  int place;
  bool spare;
};

/// A block's queries, and the keys that they see.
template <class Tiling>
struct Block {
  using T = typename Tiling::T;
  using Schedule = TileSchedule<Tiling::keys>;

  const TileCall& call;
  int sequence, head, split;
  Span queries, keys;  // the block's, and the sequence's
  int least_place = 0, greatest_place = 0;
  int seen_begin = 0, seen_end = 0;

  /// In causal attention the last queries take longest, so they start first. That holds among a few heads at
  /// a time, whose keys the cache can hold.
  ATTNPOS_WARP Block(const TileCall& of, unsigned number) : call(of) {
    split = static_cast<int>(number % call.splits);
    number /= call.splits;
    constexpr unsigned together = 8;
    const unsigned first_head = number / (together * call.query_blocks) * together;
    const unsigned heads =
        smaller(together, static_cast<unsigned>((call.packs_blocks ? 1 : call.sequences.count) * call.heads) -
                              first_head);
    number -= first_head * call.query_blocks;
    int own_block = call.query_blocks - 1 - static_cast<int>(number / heads);
    number = first_head + number % heads;
    head = static_cast<int>(number % call.heads);
    sequence = static_cast<int>(number / call.heads);
    if (call.packs_blocks) {
      sequence = packed_sequence(own_block);
      own_block -= first_packed_block(sequence);
    }
    const int first = own_block * Tiling::queries;
    const Span all = call.sequences.queries.of(sequence);
    keys = call.sequences.keys.of(sequence);
    queries = {all.batch, all.first + first, smaller<Index>(all.count - first, Tiling::queries),
               all.number + first};
    if (queries.count <= 0) return;

    first_query_ = first;
    first_place_ = static_cast<int>(keys.count - all.count) + first;
    ATTNPOS_UNROLL
    for (int r = 0; r < Tiling::rows; ++r) own_[r] = find(r);
    least_place = place(0);
    greatest_place = place(static_cast<int>(queries.count) - 1);
    for (int row = 0; call.sequences.places && row < queries.count; ++row) {
      least_place = smaller(least_place, place(row));
      greatest_place = larger(greatest_place, place(row));
    }
    seen_begin = static_cast<int>(call.sequences.mask.first_key(least_place));
    seen_end = larger(seen_begin, static_cast<int>(call.sequences.mask.end_key(greatest_place, keys.count)));
    if (Tiling::is_far) seen_end = clamped(call.far_keys[number_of({})].end, seen_begin, seen_end);
  }

  ATTNPOS_WARP bool is_idle() const {
    return queries.count <= 0 || (Tiling::is_far && seen_end == seen_begin);
  }

  /// Among the sequence's queries.
  ATTNPOS_WARP Range query_rows() const { return {first_query_, first_query_ + queries.count}; }

  /// A key beyond the last that is seen has no slot, and is masked.
  ATTNPOS_WARP rules::PairNumbers<OneWhole, OneWhole> numbers_of(const TileQuery& query, int key) const {
    return {query.place,
            call.query_slots != nullptr
                ? queries.first - first_query_ + call.query_slots[queries.number + query.row]
                : queries.first + query.row,
            key,
            row_of_token(keys, call.key_slots, call.key_slots != nullptr ? smaller(key, seen_end - 1) : key),
            head,
            sequence,
            keys.batch};
  }

  /// Null if nothing was proved.
  ATTNPOS_WARP const BlockProof* proof() const {
    if (Tiling::rules == 0 || call.proofs.blocks.data == nullptr) return nullptr;
    return call.proofs.blocks.of({.number = queries.number - first_query_}, sequence, head) +
           first_query_ / Tiling::queries;
  }

  /// Rules meet the later keys apart, so that a sum and a tail each go from near to far.
  ATTNPOS_WARP int sides() const {
    return Tiling::sides == 2 && !call.sequences.mask.causal && call.splits == 1 ? 2 : 1;
  }

  /// Under a sum, a tile among the queries belongs to both sides, each of which masks the other's pairs.
  ATTNPOS_WARP Schedule schedule(bool later) const {
    const Mask& mask = call.sequences.mask;
    Schedule own{.nowhere = seen_end};
    if (seen_end == seen_begin) return own;
    own.begin = own.rounded_down(seen_begin);
    own.end = own.rounded_up(seen_end);
    const int middle =
        later && Tiling::sums > 0 ? own.rounded_down(least_place + 1) : own.rounded_up(greatest_place + 1);
    if (sides() == 2) (later ? own.begin : own.end) = clamped(middle, own.begin, own.end);
    if (call.splits > 1) own.keep_part(split, call.splits);
    if (const BlockProof* const found = proof()) own.proved = &found->keys;
    if (later && Tiling::sums > 0) return own;
    // The inner tiles of a sum hold no query's own key, since the rules are told that their offsets are
    // positive.
    const Index common_end =
        mask.end_key(least_place, Tiling::sums > 0 ? clamped<Index>(least_place, 0, keys.count) : keys.count);
    own.inner_begin = own.rounded_up(mask.first_key(greatest_place));
    own.inner_end = larger(own.rounded_down(common_end), own.inner_begin);
    return own;
  }

  /// `visited` is what remains of the side's schedule.
  ATTNPOS_WARP void count_tiles(const Schedule& visited, bool later) const {
    if (call.tile_count == nullptr || thread_index() != 0 || call.splitting == Splitting::find_sums) return;
    const Schedule all = schedule(later);
    atomic_add<unsigned long long>(call.tile_count, visited.tiles());
    if (!Tiling::is_far)
      atomic_add<unsigned long long>(call.tile_count + 1, (all.end - all.begin) / Tiling::keys);
  }

  /// Two row tiles leave no registers to keep it in.
  ATTNPOS_WARP TileQuery own(int r) const { return Tiling::row_tiles == 1 ? own_[r] : find(r); }

  ATTNPOS_WARP bool warp_has_queries() const {
    return 16 * Tiling::row_tiles * warp() < static_cast<int>(queries.count);
  }
  /// Among all the call's queries and heads.
  ATTNPOS_WARP Index number_of(const TileQuery& query) const {
    return (queries.number + query.row) * call.heads + head;
  }
  /// What a launch for far keys takes off its row_max.
  ATTNPOS_WARP float bias_of(const TileQuery& query) const {
    return Tiling::is_far ? call.far_keys[number_of(query)].bias : 0;
  }
  ATTNPOS_WARP void* row_of(const Strided& view, const TileQuery& query) const {
    if (view.is_16_bit) return view.start<T>(queries, head) + Index{query.row} * view.token;
    return view.start<float>(queries, head) + Index{query.row} * view.token;
  }

  ATTNPOS_WARP void add_to_queries(const Strided& to, const typename Tiling::Vectors& gradient) const {
    ATTNPOS_UNROLL
    for (int r = 0; r < Tiling::rows; ++r) {
      if (to.data == nullptr || own(r).spare) continue;
      if (sizeof(T) == 2 && to.is_16_bit)
        write_row<true>(to, static_cast<T*>(row_of(to, own(r))), gradient, r);
      if (!to.is_16_bit) add_row(static_cast<float*>(row_of(to, own(r))), to.size, gradient, r);
    }
  }

  /// The keys that a query sees on a tile's side.
  ATTNPOS_WARP Range visible(const TileQuery& query, const KeyTile& tile) const {
    Range seen{call.sequences.mask.first_key(query.place),
               call.sequences.mask.end_key(query.place, keys.count)};
    if (Tiling::sums > 0 && tile.later) seen.begin = larger<Index>(seen.begin, query.place + 1);
    if (Tiling::sums > 0 && !tile.later) seen.end = smaller<Index>(seen.end, query.place + 1);
    return seen;
  }

  template <Loop L>
  ATTNPOS_WARP bool warp_has_work(const KeyTile& tile) const {
    if (L != Loop::edge) return warp_has_queries();
    bool sees = false;
    ATTNPOS_UNROLL
    for (int r = 0; r < Tiling::rows; ++r) {
      const TileQuery query = own(r);
      const Range seen = visible(query, tile);
      sees =
          sees || (!query.spare && seen.begin < tile.first_key + Tiling::keys && tile.first_key < seen.end);
    }
    return any_lane(sees);
  }

 private:
  ATTNPOS_WARP int first_packed_block(int own) const {
    return own == 0 ? 0 : static_cast<int>(call.sequences.queries.of(own).first / Tiling::queries) + own;
  }
  /// The last that begins at or before a block.
  ATTNPOS_WARP int packed_sequence(int block) const {
    int found = 0;
    for (int end = static_cast<int>(call.sequences.count); end - found > 1;) {
      const int middle = (found + end) / 2;
      (first_packed_block(middle) <= block ? found : end) = middle;
    }
    return found;
  }

  ATTNPOS_WARP int place(int row) const {
    const kernel::Wholes& given = call.sequences.places;
    return given ? static_cast<int>(
                       clamped(given[queries.number + row], -longest_sequence, Index{longest_sequence}))
                 : first_place_ + row;
  }
  ATTNPOS_WARP TileQuery find(int r) const {
    const int row = 16 * Tiling::row_tiles * warp() + own_row(r), last = static_cast<int>(queries.count) - 1;
    return {smaller(row, last), place(smaller(row, last)), row > last};
  }

  TileQuery own_[Tiling::rows];
  int first_place_ = 0, first_query_ = 0;
};

}  // namespace attnpos::detail::gpu
// NOLINTEND(bugprone-implicit-widening-of-multiplication-result)
