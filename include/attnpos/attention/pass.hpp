#pragma once

#include <utility>
#include <vector>

#include "attnpos/attention/cache.hpp"
#include "attnpos/attention/inspection.hpp"
#include "attnpos/ops/ops.hpp"

namespace attnpos::detail {

/// What a forward pass carries through the layers.
template <class Backend>
struct Pass {
  Tape<Backend>& tape;
  Layout layout;                        // with a cache, its keys include the tokens held
  GivenPositions key_positions = {};    // likewise
  GivenPositions query_positions = {};  // absent: those of the keys at their places
  CacheState<Backend>* cache = nullptr;
  std::vector<Seen<Backend>>* seen = nullptr;  // if present, each layer adds its own
  const Context<Backend>* context = nullptr;
  bool queries_among_keys = true;

  /// Over inputs with so many rows, before their padding is taken out.
  [[gnu::noinline]] static Pass over(Tape<Backend>& tape, const Batch& batch, Index query_rows,
                                     Index key_rows) {
    const BatchState& rows = detail_state(batch);
    Pass pass{tape, rows.layout_for(query_rows, key_rows)};
    const Index first = pass.layout.first_position;
    require(-0x1p53 < static_cast<double>(first) && static_cast<double>(first) < 0x1p53,
            "Layout: first_position is ", first, ", beyond +-2^53");
    pass.key_positions = pack(rows.keys, rows.key_positions, pass.layout.key_rows());
    pass.query_positions = pack(rows.queries, rows.query_positions, pass.layout.query_rows());
    for (GivenPositions* given : {&pass.key_positions, &pass.query_positions}) {
      if (!*given) continue;
      for (double& position : **given) position += static_cast<double>(first);
    }
    return pass;
  }

  /// Over `count` tokens that follow those in `cache`.
  [[gnu::noinline]] static Pass after(Tape<Backend>& tape, CacheState<Backend>& cache, const Batch& batch,
                                      Index count) {
    require(!tape.records(), "a cache passes no gradients on, so it needs a Tape(Gradients::off)");
    const BatchState& rows = detail_state(batch);
    const Layout given = rows.layout_for(count, count);
    require(given.sequences() == 1 && given.query_rows() == count && given.key_rows() == count &&
                given.first_position == 0 && !rows.query_positions,
            "a cache continues one sequence, so its batch can give only the positions of the ", count,
            " new tokens");
    require(!cache.positions || rows.key_positions, "the ", cache.length,
            " tokens in this cache were given positions, but the new ones have none");
    Pass pass{tape, Layout::packed({count}, {cache.held() + count})};
    pass.layout.first_position = cache.dropped;
    pass.cache = &cache;
    if (const GivenPositions fresh = pack({}, rows.key_positions, count)) {
      std::vector<double> all = cache.positions ? *cache.positions : pass.positions_of_keys();
      all.resize(static_cast<std::size_t>(cache.held()));
      all.insert(all.end(), fresh->begin(), fresh->end());
      pass.key_positions = std::move(all);
    }
    return pass;
  }

  /// Once the whole model has succeeded.
  void commit() const { cache->commit(fresh_rows(), key_positions); }

  Index cached() const { return cache != nullptr ? cache->held() : 0; }
  Index fresh_rows() const { return layout.key_rows() - cached(); }

  std::vector<double> positions_of_keys() const {
    return key_positions ? *key_positions : as_positions(layout.key_positions());
  }

  std::vector<double> positions_of_queries() const {
    if (query_positions) return *query_positions;
    if (!key_positions) return as_positions(layout.query_positions());
    std::vector<double> positions;
    for (const Index row : layout.query_tokens()) positions.push_back((*key_positions)[row]);
    return positions;
  }

  /// Of a tensor with a row for each key from `first_key` on, the rows that are queries.
  [[gnu::noinline]] Tensor<Backend> query_rows(const Tensor<Backend>& x, Index first_key) const {
    Indices rows = layout.query_tokens();
    bool all = std::ssize(rows) == x.rows();
    for (Index r = 0; r < std::ssize(rows); ++r) all = (rows[r] -= first_key) == r && all;
    return all ? x : take_rows(x, rows);
  }
  Tensor<Backend> query_rows(const Tensor<Backend>& fresh) const { return query_rows(fresh, cached()); }

  /// This pass's queries against the tokens of `other`.
  Pass across(const Context<Backend>& other) const {
    require(std::ssize(other.lengths) == layout.sequences(), "cross-attention: the queries are ",
            layout.sequences(), " sequences, but the context is ", other.lengths.size());
    Indices counts;
    for (Index s = 0; s < layout.sequences(); ++s) counts.push_back(layout.query_count(s));
    Indices places = layout.query_positions();
    for (Index& place : places) place += cache != nullptr ? cache->dropped : 0;
    Pass pass{tape, Layout::with_places(counts, other.lengths, std::move(places)), other.positions};
    pass.layout.first_example = layout.first_example;
    if (key_positions || other.positions || (cache == nullptr && layout.first_position != 0))
      pass.query_positions = positions_of_queries();
    pass.queries_among_keys = false;
    return pass;
  }

 private:
  std::vector<double> as_positions(const Indices& places) const {
    std::vector<double> positions;
    positions.reserve(places.size());
    for (const Index place : places) positions.push_back(static_cast<double>(place + layout.first_position));
    return positions;
  }
};

template <class Backend>
Context<Backend> context_of(Tape<Backend>& tape, const Tensor<Backend>& input, const Batch& batch) {
  const auto pass = Pass<Backend>::over(tape, batch, input.rows(), input.rows());
  Context<Backend> context{pack(detail_state(batch).keys, input), {}, pass.key_positions};
  require(context.input.rows() == pass.layout.key_rows(), "cross-attention: the context has ",
          context.input.rows(), " rows, but its batch has ", pass.layout.key_rows(), " tokens");
  if (pass.layout.first_position != 0) context.positions = pass.positions_of_keys();
  for (Index s = 0; s < pass.layout.sequences(); ++s) context.lengths.push_back(pass.layout.key_count(s));
  return context;
}

ATTNPOS_PRECOMPILE_STRUCT(Pass);

}  // namespace attnpos::detail
