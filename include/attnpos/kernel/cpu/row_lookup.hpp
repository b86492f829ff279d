#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "attnpos/kernel/cpu/resources.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// Moves numbers between a strip's [key][query] and [table row][query], by each pair's table row.
template <class S>
class RowLookup {
  using V = Vector<S>;

 public:
  /// Looking up takes long and leaves memory idle, so it fetches ahead about as often as a product.
  static constexpr Index keys_per_step = 2;

  RowLookup(Resources<S>& resources, const kernel::PairCodes& codes)
      : codes_(codes), run_ends_(resources.call.arena.template take<Index>(codes.rows.size)) {
    // Short sequences, such as images, repeat the same few strips.
    constexpr Index most_strips_kept = 8;
    const Index strips = divide_up(resources.call.sequences.keys.most, strip_lanes);
    maps_.resize(strips <= most_strips_kept ? larger<Index>(strips, 1) : 1);
    for (Map& map : maps_) {
      map.common_rows = resources.call.arena.template take<Index>(resources.most_keys);
      map.places = resources.call.arena.template take<Place>(resources.most_keys * strip_lanes);
    }
  }

  void begin(const Strip<S>& strip) {
    if (map_ == nullptr) find_runs();
    const Index* const key_codes = strip.key_codes(codes_);
    ahead_ = &strip.ahead;
    map_ = &maps_[strip.number % std::ssize(maps_)];
    std::array<Index, strip_lanes> codes;
    for (Index lane = 0; lane < strip_lanes; ++lane)
      codes[lane] = strip.query_codes(codes_)[smaller(lane, strip.query_rows.size() - 1)];
    if (codes == map_->query_codes && key_codes == map_->key_codes && strip.keys == map_->keys &&
        strip.query_rows.size() == map_->queries)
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
    Index* common_rows =
        nullptr;              // by key: the row that all queries share, as beyond a clipping distance, or -1
    Place* places = nullptr;  // [key][query], for the other keys
  };

  void find_runs() const {
    const kernel::List<Index> rows = codes_.rows;
    for (Index code = rows.size - 1; code >= 0; --code)
      run_ends_[code] = code + 1 < rows.size && rows[code + 1] == rows[code] ? run_ends_[code + 1] : code;
  }

  void fill(Map& map) const {
    const Index least = *std::min_element(map.query_codes.begin(), map.query_codes.end());
    const Index most = *std::max_element(map.query_codes.begin(), map.query_codes.end());
    const Index* const rows = codes_.rows.data;
    Range codes{Index{1} << 62, 0};
    for (Index key = map.keys.begin; key < map.keys.end; ++key) {
      // A masked pair may have any code.
      const auto code_of = [of_key = map.key_codes[key], last = codes_.rows.size - 1](Index of_query) {
        return clamped<Index>(of_query - of_key, 0, last);
      };
      codes = {smaller(codes.begin, code_of(least)), larger(codes.end, code_of(most) + 1)};
      const bool common = run_ends_[code_of(least)] >= code_of(most);
      map.common_rows[key] = common ? rows[code_of(least)] : -1;
      Place* const places = &map.places[key * strip_lanes];
      for (Index lane = 0, count = common ? 0 : map.queries; lane < count; ++lane)
        places[lane] = static_cast<Place>(rows[code_of(map.query_codes[lane])] * strip_lanes + lane);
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
    const Index* const common_rows = map_->common_rows;
    const Place* const places = map_->places;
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

  const kernel::PairCodes& codes_;
  Index* run_ends_;  // the last code from here on with the same row
  std::vector<Map> maps_;
  Map* map_ = nullptr;
  Lookahead* ahead_ = nullptr;
};

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
