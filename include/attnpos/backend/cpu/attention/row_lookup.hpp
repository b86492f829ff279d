#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "attnpos/backend/cpu/attention/resources.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// Moves numbers between a strip's [key][query] and [table row][query], by each pair's table row.
template <class S>
class RowLookup {
  using V = Vector<S>;

 public:
  /// Looking up takes long and leaves memory idle, so it fetches ahead about as often as a product.
  static constexpr Index keys_per_step = 2;

  RowLookup(const Resources<S>& resources, PairCodes<Cpu<S>> codes, IndexView<Cpu<S>> rows)
      : codes_(codes), rows_(rows), run_ends_(static_cast<std::size_t>(rows.cols)) {
    for (Index code = rows.cols - 1; code >= 0; --code)
      run_ends_[code] = code + 1 < rows.cols && rows[code + 1] == rows[code] ? run_ends_[code + 1] : code;
    // Short sequences, such as images, repeat the same few strips.
    constexpr Index most_strips_kept = 8;
    const Index strips = divide_up(resources.most_keys, strip_lanes);
    maps_.resize(strips <= most_strips_kept ? larger<Index>(strips, 1) : 1);
    for (Map& map : maps_) {
      map.common_rows.resize(static_cast<std::size_t>(resources.most_keys));
      map.places.resize(static_cast<std::size_t>(resources.most_keys * strip_lanes));
    }
  }

  void begin(const Head& head, const Strip<S>& strip) {
    const Index* const key_codes = codes_.keys_from(head.key_rows.begin);
    ahead_ = &strip.ahead;
    map_ = &maps_[strip.number % std::ssize(maps_)];
    std::array<Index, strip_lanes> codes;
    for (Index lane = 0; lane < strip_lanes; ++lane) codes[lane] = codes_.query[strip.query_row(lane)];
    if (codes == map_->query_codes && key_codes == map_->key_codes && strip.keys.begin == map_->keys.begin &&
        strip.keys.end == map_->keys.end && strip.query_rows.size() == map_->queries)
      return;
    map_->query_codes = codes;
    map_->key_codes = key_codes;
    map_->keys = strip.keys;
    map_->queries = strip.query_rows.size();
    fill(*map_);
  }

  /// The table rows that this strip can reach.
  Range used() const { return map_->used; }

  /// by_key[key][q] += by_row[row(q, key)][q]
  void look_up(Lanes<S> by_key, Lanes<S> by_row) const {
    for_each_vector(
        by_key, [=](S* pairs, Index place) { V::load(by_row.data + place).add_to(pairs); },
        [=]<class W>(W, S* pairs, const Place* places) {
          std::array<S, W::size> found;
          unrolled<W::size>([&](Index l) { found[l] = by_row.data[places[l]]; });
          W::load(found.data()).add_to(pairs);
        });
  }

  /// by_row[r][q] = the sum of by_key[key][q] over the keys with row(q, key) = r
  void collect(Lanes<S> by_row, Lanes<S> by_key) const {
    by_row.zero(used());
    for_each_vector(
        by_key, [=](S* pairs, Index place) { V::load(pairs).add_to(by_row.data + place); },
        [=]<class W>(W, S* pairs, const Place* places) {
          std::array<S, W::size> sums;  // all loads first: the compiler cannot know that the places differ
          unrolled<W::size>([&](Index l) { sums[l] = by_row.data[places[l]] + pairs[l]; });
          unrolled<W::size>([&](Index l) { by_row.data[places[l]] = sums[l]; });
        });
  }

 private:
  using Place = std::uint32_t;  // in [table row][query]

  struct Map {
    std::array<Index, strip_lanes> query_codes{};
    const Index* key_codes = nullptr;
    Range keys;
    Index queries = 0;
    Range used;
    Indices common_rows;  // by key: the row that all queries share, as beyond a clipping distance, or -1
    std::vector<Place> places;  // [key][query], for the other keys
  };

  void fill(Map& map) const {
    const Index least = *std::min_element(map.query_codes.begin(), map.query_codes.end());
    const Index most = *std::max_element(map.query_codes.begin(), map.query_codes.end());
    const Index* const rows = rows_.data;
    Range codes{Index{1} << 62, 0};
    for (Index key = map.keys.begin; key < map.keys.end; ++key) {
      const Index code = map.key_codes[key];
      codes = {smaller(codes.begin, least - code), larger(codes.end, most - code + 1)};
      const bool common = run_ends_[least - code] >= most - code;
      map.common_rows[key] = common ? rows[least - code] : -1;
      Place* const places = &map.places[key * strip_lanes];
      for (Index lane = 0, count = common ? 0 : map.queries; lane < count; ++lane)
        places[lane] = static_cast<Place>(rows[map.query_codes[lane] - code] * strip_lanes + lane);
    }
    Range used{Index{1} << 62, 0};
    for (Index code = codes.begin; code < codes.end; code = run_ends_[code] + 1)
      used = {smaller(used.begin, rows[code]), larger(used.end, rows[code] + 1)};
    map.used = used.size() > 0 ? used : Range{};
  }

  template <class Together, class Apart>
  [[gnu::flatten]] void for_each_vector(Lanes<S> by_key, const Together& together, const Apart& apart) const {
    const Range keys = map_->keys;
    const Index queries = map_->queries;
    const Index* const common_rows = map_->common_rows.data();
    const Place* const places = map_->places.data();
    for (Index key = keys.begin; key < keys.end; ++key) {
      if (key % keys_per_step == 0) ahead_->step();
      const Index row = common_rows[key];
      if (row < 0) {
        sweep<S>(queries, [&](auto v, Index lane) {
          apart(v, by_key.at(key, lane), places + key * strip_lanes + lane);
        });
        continue;
      }
      for (Index lane = 0; lane < queries; lane += V::size)
        together(by_key.at(key, lane), row * strip_lanes + lane);
    }
  }

  PairCodes<Cpu<S>> codes_;
  IndexView<Cpu<S>> rows_;
  Indices run_ends_;  // the last code from here on with the same row
  std::vector<Map> maps_;
  Map* map_ = nullptr;
  Lookahead* ahead_ = nullptr;
};

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
