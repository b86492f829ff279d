#pragma once

#include "attnpos/core/index.hpp"

namespace attnpos::detail {

/// The hull of `some` of a tree's leaves, which may not be none. Leaf n is `node(leaves + n)`, and each other
/// node n is the hull of the nodes 2 n and 2 n + 1.
template <class Node>
ATTNPOS_HOST_DEVICE auto hull_of_leaves(Index leaves, Range some, const Node& node) {
  auto low = static_cast<unsigned>(leaves + some.begin), high = static_cast<unsigned>(leaves + some.end);
  auto all = node(low);
  for (; low < high; low /= 2, high /= 2) {
    if (low % 2 == 1) all = hull(all, node(low++));
    if (high % 2 == 1) all = hull(all, node(--high));
  }
  return all;
}

}  // namespace attnpos::detail
