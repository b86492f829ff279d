#pragma once

#include "attnpos/kernel/cuda/tiles/fragments.hpp"
#include "attnpos/kernel/cuda/tiles/quick_lane.hpp"
#include "attnpos/kernel/rules/bound_rule.hpp"

// NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result): a tile is small
namespace attnpos::detail::gpu {

/// Tiles on the mask's edge test the mask. In the others every query sees every key, and the rules' sums
/// either still count or have saturated.
enum class Loop { edge, counting, saturated };

/// The constants of one kernel.
template <class Element, int HeadSize, bool Backward, bool General, class... Bounds>
struct Tiling {
  using T = Element;
  static constexpr int size = HeadSize;
  static constexpr bool backward = Backward, general = General;
  static constexpr int rules = sizeof...(Bounds);
  static constexpr int sums = (0 + ... + (Bounds::has_step ? 1 : 0));
  static constexpr int products = (1 + ... + Bounds::template count<InputKind::pair_product>);
  static constexpr int per_key = (0 + ... + Bounds::template count<InputKind::per_key>);
  static constexpr bool softmax = (... && (Bounds::weights == Weights::softmax));
  static constexpr bool exact = sizeof(T) == 4;

  static constexpr TileShape shape{kernel::type_of<T>, size,   Backward, General, rules, sums,
                                   products,           per_key};
  static constexpr int queries = shape.queries(), keys = shape.keys(), stacks = shape.stacks(),
                       threads = shape.threads();
  static constexpr int query_bytes = queries * shape.row_bytes(), key_bytes = keys * shape.row_bytes(),
                       stage_bytes = shape.stage_bytes();
  static constexpr int rows = 2 * stacks, run = keys / 4;  // a thread's queries, and its keys in a tile

  /// So many blocks are to fit on a multiprocessor. With two, one computes while the other waits at a
  /// barrier, but each has half the registers, which the gradient of a sum would overflow.
  static constexpr int resident_blocks = General || products > 1 || (Backward && sums > 0) ? 1 : 2;

  using Lane = OneLane<float, exact ? Precision::full : Precision::quick>;
  using Row = float[run];
  using Scores = Fragment<stacks, keys>;
  using Vectors = Fragment<stacks, size>;
  using Tile = SharedTile<T, size>;
};

/// One of a thread's queries. A spare row stands in for the block's last query.
struct TileQuery {
  int row;  // in the block
  int place;
  bool spare;
};

/// A block's queries, its tiles of keys in their order, and its shared memory.
template <class Tiling>
struct Block {
  using T = typename Tiling::T;
  using Tile = typename Tiling::Tile;

  const TileCall& call;
  char* shared;
  int head, split;
  Span queries, keys;  // the block's, and the sequence's
  int seen_begin = 0, seen_end = 0;

  // First come the tiles after the queries, if a sum makes them a side of their own, then the edge beside the
  // queries, the window's far edge, and last the inner tiles. Each group goes from near to far.
  int later = 0, edges = 0, count = 0;

  /// In causal attention the last queries take longest, so they start first. That holds among a few heads at
  /// a time, whose keys the cache can hold.
  ATTNPOS_WARP Block(const TileCall& of, unsigned number, char* memory) : call(of), shared(memory) {
    split = static_cast<int>(number % call.splits);
    number /= call.splits;
    constexpr unsigned together = 8;
    const unsigned first_head = number / (together * call.query_blocks) * together;
    const unsigned heads =
        smaller(together, static_cast<unsigned>(call.sequences.count * call.heads) - first_head);
    number -= first_head * call.query_blocks;
    const int first = (call.query_blocks - 1 - static_cast<int>(number / heads)) * Tiling::queries;
    number = first_head + number % heads;
    head = static_cast<int>(number % call.heads);
    const Span all = call.sequences.queries.of(number / call.heads);
    keys = call.sequences.keys.of(number / call.heads);
    queries = {all.batch, all.first + first, smaller<Index>(all.count - first, Tiling::queries),
               all.number + first};
    if (queries.count <= 0) return;

    first_place_ = static_cast<int>(keys.count - all.count) + first;
    ATTNPOS_UNROLL
    for (int r = 0; r < Tiling::rows; ++r) own_[r] = find(r);
    int least = place(0), greatest = place(static_cast<int>(queries.count) - 1);
    for (int row = 0; call.sequences.places && row < queries.count; ++row) {
      least = smaller(least, place(row));
      greatest = larger(greatest, place(row));
    }
    order_tiles(least, greatest);
    ATTNPOS_UNROLL
    for (int p = 0; p <= Tiling::products; ++p)
      sources_[p] = source(p < Tiling::products ? call.keys[p].value : call.values.value, keys);
  }

