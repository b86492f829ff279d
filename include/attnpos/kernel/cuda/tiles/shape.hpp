#pragma once

#include "attnpos/kernel/half_floats.hpp"
#include "attnpos/kernel/view.hpp"

// A block of threads takes some queries of one head, and one tile of keys at a time.
namespace attnpos::detail::gpu {

/// The bits of a kernel's `Form`: see TileShape's `general`, `tight` and `is_far`.
inline constexpr unsigned general_form = 1, tight_form = 2, far_form = 4;

inline constexpr int largest_tile_size = 256, fewest_block_queries = 16;

/// The shared memory that a block may have on an A100 and larger cards, and on sm_86, sm_89 and sm_120.
inline constexpr int roomy_shared_bytes = 163 * 1024, tight_shared_bytes = 99 * 1024;

/// The sizes of one kernel.
struct TileShape {
  kernel::Type type = kernel::Type::float32;  // of the factors
  int size = 0;                               // of a head: 32, 64, 128 or 256
  bool backward = false;
  bool general = false;  // it takes dropout, look-ups, positions and any scale
  bool tight = false;    // it fits tight_shared_bytes
  bool is_far = false;   // it takes the keys that a rule's kernel has handed over: see FarKeys
  int rules = 0, sums = 0;
  int products = 1;  // of queries with keys: the content, and a rule's pair_product
  int per_key = 0;   // inputs

  ATTNPOS_HOST_DEVICE constexpr unsigned form() const {
    return (general ? general_form : 0) | (tight ? tight_form : 0) | (is_far ? far_form : 0);
  }

  /// As it is compiled for heads of `padded`. In float and at the largest size, the time goes into the
  /// products, so the general form serves all. A shape that is small anyway has no tight form.
  ATTNPOS_HOST_DEVICE constexpr TileShape compiled_for(int padded) const {
    TileShape own = *this;
    own.size = padded;
    own.general = general || type == kernel::Type::float32 || padded == largest_tile_size;
    own.tight = false;
    const Block roomy = own.block();
    own.tight = tight && larger(own.bytes(roomy, false), own.bytes(roomy, true)) > tight_shared_bytes;
    return own;
  }

  /// That of the launch for its far keys.
  ATTNPOS_HOST_DEVICE constexpr TileShape for_far_keys() const {
    return TileShape{type, size, backward, general, tight, true}.compiled_for(size);
  }

  ATTNPOS_HOST_DEVICE constexpr int row_bytes() const { return size * bytes_of(type); }
  ATTNPOS_HOST_DEVICE constexpr int queries() const { return block().queries; }
  ATTNPOS_HOST_DEVICE constexpr int keys() const { return block().keys; }
  ATTNPOS_HOST_DEVICE constexpr int stages() const { return backward ? 1 : block().forward_stages; }
  /// A warp has this many row tiles of 16 queries. With two, each fragment of keys serves twice, if the
  /// registers suffice.
  ATTNPOS_HOST_DEVICE constexpr int row_tiles() const { return !backward && rules == 0 && !general ? 2 : 1; }
  ATTNPOS_HOST_DEVICE constexpr int threads() const { return queries() / (16 * row_tiles()) * 32; }

  ATTNPOS_HOST_DEVICE constexpr int stage_bytes() const { return keys() * bytes_per_key(); }
  ATTNPOS_HOST_DEVICE constexpr int shared_bytes() const { return bytes(block(), backward); }

 private:
  struct Block {
    int queries, keys, forward_stages;
  };

  ATTNPOS_HOST_DEVICE constexpr int bytes_per_key() const {
    return (products + 1) * row_bytes() + 4 * per_key;
  }

  /// Shared memory holds the queries, then the stages of keys, values and numbers per key. The backward pass
  /// has the output's gradient between them, and at the end each product's gradient and the weights.
  ATTNPOS_HOST_DEVICE constexpr int bytes(Block n, bool of_backward) const {
    return of_backward ? (products + 1) * n.queries * (row_bytes() + n.keys * bytes_of(type)) +
                             n.keys * bytes_per_key()
                       : products * n.queries * row_bytes() + n.forward_stages * n.keys * bytes_per_key();
  }

  /// The largest that fits. It is the same for both passes, since what is saved goes by tiles.
  ATTNPOS_HOST_DEVICE constexpr Block block() const {
    const bool is_float = type == kernel::Type::float32;
    const int room = tight ? tight_shared_bytes : roomy_shared_bytes;
    Block n{is_float ? 64 : 128, row_bytes() >= 256 ? 32 : 64, 2};
    while (bytes(n, true) > room && n.queries > fewest_block_queries)
      (is_float && n.queries == n.keys && n.keys == 32 ? n.keys : n.queries) /= 2;
    if (bytes(n, false) > room) n.forward_stages = 1;
    return n;
  }
};

}  // namespace attnpos::detail::gpu
