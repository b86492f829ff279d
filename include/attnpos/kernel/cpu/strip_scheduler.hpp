#pragma once

#include <memory>
#include <vector>

#include "attnpos/kernel/cpu/prover.hpp"
#include "attnpos/kernel/cpu/strip_term.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// Finds the keys that a strip visits. A proof needs the strip's greatest scores and its sums, which only
/// weighing gives. So it proposes what would have served the strip before, and proves that afterwards. If the
/// proof fails, the strip is weighed again with more keys.
template <class S>
class StripScheduler {
  using Terms = std::vector<std::unique_ptr<StripTerm<S>>>;

 public:
  explicit StripScheduler(Resources<S>& r)
      : prover_(r), softmax_(r.call.weights == Weights::softmax), carried_(r.call.problem.terms.size()) {}

  /// False if this head has nothing to skip.
  bool begin(const Head& head) {
    is_first_ = true;
    return prover_.begin(head, {head.number, head.number + 1});
  }

  KeySchedule propose(const Strip<S>& whole) {
    keys_ = whole.key_places();
    places_ = {Mask::endless, -Mask::endless};
    for (Index lane = 0; lane < whole.query_rows.size(); ++lane) {
      const Index place = whole.origin + static_cast<Index>(whole.place[lane]);
      sees_[lane] = whole.visible(lane).size() > 0;
      if (sees_[lane]) places_ = {smaller(places_.begin, place), larger(places_.end, place + 1)};
    }
    if (keys_.size() == 0) return {};
    prover_.take_queries(whole.query_rows, places_);
    if (std::exchange(is_first_, false)) {
      row_max_ = softmax_ ? hidden_score<S> : 0;
      // With many keys, a look at the nearest ones is worth its cost.
      const bool looks =
          prover_.fades() && keys_.size() > 4 * first_reach && (softmax_ || prover_.has_sums());
      reach_[0] = reach_[1] = looks ? first_reach : Mask::endless;
    }
    allowed_ = prover_.schedule(keys_, row_max_);
    return allowed_.within(near_keys());
  }

  /// After the strip was weighed: nothing if the keys that it left out are void, and else those to weigh
  /// next.
  std::optional<KeySchedule> amend(const Strip<S>& strip, const S* row_maxima, const Terms& terms) {
    if (!prover_.fades() || keys_.size() == 0 || (prover_.has_sums() && allowed_.count == 0))
      return std::nullopt;
    S row_max = softmax_ ? -hidden_score<S> : 0;
    for (Index lane = 0; softmax_ && lane < strip.query_rows.size(); ++lane) {
      if (sees_[lane]) row_max = smaller(row_max, row_maxima[lane]);
    }
    if (prover_.has_sums() ? tails_are_void(strip, row_max, terms) : floor_has_held(row_max))
      return std::nullopt;
    return allowed_.within(near_keys());
  }

 private:
  static constexpr Index first_reach = 2 * keys_per_tile;

  /// Whole tiles.
  Range near_keys() const {
    return {larger<Index>(places_.begin - reach_[0], 0) / keys_per_tile * keys_per_tile,
            round_up(larger<Index>(places_.end + reach_[1], 0), keys_per_tile)};
  }

  /// With no sum, the schedule rests on the greatest score that was assumed.
  bool floor_has_held(S row_max) {
    constexpr S margin = 2;
    const bool held = row_max >= row_max_ && reach_[0] == Mask::endless;
    if (!held) allowed_ = prover_.schedule(keys_, row_max);
    reach_[0] = reach_[1] = Mask::endless;
    row_max_ = softmax_ ? row_max - (held ? margin : 0) : 0;
    return held;
  }

  /// Under a sum, only a whole tail can go. Side 0 has the keys up to the queries, and side 1 the later ones.
  bool tails_are_void(const Strip<S>& strip, S row_max, const Terms& terms) {
    const Range all = allowed_.hull(), nearby = near_keys();
    Index needed[2];
    bool proved = true;
    for (const int side : {0, 1}) {
      const bool cut = side == 0 ? nearby.begin > all.begin : nearby.end < all.end;
      // The tail's edge moves inward, a tile at a time, as long as the proof holds.
      Range inside = side == 0
                         ? Range{cut ? nearby.begin : round_up(all.begin + 1, keys_per_tile), all.end}
                         : Range{all.begin, cut ? nearby.end : (all.end - 1) / keys_per_tile * keys_per_tile};
      for (needed[side] = Mask::endless;;) {
        inside = allowed_.within(nearby).within(inside).hull();
        const Index key = side == 0 ? inside.begin : inside.end - 1;
        if (inside.size() == 0 || !tail_is_void(strip, side, key, row_max, terms)) break;
        needed[side] = side == 0 ? places_.begin - key : key + 1 - places_.end;
        side == 0 ? inside.begin += keys_per_tile : inside.end -= keys_per_tile;
      }
      if (!cut || needed[side] != Mask::endless) continue;
      proved = false;
      reach_[side] = 3 * larger(reach_[side], keys_per_tile);
    }
    for (int side = 0; proved && side < 2; ++side)
      reach_[side] = smaller(needed[side] + needed[side] / 8, Index{Mask::endless});
    return proved;
  }

  /// The keys from `key` outward. It was visited, so its sums are known.
  bool tail_is_void(const Strip<S>& strip, int side, Index key, S row_max, const Terms& terms) {
    if (side == 0 ? key > places_.begin : key < places_.end) return false;
    const Index row = strip.visited.within({0, key - strip.origin}).keys();
    for (std::size_t n = 0; n < carried_.size(); ++n) carried_[n] = terms[n]->sum_at(strip, row, side);
    const Range all = allowed_.hull();
    return prover_.tail_is_void(side == 0 ? Range{all.begin, key + 1} : Range{key, all.end}, row_max,
                                carried_);
  }

  Prover<S> prover_;
  bool softmax_;
  std::vector<Interval<S>> carried_;  // by term

  // What the latest strip needed.
  bool is_first_ = true;
  S row_max_ = 0;        // with no sum: a score that each query has
  Index reach_[2] = {};  // with one: how far beyond the queries' places each side matters

  Range keys_, places_;  // of this strip
  std::array<bool, strip_lanes> sees_{};
  KeySchedule allowed_;  // by the proofs that need no sums
};

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
