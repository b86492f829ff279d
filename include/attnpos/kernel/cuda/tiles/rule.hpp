#pragma once

#include "attnpos/kernel/cuda/tiles/inputs.hpp"
#include "attnpos/kernel/cuda/tiles/prover.hpp"
#include "attnpos/kernel/cuda/tiles/running_sum.hpp"

// NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result): a tile is small
namespace attnpos::detail::gpu {

/// One rule over a thread's rows, as rules/sweep.hpp has it over a strip. Its numbers per key start at
/// `FirstPerKey`.
template <class Tiling, class Bound, int Slot, int FirstPerKey>
class RuleOnTiles {
  using V = typename Tiling::Lane;
  using Row = typename Tiling::Row;
  static constexpr int run = Tiling::run;

 public:
  ATTNPOS_WARP explicit RuleOnTiles(const Block<Tiling>& block) : block_(block) {
    for_each_input([&](auto& input, const auto& source) { input.begin(block_, source); });
  }

  /// Side 0 has the keys up to the query. Forward, a split goes on from the nearer ones.
  ATTNPOS_WARP void begin_side(int side) {
    ATTNPOS_UNROLL
    for (int r = 0; Bound::has_step && r < Tiling::rows; ++r) {
      carries_[r] = 0;
      static_cast<SavedSum&>(sums_[r]) = Tiling::backward ? saved(r)[side] : SavedSum{};
      for (int n = 0; !Tiling::backward && block_.call.splitting == Splitting::use_sums && n < block_.split;
           ++n)
        sums_[r].pass(saved(r)[n].after, -SavedSum::never, saturation_);
    }
  }

  ATTNPOS_WARP void save_side(int side) const {
    if (slot().sums == nullptr || block_.call.splitting == Splitting::use_sums || lane_in_quad() > 0) return;
    ATTNPOS_UNROLL
    for (int r = 0; r < Tiling::rows; ++r) {
      if (!block_.own(r).spare) saved(r)[side + block_.split] = sums_[r];
    }
  }

  /// Whether any of the thread's sums counts in the tile.
  ATTNPOS_WARP bool counts(const KeyTile& tile) const {
    bool any = false;
    ATTNPOS_UNROLL
    for (int r = 0; Bound::has_step && r < Tiling::rows; ++r) any = any || tile.depth() <= sums_[r].stop;
    return any;
  }

  /// Forward: whether it only adds a bias for each query, once its sums have stopped.
  ATTNPOS_WARP bool ends_in_a_bias() const { return gpu::ends_in_a_bias<Bound>(slot(), saturation_); }

  /// Forward: the sums of the thread's queries so far.
  ATTNPOS_WARP Interval<float> carried() const {
    Interval<float> all = Bound::has_step ? sums_[0].after : 0;
    ATTNPOS_UNROLL
    for (int r = 1; Bound::has_step && r < Tiling::rows; ++r)
      all = hull(all, Interval<float>(sums_[r].after));
    return all;
  }

  template <Loop L>
  ATTNPOS_WARP void score(PairRow<Tiling>& pairs, Row& scores, Row& sums) {
    RunningSum& running = sums_[pairs.r];
    const float frozen = running.after;
    ATTNPOS_UNROLL
    for (int n = 0; n < run; ++n) {
      Site site = site_at(pairs, n, scores[n]);
      sums[n] = L == Loop::saturated
                    ? frozen
                    : seen<L>(site).choose(bound().template step<false>(site).value, V(0)).value;
    }
    if constexpr (Bound::has_step && L != Loop::saturated) {
      const RowSums row = scan_row<Bound::exclusive>(sums, pairs.tile.later);
      const float nearer =
          row.before + (Tiling::backward ? running.pass_back(row.total, pairs.tile.depth())
                                         : running.pass(row.total, pairs.tile.depth(), saturation_));
      ATTNPOS_UNROLL
      for (float& sum : sums) sum += nearer;
    }
    ATTNPOS_UNROLL
    for (int n = 0; n < run; ++n) {
      Site site = site_at(pairs, n, scores[n]);
      const auto after = bound().template score<false>(site, sums[n]);
      scores[n] =
          seen<L>(site)
              .choose(after.hidden.choose(V(float{hidden_score<float>}), after.score.value), site.score)
              .value;
    }
  }

  /// Turns the gradient of the scores after the rule into that of the scores `before` it.
  template <Loop L>
  ATTNPOS_WARP void send_back(PairRow<Tiling>& pairs, const Row& before, const Row& sums, Row& gradient) {
    rules::PairGradients<V, Bound::inputs> each[run];
    InputsAt read[run];
    rules::Condition<V> scored[run];
    Row carries;
    ATTNPOS_UNROLL
    for (int n = 0; n < run; ++n) {
      Site site = site_at(pairs, n, before[n]);
      const auto after = bound().template score<true>(site, sums[n]);
      read[n] = site.inputs;
      scored[n] = seen<L>(site) && !after.hidden;
      each[n].add(after.score, gradient[n], scored[n]);
      carries[n] = each[n].of[rules::of_sum].value;
    }
    if constexpr (Bound::has_step && L != Loop::saturated) {
      const RowSums row = scan_row<Bound::exclusive>(carries, !pairs.tile.later);
      const float farther = carries_[pairs.r] + row.before;
      carries_[pairs.r] += row.total;
      ATTNPOS_UNROLL
      for (int n = 0; n < run; ++n) {
        Site site = site_at(pairs, n, before[n]);
        if constexpr (Bound::has_tables) site.inputs = read[n];  // a table is read in the score, or here
        each[n].add(bound().template step<true>(site), carries[n] + farther, seen<L>(site));
        if constexpr (Bound::has_tables) read[n] = site.inputs;
      }
    }
    ATTNPOS_UNROLL
    for (int n = 0; n < run; ++n) {
      gradient[n] = each[n].of[rules::of_score].value;
      pairs.content_gradient[n] += each[n].of[rules::of_content].value;
      Bound::for_each_input([&]<class Tag>(Tag tag) {
        input(tag).send(slot().inputs[Tag::number].template as<Tag::kind>(), pairs,
                        {n, each[n].of[rules::first_input + Tag::number].value, at(read[n], tag),
                         at(read[larger(n - 1, 0)], tag), scored[n].holds.value > 0, L == Loop::saturated});
      });
    }
  }

