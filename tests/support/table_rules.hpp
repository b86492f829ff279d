#pragma once

#include "attnpos/kernel.hpp"

// Rules on whole numbers and indexed tables.
namespace attnpos::testing {

/// Documents, a prefix for each batch, a neighbourhood on a grid, and a pattern of bits.
struct Patterned {
  int width, reach;

  ATTNPOS_HOST_DEVICE auto score(auto pair, auto document, auto prefix) const {
    const auto i = pair.query_row;
    const auto j = pair.key_row;
    const auto is_near = abs(i / width - j / width) <= reach && ((i ^ j) >> 1 & 3) != 2;
    const auto same = document(pair.batch, i) == document(pair.batch, j);
    return hide(!(j < prefix(pair.sequence) || (same && is_near)), pair.score);
  }
};

/// Tables by head and grid offset, by both rows, and by a key's place for the steps of a sum.
struct Tabled {
  int width;

  ATTNPOS_HOST_DEVICE static auto step(auto pair, auto /*grid*/, auto /*dense*/, auto steps) {
    return sigmoid(steps(pair.key % 7));
  }
  ATTNPOS_HOST_DEVICE auto score(auto pair, auto sum, auto grid, auto dense, auto /*steps*/) const {
    const auto rows = minimum(maximum(pair.query / width - pair.key / width, -3), 3);
    return pair.score - sum / 64 + grid(pair.head, rows, pair.query % width - pair.key % width + width - 1) +
           dense(pair.batch, pair.query_row, pair.key_row);
  }
};

/// It reads outside its table at far keys, of which it may hide some.
struct Straying {
  int hides_from;

  ATTNPOS_HOST_DEVICE auto score(auto pair, auto table) const {
    return hide(pair.query - pair.key >= hides_from, pair.score + table(pair.query - pair.key));
  }
};

}  // namespace attnpos::testing