  /// Two stacks leave no registers to keep it in.
  ATTNPOS_WARP TileQuery own(int r) const { return Tiling::stacks == 1 ? own_[r] : find(r); }

  ATTNPOS_WARP bool warp_has_queries() const {
    return 16 * Tiling::stacks * warp() < static_cast<int>(queries.count);
  }
  /// Among all the call's queries and heads.
  ATTNPOS_WARP Index number_of(const TileQuery& query) const {
    return (queries.number + query.row) * call.heads + head;
  }
  ATTNPOS_WARP void* row_of(const Strided& view, const TileQuery& query) const {
    if (view.narrow) return view.start<T>(queries, head) + Index{query.row} * view.token;
    return view.start<float>(queries, head) + Index{query.row} * view.token;
  }

  ATTNPOS_WARP void add_to_queries(const Strided& to, const typename Tiling::Vectors& gradient) const {
    ATTNPOS_UNROLL
    for (int r = 0; r < Tiling::rows; ++r) {
      if (to.data == nullptr || own(r).spare) continue;
      if (sizeof(T) == 2 && to.narrow) write_row<true>(to, static_cast<T*>(row_of(to, own(r))), gradient, r);
      if (!to.narrow) add_row(static_cast<float*>(row_of(to, own(r))), to.size, gradient, r);
    }
  }

  /// Of the n-th tile.
  template <Loop L = Loop::edge>
  ATTNPOS_WARP int first_key(int n) const {
    if (L != Loop::edge) return Tiling::keys * (inner_top_ - n);
    return Tiling::keys * (n < later       ? first_later_ + n
                           : n < near_end_ ? near_top_ - n
                           : n < edges     ? far_top_ - n
                                           : inner_top_ - n);
  }

  /// The keys that a query sees, on the n-th tile's side.
  ATTNPOS_WARP Range visible(const TileQuery& query, int n) const {
    Range seen{call.sequences.mask.first_key(query.place),
               call.sequences.mask.end_key(query.place, keys.count)};
    if (Tiling::sums > 0 && n < later) seen.begin = larger<Index>(seen.begin, query.place + 1);
    if (Tiling::sums > 0 && n >= later) seen.end = smaller<Index>(seen.end, query.place + 1);
    return seen;
  }

  template <Loop L>
  ATTNPOS_WARP bool warp_has_work(int n) const {
    if (L != Loop::edge) return warp_has_queries();
    bool sees = false;
    ATTNPOS_UNROLL
    for (int r = 0; r < Tiling::rows; ++r) {
      const TileQuery query = own(r);
      const Range seen = visible(query, n);
      sees = sees || (!query.spare && seen.begin < first_key(n) + Tiling::keys && first_key(n) < seen.end);
    }
    return any_lane(sees);
  }

  ATTNPOS_WARP Tile query_tile(int product) const { return {shared + product * Tiling::query_bytes}; }
  ATTNPOS_WARP char* stage(int n) const {
    return shared + Tiling::products * Tiling::query_bytes +
           (Tiling::backward ? 0 : n % 2 * Tiling::stage_bytes);
  }
  /// After the keys of each product come the values.
  ATTNPOS_WARP Tile key_tile(int n, int product) const { return {stage(n) + product * Tiling::key_bytes}; }
  ATTNPOS_WARP float* per_key(int n) const {
    return reinterpret_cast<float*>(stage(n) + (Tiling::products + 1) * Tiling::key_bytes);
  }

