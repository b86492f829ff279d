#pragma once

#include "attnpos/kernel/cuda/tiles/block.hpp"
#include "attnpos/kernel/cuda/tiles/running_sum.hpp"
#include "attnpos/kernel/rules/bounds.hpp"

// NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result): a tile is small
namespace attnpos::detail::gpu {

/// One of a thread's queries with its keys in one tile.
template <class Tiling>
struct PairRow {
  int r, tile;
  int first_key;
  typename Tiling::Row content, second, distance, offset;  // `second` is a rule's pair_product
  typename Tiling::Row content_gradient, second_gradient;
};

/// One rule over a thread's rows, as rules/sweep.hpp has it over a strip. Its numbers per key start at
/// `FirstPerKey`.
template <class Tiling, class Bound, int Slot, int FirstPerKey>
class RuleOnTiles {
  using V = typename Tiling::Lane;
  using Row = typename Tiling::Row;
  static constexpr int run = Tiling::run;

 public:
  ATTNPOS_WARP explicit RuleOnTiles(const Block<Tiling>& block) : block_(block) {
    for_each_row([](Collector each) { Bound::begin(each); });
  }

  /// Side 0 has the keys up to the query. Forward, a split goes on from the nearer ones.
  ATTNPOS_WARP void begin_side(int side) {
    ATTNPOS_UNROLL
    for (int r = 0; Bound::has_step && r < Tiling::rows; ++r) {
      carries_[r] = 0;
      static_cast<SavedSum&>(sums_[r]) = Tiling::backward ? saved(r)[side] : SavedSum{};
      for (int n = 0; !Tiling::backward && block_.call.splitting == Splitting::use_sums && n < block_.split;
           ++n)
        sums_[r].pass(saved(r)[n].after, -1, saturation_);
    }
  }

  ATTNPOS_WARP void save_side(int side) const {
    if (slot().sums == nullptr || block_.call.splitting == Splitting::use_sums || quarter() > 0) return;
    ATTNPOS_UNROLL
    for (int r = 0; r < Tiling::rows; ++r) {
      if (!block_.own(r).spare) saved(r)[side + block_.split] = sums_[r];
    }
  }

  /// Whether any of the thread's sums counts in the n-th tile.
  ATTNPOS_WARP bool counts(int n) const {
    bool any = false;
    ATTNPOS_UNROLL
    for (int r = 0; Bound::has_step && r < Tiling::rows; ++r) any = any || n <= sums_[r].stop;
    return any;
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
      const RowSums row = scan_row<Bound::exclusive>(sums, later<L>(pairs));
      const float nearer = row.before + (Tiling::backward ? running.pass_back(row.total, pairs.tile)
                                                          : running.pass(row.total, pairs.tile, saturation_));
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
    Readings readings[run];
    Row carries;
    ATTNPOS_UNROLL
    for (int n = 0; n < run; ++n) {
      Site site = site_at(pairs, n, before[n]);
      const auto after = bound().template score<true>(site, sums[n]);
      readings[n] = site.readings;
      readings[n].scored = seen<L>(site) && !after.hidden;
      each[n].add(after.score, gradient[n], readings[n].scored);
      carries[n] = each[n].of[rules::of_sum].value;
    }
    if constexpr (Bound::has_step && L != Loop::saturated) {
      const RowSums row = scan_row<Bound::exclusive>(carries, !later<L>(pairs));
      const float farther = carries_[pairs.r] + row.before;
      carries_[pairs.r] += row.total;
      ATTNPOS_UNROLL
      for (int n = 0; n < run; ++n) {
        Site site = site_at(pairs, n, before[n]);
        each[n].add(bound().template step<true>(site), carries[n] + farther, seen<L>(site));
      }
    }
    ATTNPOS_UNROLL
    for (int n = 0; n < run; ++n) {
      gradient[n] = each[n].of[rules::of_score].value;
      pairs.content_gradient[n] += each[n].of[rules::of_content].value;
      Collector collector{
          this, pairs.r, n, &pairs, readings[n], readings[larger(n - 1, 0)], L == Loop::saturated};
      Bound::send(collector, each[n]);
    }
  }