  /// Backward, after a tile's rows, and after all tiles.
  ATTNPOS_WARP void end_tile(int first_key) {
    for_each_input([&](auto& input, const auto& source) { input.end_tile(block_, source, first_key); });
  }
  ATTNPOS_WARP void end() {
    for_each_input([](auto& input, const auto& source) { input.end(source); });
  }

 private:
  template <int N, InputKind Kind>
  struct Input
      : InputOnTiles<Tiling, Kind, FirstPerKey + Bound::template count_before<InputKind::per_key, N>> {};
  template <int N, InputKind Kind>
  struct InputAt {
    typename Input<N, Kind>::At own;
  };
  using InputsAt = typename Bound::template OneForEachInput<InputAt>;

  template <int N, InputKind Kind>
  ATTNPOS_WARP Input<N, Kind>& input(rules::InputTag<N, Kind>) {
    return inputs_;
  }
  template <int N, InputKind Kind>
  ATTNPOS_WARP static auto& at(InputsAt& all, rules::InputTag<N, Kind>) {
    return static_cast<InputAt<N, Kind>&>(all).own;
  }
  template <class Visit>
  ATTNPOS_WARP void for_each_input(const Visit& visit) {
    Bound::for_each_input(
        [&]<class Tag>(Tag tag) { visit(input(tag), slot().inputs[Tag::number].template as<Tag::kind>()); });
  }

  /// One pair, for a BoundRule.
  struct Site {
    using Lanes = V;
    V content, score, distance, offset;
    rules::PairNumbers<OneWhole, OneWhole> numbers;
    const TileRule& rule;
    bool hide_excuses;
    InputsAt inputs;

    template <int N, InputKind Kind>
    ATTNPOS_WARP V number() {
      return at(inputs, rules::InputTag<N, Kind>()).value;
    }
    template <int N, InputKind Kind>
    ATTNPOS_WARP rules::CurvePoint<V> read(V position) {
      return at(inputs, rules::InputTag<N, Kind>()).read(position);
    }
    template <int N>
    ATTNPOS_WARP const IndexedTable& table() const {
      return rule.inputs[N].table;
    }
    template <int N, InputKind Kind>
    ATTNPOS_WARP auto look_up(const TableEntry<OneWhole>& entry) {
      at(inputs, rules::InputTag<N, Kind>()).number = entry.number.value;
      return rules::ReaderOf<V, Kind>().read(table<N>(), entry.offset);
    }
    ATTNPOS_WARP StrayPolicy strays() const { return {hide_excuses}; }
    ATTNPOS_WARP rules::Condition<V> seen() const { return rules::not_hidden(score); }
  };

  ATTNPOS_WARP const TileRule& slot() const { return block_.call.rules[Slot]; }
  ATTNPOS_WARP const Bound& bound() const { return *reinterpret_cast<const Bound*>(slot().bytes); }
  ATTNPOS_WARP SavedSum* saved(int r) const {
    return slot().sums + block_.number_of(block_.own(r)) * larger(block_.call.splits, 2);
  }

  ATTNPOS_WARP Site site_at(PairRow<Tiling>& pairs, int n, float score) {
    Site site{pairs.content[n],
              score,
              pairs.distance[n],
              pairs.offset[n],
              block_.numbers_of(block_.own(pairs.r), pairs.first_key + n),
              slot(),
              hide_excuses_,
              {}};
    Bound::for_each_input([&](auto tag) { at(site.inputs, tag) = input(tag).at(pairs, n); });
    return site;
  }

  /// Only the mask or an earlier rule can have hidden a pair.
  template <Loop L>
  ATTNPOS_WARP static rules::Condition<V> seen(const Site& site) {
    return L == Loop::edge || Slot > 0 ? rules::not_hidden(site.score) : rules::Condition<V>{V(1)};
  }

  const Block<Tiling> block_;  // a copy: through references, nvcc would keep the whole kernel in memory
  // Backward, the saved sums tell where they stopped.
  const float saturation_ = Bound::has_step && !Tiling::backward
                                ? saturation_of<Bound>(slot(), block_.call.sequences.mask.causal)
                                : never_saturates<float>;
  const bool hide_excuses_ = Bound::has_tables && hides_without_tables<Bound>(slot());
  typename Bound::template OneForEachInput<Input> inputs_;
  RunningSum sums_[Tiling::rows];
  float carries_[Tiling::rows];
};

}  // namespace attnpos::detail::gpu
// NOLINTEND(bugprone-implicit-widening-of-multiplication-result)