  /// Spare rows repeat the last, or are zeros.
  ATTNPOS_WARP void load_by_query(Tile to, const Strided& from, bool repeat) const {
    const T* const start = from.start<T>(queries, head);
    for_each_chunk<Tiling::queries>([&](int first_row, int row, int chunk) {
      const int token = smaller(first_row + row, static_cast<int>(queries.count) - 1);
      copy_async<16>(at(to, first_row, row, chunk),
                     start + Index{token} * from.token + chunk * Tile::per_chunk,
                     chunk * Tile::per_chunk < from.size && (repeat || token == first_row + row));
    });
  }

  /// Where this thread's copies of a view begin.
  ATTNPOS_WARP const char* source(const Strided& from, const Span& span) const {
    return reinterpret_cast<const char*>(from.start<T>(span, head)) + thread_index() % Tile::chunks * 16;
  }

  /// The rows of `from` in [begin, end) from `first` on, and zeros for the others.
  ATTNPOS_WARP void load_by_key(Tile to, const Strided& from, const char* start, int first, int begin,
                                int end) const {
    for_each_chunk<Tiling::keys>([&](int first_row, int row, int chunk) {
      const int key = first + key_at<Tiling::keys>(row) + key_at<Tiling::keys>(first_row);
      const unsigned real = chunk * Tile::per_chunk < from.size ? end - begin : 0;
      copy_async<16>(at(to, first_row, row, chunk), start + Index{key} * (from.token * int{sizeof(T)}),
                     static_cast<unsigned>(key - begin) < real);
    });
  }

