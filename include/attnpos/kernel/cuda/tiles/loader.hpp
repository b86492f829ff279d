#pragma once

#include "attnpos/kernel/cuda/tiles/block.hpp"

// NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result): a tile is small
namespace attnpos::detail::gpu {

/// A block's shared memory, and the copies into it. TileShape has its layout.
template <class Tiling>
class Loader {
  using T = typename Tiling::T;
  using Tile = typename Tiling::Tile;

 public:
  ATTNPOS_WARP Loader(const Block<Tiling>& block, char* shared)
      : call_(block.call),
        queries_(block.queries),
        keys_(block.keys),
        head_(block.head),
        seen_begin_(block.seen_begin),
        seen_end_(block.seen_end),
        shared_(shared) {
    ATTNPOS_UNROLL
    for (int p = 0; p <= Tiling::products; ++p)
      sources_[p] = source(p < Tiling::products ? block.call.keys[p].value : block.call.values.value,
                           block.keys, seen_begin_);
  }

  /// Backward, after the queries of each product comes the output's gradient.
  ATTNPOS_WARP Tile query_tile(int product) const { return {shared_ + product * Tiling::query_bytes}; }
  ATTNPOS_WARP char* stage(int n) const {
    return query_tile(Tiling::products + (Tiling::backward ? 1 : 0)).data +
           (Tiling::stages == 1 ? 0 : n * Tiling::stage_bytes);
  }
  /// After the keys of each product come the values.
  ATTNPOS_WARP Tile key_tile(int n, int product) const { return {stage(n) + product * Tiling::key_bytes}; }
  ATTNPOS_WARP float* per_key(int n) const {
    return reinterpret_cast<float*>(stage(n) + (Tiling::products + 1) * Tiling::key_bytes);
  }

  /// Spare rows repeat the last, or are zeros.
  ATTNPOS_WARP void load_by_query(Tile to, const Strided& from, bool repeat) const {
    const T* const start = from.start<T>(queries_, head_);
    for_each_chunk<Tiling::queries>([&](int first_row, int row, int chunk) {
      const int token = smaller(first_row + row, static_cast<int>(queries_.count) - 1);
      copy_async<16>(at(to, first_row, row, chunk),
                     start + Index{token} * from.token + chunk * Tile::per_chunk,
                     chunk * Tile::per_chunk < from.size && (repeat || token == first_row + row));
    });
  }

  /// Where this thread's copies of a view begin, at one of its rows.
  ATTNPOS_WARP const char* source(const Strided& from, const Span& span, int row) const {
    const T* const start = from.start<T>(span, head_) + Index{row} * from.token;
    return computed_once(reinterpret_cast<const char*>(start) + own_chunk() * 16);
  }

  /// The rows of `from` from `first` on, counted from `start`. Those outside [0, count) are zeros.
  ATTNPOS_WARP void load_by_key(Tile to, const Strided& from, const char* start, int first, int count) const {
    for_each_chunk<Tiling::keys>([&](int first_row, int row, int chunk) {
      const int key = first + key_at<Tiling::keys>(row) + key_at<Tiling::keys>(first_row);
      const unsigned real = chunk * Tile::per_chunk < from.size ? count : 0;
      copy_async<16>(at(to, first_row, row, chunk),
                     row_address(start, key, from.token * int{sizeof(T)}) + (chunk - own_chunk()) * 16,
                     static_cast<unsigned>(key) < real);
    });
  }

  /// Starts to load a tile into stage n. Keys that no query of the block sees are not read.
  ATTNPOS_WARP void load_tile(int first, int n) const {
    ATTNPOS_UNROLL
    for (int p = 0; p <= Tiling::products; ++p)
      load_by_key(key_tile(n, p), p < Tiling::products ? call_.keys[p].value : call_.values.value,
                  sources_[p], first - seen_begin_, seen_end_ - seen_begin_);
    ATTNPOS_UNROLL
    for (int slot = 0; slot < Tiling::per_key; ++slot) {
      const int key = first + static_cast<int>(thread_index());
      if (thread_index() < Tiling::keys)
        copy_async<4>(per_key(n) + slot * Tiling::keys + thread_index(),
                      call_.per_key[slot].value.start<float>(keys_, head_) +
                          Index{key} * call_.per_key[slot].value.token,
                      key < seen_end_);
    }
    commit_copies();
  }

  /// A weight of 0 would not hide a value that is not finite. So it becomes 0, and spoils its key, which a
  /// mask does hide. Each thread looks at what it has copied itself.
  ATTNPOS_WARP void move_faults_to_keys(int n) const {
    constexpr Register exponent = sizeof(T) == 4                        ? 0x7f800000U
                                  : std::is_same_v<T, kernel::BFloat16> ? 0x7f807f80U
                                                                        : 0x7c007c00U;
    constexpr Register lowest_bits = exponent & ~(exponent << 1),
                       signs = sizeof(T) == 4 ? 0x80000000U : 0x80008000U;
    for_each_chunk<Tiling::keys>([&](int first_row, int row, int chunk) {
      auto& values = *reinterpret_cast<Chunk*>(at(key_tile(n, Tiling::products), first_row, row, chunk));
      const Chunk given = values;
      Register carried = 0;  // an exponent of all ones carries into the sign
      ATTNPOS_UNROLL
      for (const Register x : given.each) carried |= (x & exponent) + lowest_bits;
      if ((carried & signs) == 0) return;
      values = {};
      *reinterpret_cast<Register*>(at(key_tile(n, 0), first_row, row, chunk)) = 0x7fc07fc0U;
    });
  }

 private:
  static constexpr int threads_per_row = Tiling::threads < Tile::chunks ? Tiling::threads : Tile::chunks;
  ATTNPOS_WARP static int own_chunk() { return static_cast<int>(thread_index() % threads_per_row); }

  /// Calls `visit(first_row, row, chunk)` for this thread's share of a tile.
  template <int Rows, class Visit>
  ATTNPOS_WARP static void for_each_chunk(const Visit& visit) {
    ATTNPOS_UNROLL
    for (int first_row = 0; first_row < Rows; first_row += Tiling::threads / threads_per_row) {
      ATTNPOS_UNROLL
      for (int first_chunk = 0; first_chunk < Tile::chunks; first_chunk += threads_per_row)
        visit(first_row, static_cast<int>(thread_index() / threads_per_row), first_chunk + own_chunk());
    }
  }
  ATTNPOS_WARP static char* at(Tile tile, int first_row, int row, int chunk) {
    return tile.at(first_row / 8 * 8, first_row % 8 + row, 0, chunk);
  }

  // Through a reference to the block, nvcc would keep the whole kernel in memory. Through a copy of all of
  // it, it would no longer read the call as constants.
  const TileCall& call_;
  Span queries_, keys_;
  int head_, seen_begin_, seen_end_;
  char* shared_;
  const char* sources_[Tiling::products + 1] = {};
};

}  // namespace attnpos::detail::gpu
// NOLINTEND(bugprone-implicit-widening-of-multiplication-result)
