#pragma once

#include "attnpos/backend/cuda/elementwise.hpp"

namespace attnpos::detail::gpu {

/// Equal row-major matrices, one for each (sequence, head) of a strip.
template <class S>
struct Matrices {
  S* data = nullptr;
  Index rows = 0;
  Index cols = 0;

  ATTNPOS_HOST_DEVICE S& operator()(Index matrix, Index r, Index c) const {
    return data[(matrix * rows + r) * cols + c];
  }
  Rows<S> first(Range some) const { return {data + some.begin * cols, some.size(), cols, cols}; }
  Index stride() const { return rows * cols; }
};

/// One thread's query. It owns column `lane` of a [key][query] matrix, so a warp's loads are coalesced.
struct Query {
  Index matrix;
  Index lane;
  Index head;
  Index row;   // -1 for a spare lane
  Range keys;  // those it sees

  template <class S>
  ATTNPOS_HOST_DEVICE S& at(const Matrices<S>& matrices, Index r) const {
    return matrices(matrix, r, lane);
  }

  /// Zeroes the rows of `all` that this query does not see, so that products may run over them.
  template <class S>
  ATTNPOS_HOST_DEVICE void clear_unseen(const Matrices<S>& matrices, Range all) const {
    for (Index key = all.begin; key < all.end; ++key) {
      if (key < keys.begin || key >= keys.end) at(matrices, key) = 0;
    }
  }
};

/// The same range of queries in every head of some sequences, padded to the longest of them.
template <class S>
struct Strip {
  DeviceIndices<S> query_offsets, key_offsets, positions;
  Mask mask;
  Index heads;
  Index query_rows;  // of the whole call
  Index lanes;
  Range sequences = {};
  Index first_query = 0;  // within each sequence
  Range keys = {};        // seen by any query

  ATTNPOS_HOST_DEVICE Index matrices() const { return sequences.size() * heads; }
  ATTNPOS_HOST_DEVICE Index sequence(Index matrix) const { return sequences.begin + matrix / heads; }
  ATTNPOS_HOST_DEVICE Range key_rows(Index s) const { return {key_offsets[s], key_offsets[s + 1]}; }

  ATTNPOS_HOST_DEVICE Index first_key_row(const Query& q) const { return key_offsets[sequence(q.matrix)]; }

  ATTNPOS_HOST_DEVICE Query query(Index matrix, Index lane) const {
    const Index s = sequence(matrix);
    const Index row = query_offsets[s] + first_query + lane;
    if (row >= query_offsets[s + 1]) return {matrix, lane, matrix % heads, -1, {}};
    return {matrix, lane, matrix % heads, row, mask.visible(positions[row], key_rows(s).size())};
  }
};

template <class S, class Body>
struct AtQuery {
  Strip<S> strip;
  Body body;
  ATTNPOS_HOST_DEVICE void operator()(Index matrix, Index lane) const {
    body(strip, strip.query(matrix, lane));
  }
};

/// Calls `body(strip, query)` with one thread per query, spare lanes included.
template <class S, class Body>
void for_each_query(const Strip<S>& strip, const Body& body) {
  launch(strip.matrices(), strip.lanes, AtQuery<S, Body>{strip, body});
}

/// The memory of one attention call, sized for its largest strip.
template <class S>
struct Resources {
  const AttentionProblem<Cuda<S>>& problem;
  Workspace<Cuda<S>> workspace;
  Index matrices;
  Index lanes;
  Index most_keys;
  std::vector<Buffer<S, Cuda<S>>> taken = {};

  bool backward() const { return static_cast<bool>(problem.queries.gradient); }
  Matrices<S> take(Index rows, Index cols) {
    return {taken.emplace_back(workspace.allocate(matrices * rows, cols)).data(), rows, cols};
  }
  Matrices<S> lanes_per(Index rows) { return take(rows, lanes); }
};

/// The matrices that a strip uses, one under another.
template <class S>
Rows<S> whole(const Strip<S>& strip, const Matrices<S>& m) {
  return {m.data, strip.matrices() * m.rows, m.cols, m.cols};
}

template <class S>
void zero(const Strip<S>& strip, const Matrices<S>& m) {
  add<S>(whole(strip, m));
}

}  // namespace attnpos::detail::gpu