  /// Starts to load the n-th tile. Beyond the last, that reads nothing.
  template <Loop L = Loop::edge>
  ATTNPOS_WARP void load_tile(int n) const {
    const int first = L == Loop::edge    ? (n >= 0 && n < count ? first_key(n) : seen_end)
                      : Tiling::backward ? (n >= edges ? first_key<L>(n) : last_edge_)
                      : n < count        ? first_key<L>(n)
                                         : seen_end;
    ATTNPOS_UNROLL
    for (int p = 0; p <= Tiling::products; ++p)
      load_by_key(key_tile(n, p), p < Tiling::products ? call.keys[p].value : call.values.value, sources_[p],
                  first, seen_begin, seen_end);
    ATTNPOS_UNROLL
    for (int slot = 0; slot < Tiling::per_key; ++slot) {
      const int key = first + static_cast<int>(thread_index());
      if (thread_index() < Tiling::keys)
        copy_async<4>(
            per_key(n) + slot * Tiling::keys + thread_index(),
            call.per_key[slot].value.start<float>(keys, head) + Index{key} * call.per_key[slot].value.token,
            key < seen_end);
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
  ATTNPOS_WARP int place(int row) const {
    const kernel::Wholes& given = call.sequences.places;
    return given ? static_cast<int>(
                       clamped(given[queries.number + row], -longest_sequence, Index{longest_sequence}))
                 : first_place_ + row;
  }
  ATTNPOS_WARP TileQuery find(int r) const {
    const int row = 16 * Tiling::stacks * warp() + own_row(r), last = static_cast<int>(queries.count) - 1;
    return {smaller(row, last), place(smaller(row, last)), row > last};
  }

  /// Calls `visit(first_row, row, chunk)` for this thread's share of a tile.
  template <int Rows, class Visit>
  ATTNPOS_WARP static void for_each_chunk(const Visit& visit) {
    ATTNPOS_UNROLL
    for (int first_row = 0; first_row < Rows; first_row += Tiling::threads / Tile::chunks)
      visit(first_row, static_cast<int>(thread_index() / Tile::chunks),
            static_cast<int>(thread_index() % Tile::chunks));
  }
  ATTNPOS_WARP static char* at(Tile tile, int first_row, int row, int chunk) {
    return tile.at(first_row / 8 * 8, first_row % 8 + row, 0, chunk);
  }

  ATTNPOS_WARP void order_tiles(int least, int greatest) {
    constexpr int keys_each = Tiling::keys;
    const Mask& mask = call.sequences.mask;
    const auto tiles_to = [](Index key) {
      return static_cast<int>(divide_up(larger<Index>(key, 0), keys_each));
    };
    seen_begin = static_cast<int>(mask.first_key(least));
    seen_end = larger(seen_begin, static_cast<int>(mask.end_key(greatest, keys.count)));
    if (seen_end == seen_begin) return;
    int low = seen_begin / keys_each, high = tiles_to(seen_end);
    if (Tiling::sums > 0 && !mask.causal) {
      first_later_ = larger(seen_begin, least + 1) / keys_each;
      later = larger(high - first_later_, 0);
      high = clamped(tiles_to(greatest + 1), low, high);
    }
    const int tiles = high - low;
    low = high - tiles * (split + 1) / call.splits;
    high -= tiles * split / call.splits;

    const Index common_end =
        smaller(mask.end_key(least, keys.count), Tiling::sums > 0 ? least + Index{1} : keys.count);
    int inner_low = clamped(tiles_to(mask.first_key(greatest)), low, high);
    int inner_high = clamped(static_cast<int>(larger<Index>(common_end, 0) / keys_each), inner_low, high);
    // A sum must meet its tiles from near to far, so with a far edge all are edges.
    if (Tiling::general || (Tiling::sums > 0 && inner_low > low)) inner_low = inner_high = low;
    near_end_ = later + high - inner_high;
    edges = near_end_ + inner_low - low;
    count = edges + inner_high - inner_low;
    near_top_ = high - 1 + later;
    far_top_ = inner_low - 1 + near_end_;
    inner_top_ = inner_high - 1 + edges;
    last_edge_ = edges > 0 ? first_key(edges - 1) : seen_end;
  }

  const char* sources_[Tiling::products + 1] = {};
  TileQuery own_[Tiling::rows];
  int last_edge_ = 0, first_place_ = 0, first_later_ = 0, near_end_ = 0, near_top_ = 0, far_top_ = 0,
      inner_top_ = 0;
};

/// Adds weights^T rows to the gradient of a tile of keys. Piece n of it has 16 keys and up to 64 channels.
template <class Tiling>
struct KeyGradient {
  using T = typename Tiling::T;
  static constexpr int width = Tiling::size < 64 ? Tiling::size : 64, stacks = Tiling::keys / 16;
  static constexpr int pieces = stacks * (Tiling::size / width);

  ATTNPOS_WARP static void add(int piece, SharedTile<T, Tiling::keys> weights, typename Tiling::Tile rows,
                               const Strided& to, float* start, int first, int end) {
    if (to.data == nullptr) return;
    Fragment<1, width> sums;
    rows.data += piece / stacks * width * sizeof(T);  // the swizzle stays within 128 bytes
    sums.template add_transposed_product<Tiling::queries>(weights, piece % stacks * 16, rows);
    const int channel = piece / stacks * width;
    const auto row = [&](int n) {  // those beyond the end add zeros
      return start + channel + Index{smaller(first + piece % stacks * 16 + n, end - 1)} * to.token;
    };
    if constexpr (adds_four_at_once) {
      if (to.size - channel >= width) return add_whole_lines(row, sums);
    }
    ATTNPOS_UNROLL
    for (int r = 0; r < 2; ++r) add_row(row(own_row(r)), to.size - channel, sums, r);
  }
};

}  // namespace attnpos::detail::gpu
// NOLINTEND(bugprone-implicit-widening-of-multiplication-result)
