#pragma once

#include "attnpos/kernel/cuda/elements.hpp"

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
  Index matrix, lane;
  Index head, heads;
  Span own, all_keys;  // `own` is empty for a spare lane
  Index place = 0;
  Range keys = {};  // those it sees

  ATTNPOS_HOST_DEVICE bool spare() const { return own.count == 0; }

  template <class S>
  ATTNPOS_HOST_DEVICE S& at(const Matrices<S>& matrices, Index r) const {
    return matrices(matrix, r, lane);
  }

  /// Its row of a view, or a key's. Null if the view is absent.
  template <class T, class Void>
  ATTNPOS_HOST_DEVICE T* row(const kernel::ViewOf<Void>& view) const {
    return start_of<T>(view, own, head, heads);
  }
  template <class T, class Void>
  ATTNPOS_HOST_DEVICE T* row(const kernel::ViewOf<Void>& view, Index key) const {
    return start_of<T>(view, {all_keys.batch, all_keys.first + key}, head, heads);
  }

  ATTNPOS_HOST_DEVICE Index table_row(const kernel::PairCodes& codes, Index key) const {
    const Index code =
        codes.of_queries[own.number] - codes.of_keys[(codes.by_token ? all_keys.number : 0) + key];
    return codes.rows ? codes.rows[code] : code;
  }

  /// Zeroes the rows of `all` that this query does not see, so that products may run over them.
  template <class S>
  ATTNPOS_HOST_DEVICE void clear_unseen(const Matrices<S>& matrices, Range all) const {
    for (Index key = all.begin; key < all.end; ++key) {
      if (key < keys.begin || key >= keys.end) at(matrices, key) = 0;
    }
  }
};

/// The same range of queries in every head of some sequences, padded to the longest.
struct Strip {
  Sequences all;
  Index heads, lanes;
  void* stream;
  bool tf32;
  Range sequences = {};
  Index first_query = 0;  // within each sequence
  Range keys = {};        // that any query may see

  ATTNPOS_HOST_DEVICE Index matrices() const { return sequences.size() * heads; }
  ATTNPOS_HOST_DEVICE Index sequence(Index matrix) const { return sequences.begin + matrix / heads; }

  ATTNPOS_HOST_DEVICE Query query(Index matrix, Index lane) const {
    const Span queries = all.queries.of(sequence(matrix));
    const Index n = first_query + lane;
    Query q{matrix, lane, matrix % heads, heads, {}, all.keys.of(sequence(matrix))};
    if (n >= queries.count) return q;
    q.own = {queries.batch, queries.first + n, 1, queries.number + n};
    q.place = all.place(queries, q.all_keys, n);
    q.keys = all.mask.visible(q.place, q.all_keys.count);
    return q;
  }
};

template <class Body>
struct AtQuery {
  Strip strip;
  Body body;
  ATTNPOS_HOST_DEVICE void operator()(Index matrix, Index lane) const {
    body(strip, strip.query(matrix, lane));
  }
};

/// Calls `body(strip, query)` with one thread per query, spare lanes included.
template <class Body>
void for_each_query(const Strip& strip, const Body& body) {
  launch(strip.stream, strip.matrices(), strip.lanes, AtQuery<Body>{strip, body});
}

/// The memory of one call, sized for its largest strip.
template <class S>
struct Resources {
  Call<Cuda<S>>& call;
  Index matrices, lanes, most_keys;

  Matrices<S> take(Index rows, Index cols) {
    return {call.arena.template take<S>(matrices * rows * cols), rows, cols};
  }
  Matrices<S> lanes_per(Index rows) { return take(rows, lanes); }
  Index if_backward(Index rows) const { return call.backward() ? rows : 0; }
};

/// out = a + b, where either may be absent.
template <class S>
void add(const Strip& strip, const Matrices<S>& out, const Matrices<S>& a = {}, const Matrices<S>& b = {}) {
  const auto whole = [&](const Matrices<S>& m) {
    return Rows<S>{m.data, strip.matrices() * m.rows, m.cols, m.cols};
  };
  launch(strip.stream, whole(out).rows, out.cols, Add<S>{whole(out), whole(a), whole(b)});
}

template <class S>
void zero(const Strip& strip, const Matrices<S>& m) {
  add(strip, m);
}

}  // namespace attnpos::detail::gpu