  /// After a tile's rows: the gradients per key, summed over the warp's queries. Each exchange halves a
  /// thread's keys.
  ATTNPOS_WARP void send_to_keys(int first_key) {
    ATTNPOS_UNROLL
    for (int slot = 0; slot < per_key; ++slot) {
      Row& own = by_key_[slot];
      int first = first_key;
      ATTNPOS_UNROLL
      for (int mask = 16, half = run / 2; mask >= 4; mask /= 2, half /= 2) {
        const bool upper = (lane() & mask) != 0;
        first += upper ? half : 0;
        ATTNPOS_UNROLL
        for (int n = 0; n < run / 2; ++n) {
          if (n < half)
            own[n] = (upper ? own[n + half] : own[n]) + shuffle_xor(upper ? own[n] : own[n + half], mask);
        }
      }
      ATTNPOS_UNROLL
      for (int n = 0; n < run / 8; ++n) {
        const Strided& to = block_.call.per_key[FirstPerKey + slot].gradient;
        if (to.data != nullptr && first + n < block_.seen_end)
          reduce_add(to.template start<float>(block_.keys, block_.head) + Index{(first + n)} * to.token,
                     own[n]);
      }
    }
  }

  ATTNPOS_WARP void finish_gradients() {
    for_each_row([](Collector each) { Bound::end(each); });
  }

 private:
  static constexpr int per_key = Bound::template count<InputKind::per_key>;

  static constexpr int no_row = -2;

  /// Of one input and query. A curve's gradient waits here until the position moves to another row.
  struct Input {
    float value, gradient, next_gradient;
    const float* curve;
    float* sums;  // of the gradient
    int row;
    float unshared = -0.0F;  // not yet shared between the two rows
  };

  /// Where each curve was read at a pair, and whether the pair gets a gradient.
  struct Readings {
    rules::Condition<V> scored;
    int rows[Bound::inputs + 1];
    float shares[Bound::inputs + 1];
  };

  /// One pair, for a BoundRule. It holds no address of the thread's own, so that all stays in registers.
  struct Site {
    using Lanes = V;
    V content, score, distance, offset;
    float numbers[Bound::inputs + 1];  // of a curve, its last row
    const float* curves[Bound::inputs + 1];
    Readings readings;

    template <int N, InputKind>
    ATTNPOS_WARP V number() const {
      return numbers[N];
    }

    /// As rules::CurvePlace, but the last row is a share of 1 above the one before it: no copy follows a
    /// host's table.
    template <int N, InputKind Kind>
    ATTNPOS_WARP rules::CurvePoint<V> read(V position) {
      const float within = fminf(fmaxf(position.value, 0), numbers[N]);
      const int row = readings.rows[N] = static_cast<int>(fminf(within, numbers[N] - 1));
      readings.shares[N] = within - static_cast<float>(row);
      const float share_or_nan = if_at_most(position, position, readings.shares[N], position).value;
      const V below = load_constant(curves[N] + row), above = load_constant(curves[N] + row + 1);
      const rules::CurvePoint<V> point =
          Kind == InputKind::head_curve
              ? rules::between_rows(below, above, V(share_or_nan))
              : rules::CurvePoint<V>{below + share_or_nan * (above - below), above - below};
      return {point.value, if_less(V(within), V(numbers[N]), point.rise, V(0))};
    }
  };

  /// Gives a Site its inputs.
  struct Filler {
    const RuleOnTiles& rule;
    const PairRow<Tiling>& pairs;
    int n;
    Site site;

    template <int N, InputKind Kind>
    ATTNPOS_WARP void begin() {
      constexpr int slot = FirstPerKey + Bound::template count_before<InputKind::per_key, N>;
      if constexpr (rules::is_curve(Kind)) site.curves[N] = rule.inputs_[pairs.r][N].curve;
      site.numbers[N] = Kind == InputKind::per_key
                            ? rule.block_.per_key(pairs.tile)[slot * Tiling::keys + run * quarter() + n]
                        : Kind == InputKind::pair_product ? pairs.second[n]
                                                          : rule.inputs_[pairs.r][N].value;
    }
  };

  /// Loads a query's inputs, and collects their gradients.
  struct Collector {
    RuleOnTiles* rule;
    int r, n = 0;
    PairRow<Tiling>* pairs = nullptr;
    Readings readings = {}, beside = {};  // at this key and the one before
    bool saturated = false;

    template <int N, InputKind Kind>
    ATTNPOS_WARP void begin() const {
      if constexpr (Kind != InputKind::per_key && Kind != InputKind::pair_product) {
        const TileOperand& input = rule->slot().inputs[N];
        rule->inputs_[r][N] = {
            rules::is_curve(Kind) ? static_cast<float>(input.value.size - 1) : *at(input.value),
            0,
            0,
            at(input.value),
            at(input.gradient),
            no_row};
      }
    }

