#pragma once

#include <algorithm>
#include <utility>

#include "attnpos/core/config.hpp"
#include "attnpos/core/error.hpp"

namespace attnpos {

/// How the rows of a batch form sequences. Sequences lie one after another with no padding; key j of a
/// sequence has place j, and each query carries its own. What is called a position here is a place: it drives
/// the mask. `Batch::with_positions` gives encodings other positions.
class Layout {
 public:
  /// Self-attention: every token is a key and a query.
  static Layout packed(const Indices& lengths) { return packed(lengths, lengths); }

  /// Each sequence's queries are its last tokens, as with a cache.
  static Layout packed(const Indices& query_lengths, const Indices& key_lengths) {
    Layout layout(query_lengths, key_lengths);
    for (Index s = 0; s < layout.sequences(); ++s) {
      for (Index p = key_lengths[s] - query_lengths[s]; p < key_lengths[s]; ++p)
        layout.positions_.push_back(p);
    }
    return layout;
  }

  /// `places` has one entry for each query row: where among its sequence's keys the mask puts it.
  static Layout with_places(const Indices& query_lengths, const Indices& key_lengths, Indices places) {
    Layout layout(query_lengths, key_lengths);
    require(std::ssize(places) == layout.query_rows(), "Layout: ", layout.query_rows(), " queries, but ",
            places.size(), " places");
    for (const Index place : places)
      require(-longest < place && place < longest, "Layout: place ", place, " is beyond the limit of ",
              longest);
    layout.positions_ = std::move(places);
    return layout;
  }

  /// The same keys with only some of the query rows, which must ascend.
  Layout select(const Indices& rows) const {
    Layout chosen = *this;
    chosen.positions_.clear();
    Index least = 0;
    for (const Index row : rows) {
      require(least <= row && row < query_rows(), "Layout: selected rows must ascend within 0 to ",
              query_rows() - 1, "; got ", row, " after ", least - 1);
      chosen.positions_.push_back(positions_[row]);
      least = row + 1;
    }
    for (Index& offset : chosen.query_offsets_)
      offset = std::lower_bound(rows.begin(), rows.end(), offset) - rows.begin();
    return chosen;
  }

  /// Added to the positions that absolute and rotary encodings see: where in a text the sequences begin.
  Index first_position = 0;
  /// The number of the first sequence within a whole batch, so that a shard drops what the batch would.
  Index first_example = 0;

  Index sequences() const { return std::ssize(key_offsets_) - 1; }
  Index query_rows() const { return query_offsets_.back(); }
  Index key_rows() const { return key_offsets_.back(); }
  /// Sequence s has the rows from offsets[s] up to offsets[s + 1].
  const Indices& query_offsets() const { return query_offsets_; }
  const Indices& key_offsets() const { return key_offsets_; }
  const Indices& query_positions() const { return positions_; }
  Index query_count(Index sequence) const { return query_offsets_[sequence + 1] - query_offsets_[sequence]; }
  Index key_count(Index sequence) const { return key_offsets_[sequence + 1] - key_offsets_[sequence]; }

  /// The position of every key row.
  Indices key_positions() const {
    Indices positions;
    positions.reserve(static_cast<std::size_t>(key_rows()));
    for (Index s = 0; s < sequences(); ++s) {
      for (Index j = 0; j < key_count(s); ++j) positions.push_back(j);
    }
    return positions;
  }

  /// For self-attention: the key row of each query's token.
  Indices query_tokens() const {
    Indices rows;
    rows.reserve(positions_.size());
    for (Index s = 0; s < sequences(); ++s) {
      for (Index q = query_offsets_[s]; q < query_offsets_[s + 1]; ++q) {
        require(0 <= positions_[q] && positions_[q] < key_count(s), "self-attention: a query at position ",
                positions_[q], " is not among its sequence's ", key_count(s), " tokens");
        rows.push_back(key_offsets_[s] + positions_[q]);
      }
    }
    return rows;
  }

  Index most_keys() const {
    Index most = 0;
    for (Index s = 0; s < sequences(); ++s) most = detail::larger(most, key_count(s));
    return most;
  }

 private:
  static constexpr Index longest = Index{1} << 24;  // kernels compare positions as floats

  Layout(const Indices& query_lengths, const Indices& key_lengths)
      : query_offsets_(offsets(query_lengths)), key_offsets_(offsets(key_lengths)) {
    require(query_lengths.size() == key_lengths.size(), "Layout: ", query_lengths.size(),
            " query lengths, but ", key_lengths.size(), " key lengths");
  }

  static Indices offsets(const Indices& lengths) {
    Indices sums{0};
    for (const Index length : lengths) {
      require(0 <= length && length < longest, "Layout: a length must be 0 to ", longest - 1, ", got ",
              length);
      sums.push_back(sums.back() + length);
    }
    return sums;
  }

  Indices query_offsets_;
  Indices key_offsets_;
  Indices positions_;
};

}  // namespace attnpos