    template <int N, InputKind Kind>
    ATTNPOS_WARP void send(V gradient) const {
      Input& input = rule->inputs_[r][N];
      if constexpr (Kind == InputKind::per_key) {
        float& sum = rule->by_key_[Bound::template count_before<InputKind::per_key, N>][n];
        sum = r == 0 ? gradient.value : sum + gradient.value;
      } else if constexpr (Kind == InputKind::pair_product) {
        pairs->second_gradient[n] += gradient.value;
      } else if constexpr (rules::is_curve(Kind)) {
        // The tests on `beside` fold away where a saturated sum keeps the position for a whole tile.
        const bool moved = readings.rows[N] != (n == 0 ? input.row : beside.rows[N]);
        if (saturated && n > 0 &&
            (moved || same_bits<Register>(readings.shares[N]) != same_bits<Register>(beside.shares[N])))
          share(input, beside.shares[N]);
        if (moved) leave<N>(input, readings.rows[N]);
        input.row = readings.rows[N];
        input.unshared += readings.scored.choose(gradient, V(0)).value;
        if (!saturated || n == run - 1) share(input, readings.shares[N]);
      } else {
        input.gradient += gradient.value;
      }
    }

    template <int N, InputKind Kind>
    ATTNPOS_WARP void end() const {
      const Input& input = rule->inputs_[r][N];
      if constexpr (rules::is_curve(Kind)) {
        leave<N>(rule->inputs_[r][N], no_row);
      } else if constexpr (Kind == InputKind::per_head || Kind == InputKind::per_query) {
        const float total = row_total(input.gradient);
        if (quarter() == 0 && wanted<N>()) reduce_add(input.sums, total);
      }
    }

    ATTNPOS_WARP float* at(const Strided& view) const {
      return view.start<float>(rule->block_.queries, rule->block_.head) +
             Index{rule->block_.own(r).row} * view.token;
    }
    template <int N>
    ATTNPOS_WARP bool wanted() const {
      return rule->slot().inputs[N].gradient.data != nullptr;
    }

    ATTNPOS_WARP static void share(Input& input, float of_next) {
      input.gradient += input.unshared * (1 - of_next);
      input.next_gradient += input.unshared * of_next;
      input.unshared = -0.0F;
    }

    /// Most often for the row below, which keeps one of the two.
    template <int N>
    ATTNPOS_WARP void leave(Input& input, int row) const {
      const float gradient = input.gradient;
      const bool below = row + 1 == input.row;
      if (wanted<N>() && input.row != no_row) {
        reduce_add(input.sums + input.row + 1, input.next_gradient);
        if (!below) reduce_add(input.sums + input.row, gradient);
      }
      input.next_gradient = below ? gradient : 0;
      input.gradient = 0;
    }
  };

  ATTNPOS_WARP const TileRule& slot() const { return block_.call.rules[Slot]; }
  ATTNPOS_WARP const Bound& bound() const { return *reinterpret_cast<const Bound*>(slot().bytes); }
  ATTNPOS_WARP SavedSum* saved(int r) const {
    return slot().sums + block_.number_of(block_.own(r)) * larger(block_.call.splits, 2);
  }

  /// Backward, the saved sums tell where they stopped.
  ATTNPOS_WARP float find_saturation() const {
    if constexpr (!Bound::has_step || Tiling::backward) return never_saturates<float>;
    Index rows[most_rule_inputs] = {};
    ATTNPOS_UNROLL
    for (int n = 0; n < Bound::inputs; ++n) rows[n] = slot().inputs[n].value.size;
    return rules::find_saturation<float>([&](BoundsCall<float>& call) { rules::find_bounds(bound(), call); },
                                         rows, block_.call.sequences.mask.causal);
  }

  ATTNPOS_WARP Site site_at(PairRow<Tiling>& pairs, int n, float score) {
    Filler filler{*this, pairs, n, {pairs.content[n], score, pairs.distance[n], pairs.offset[n], {}, {}, {}}};
    Bound::begin(filler);
    return filler.site;
  }

  template <class Visit>
  ATTNPOS_WARP void for_each_row(const Visit& visit) {
    ATTNPOS_UNROLL
    for (int r = 0; r < Tiling::rows; ++r) visit(Collector{this, r});
  }

  /// Only the mask or an earlier rule can have hidden a pair.
  template <Loop L>
  ATTNPOS_WARP static rules::Condition<V> seen(const Site& site) {
    return L == Loop::edge || Slot > 0 ? rules::not_hidden(site.score) : rules::Condition<V>{V(1)};
  }
  template <Loop L>
  ATTNPOS_WARP bool later(const PairRow<Tiling>& pairs) const {
    return L == Loop::edge && pairs.tile < block_.later;
  }

  const Block<Tiling> block_;  // a copy: through references, nvcc would keep the whole kernel in memory
  const float saturation_ = find_saturation();
  Input inputs_[Tiling::rows][Bound::inputs + 1];
  RunningSum sums_[Tiling::rows];
  float carries_[Tiling::rows];
  Row by_key_[per_key + 1];
};

}  // namespace attnpos::detail::gpu
// NOLINTEND(bugprone-implicit-widening-of-multiplication-result)
