#pragma once

#include "attnpos/backend/cuda/tiles/fragments.hpp"
#include "attnpos/backend/rules/one_lane.hpp"
#include "attnpos/backend/rules/sweep.hpp"

namespace attnpos::detail::gpu {

/// A thread's 16 keys of one query.
using Row = float[Scores::per_row];

using QuickLane = OneLane<float, Precision::quick>;

/// Where a curve was read: between this row and the next.
struct Reading {
  int row = 0;
  float share = 0;  // of the next
};

/// As rules::Curve, but with no branch, which would keep more numbers alive than a thread has registers.
template <unsigned By>
struct RowCurve {
  const float* rows;
  int last;
  Reading* reading;

  template <class Position>
  ATTNPOS_HOST_DEVICE auto operator()(const Position& position) const {
    const auto p = rules::lift<QuickLane>(position);
    const float at = fminf(fmaxf(p.value.value, 0), static_cast<float>(last));  // a NaN becomes 0
    const int row = static_cast<int>(at);
    *reading = {row, at - static_cast<float>(row)};
    const float rise = rows[smaller(row + 1, last)] - rows[row];
    return rules::chain<QuickLane>(rows[row] + reading->share * rise, rules::Dual<QuickLane, By>(), 1, p,
                                   p.value.value < 0 ? 0 : rise);
  }
};

ATTNPOS_HOST_DEVICE constexpr bool depends_on(unsigned variables, unsigned one) {
  return (variables & one) != 0;
}

template <class Bound>
class Scorer;

/// Turns one query's content scores into its scores, a tile at a time, and their gradients back. It computes
/// what rules::Sweeper does, but a row's keys lie in four threads.
template <class Rule, bool HasStep, RuleInputKind... Kinds>
class Scorer<rules::BoundRule<Rule, HasStep, Kinds...>> {
  using V = QuickLane;
  using Kind = RuleInputKind;
  using Numbers = std::make_index_sequence<sizeof...(Kinds)>;
  using Readings = Reading[sizeof...(Kinds) + 1];
  static constexpr bool counts = std::is_same_v<Rule, CountingRule>;
  static constexpr int keys = Scores::per_row;

 public:
  static constexpr bool has_step = HasStep;
  static constexpr int products = (1 + ... + (Kinds == Kind::pair_product ? 1 : 0));
  static constexpr bool softmax = [] {
    if constexpr (requires { Rule::weights; }) return Rule::weights == Weights::softmax;
    return true;
  }();

  /// A spare query, beyond the block's, sees nothing.
  ATTNPOS_WARP Scorer(const Rule& rule, const TileCall& call, const QueryBlock& block, int head, int row)
      : rule_(rule),
        call_(call),
        block_(block),
        head_(head),
        spare_(row >= block.rows.size()),
        row_(block.rows.begin + (spare_ ? 0 : row)),
        place_(static_cast<int>(call.places[row_])) {}

  ATTNPOS_WARP bool spare() const { return spare_; }
  ATTNPOS_WARP Index row() const { return row_; }

  /// `sum` is 0 forward, and backward what the forward pass ended with.
  ATTNPOS_WARP void begin_side(int side, double sum) {
    const Range seen = spare_ ? Range{} : call_.mask.visible(place_, block_.keys.size());
    later_ = side == 1;
    first_ = static_cast<int>(later_ ? larger<Index>(seen.begin, place_ + 1) : seen.begin);
    end_ = static_cast<int>(HasStep && !later_ ? smaller<Index>(seen.end, place_ + 1) : seen.end);
    sum_ = sum;
    carry_ = 0;
  }

  ATTNPOS_WARP double sum() const { return sum_; }
  ATTNPOS_WARP bool sees_any(int first_key) const {
    return larger(first_, first_key) < smaller(end_, first_key + tile_rows);
  }

  /// Whether farther steps can still change a score.
  ATTNPOS_WARP bool counting() const {
    if constexpr (rules::Saturates<Rule>)
      return first_ < end_ && !(static_cast<float>(sum_) >= static_cast<float>(rule_.saturation));
    return HasStep;
  }

  /// The thread's keys begin at `key`. Without `stepping`, the sum has saturated in the whole warp.
  ATTNPOS_WARP void forward(Row& scores, const Row& content, const Row& product, int key, bool stepping) {
    look_up(scores, content, key);
    Row sums;
    if (!only_shifts(stepping))
      find_sums(sums, scores, content, product, key, stepping, Sweep::forward, Numbers{});
    apply(scores, sums, content, product, key, stepping, Numbers{});
  }

  /// `content` and `product` become their gradients. `weigh(n, score)` gives the gradient of a score.
  template <class Weigh>
  ATTNPOS_WARP void backward(Row& content, Row& product, int key, bool stepping, const Weigh& weigh) {
    Row before;
    look_up(before, content, key);
    Gradients gradients{};
    if (only_shifts(stepping)) {
      const float added = shift();
      ATTNPOS_UNROLL
      for (int n = 0; n < keys; ++n)
        totals_[0] += gradients.before[n] =
            weigh(n, visible(key + n) ? before[n] + added : hidden_score<float>);
    } else {
      Row sums;
      find_sums(sums, before, content, product, key, stepping, Sweep::backward, Numbers{});
      through_scores(gradients, sums, before, content, product, key, weigh, Numbers{});
      if constexpr (HasStep) {
        if (stepping) through_steps(gradients, sums, before, content, product, key, Numbers{});
      }
    }
    look_up_backward(gradients.before, key);
    ATTNPOS_UNROLL
    for (int n = 0; n < keys; ++n) {
      content[n] = gradients.before[n] + gradients.content[n];
      product[n] = gradients.product[n];
    }
  }

  /// Sends on the gradients that were summed over the keys.
  ATTNPOS_WARP void finish_backward() const { finish(Numbers{}); }

 private:
  struct Gradients {
    Row before, content, product;
  };

  ATTNPOS_WARP bool visible(int key) const { return first_ <= key && key < end_; }
  /// A table may hide a pair from a rule.
  ATTNPOS_WARP bool seen(int key, float before) const {
    return visible(key) && (counts || !(before < hidden_score<float> / 2));
  }

  /// Whether the rule only adds one number: none, or that of a counted table's last row.
  ATTNPOS_WARP static bool only_shifts(bool stepping) {
    return std::is_same_v<Rule, PlainRule> || (counts && !stepping);
  }
  ATTNPOS_WARP float shift() const {
    const HeadTable& z = call_.inputs[0];
    return counts ? z.values[z.at(row_, head_) + z.size - 1] : 0;
  }

  /// Calls `use(n, place in the table)` for each visible key.
  template <class Use>
  ATTNPOS_WARP void for_each_entry(const Lookup& lookup, int key, const Use& use) const {
    const Index first = lookup.table.at(row_, head_);
    const Index own_code = lookup.codes.query[row_];
    const Index* const key_codes = lookup.codes.keys_from(block_.keys.begin);
    ATTNPOS_UNROLL
    for (int n = 0; n < keys; ++n) {
      if (!visible(key + n)) continue;
      const Index code = own_code - key_codes[key + n];
      use(n, first + (lookup.rows != nullptr ? lookup.rows[code] : code));
    }
  }

  ATTNPOS_WARP void look_up(Row& scores, const Row& content, int key) const {
    ATTNPOS_UNROLL
    for (int n = 0; n < keys; ++n) scores[n] = content[n];
    ATTNPOS_NO_UNROLL
    for (int l = 0; l < call_.lookup_count; ++l) {
      const float* const values = call_.lookups[l].table.values;
      for_each_entry(call_.lookups[l], key, [&](int n, Index at) { scores[n] += values[at]; });
    }
  }

  ATTNPOS_WARP void look_up_backward(const Row& gradient, int key) const {
    ATTNPOS_NO_UNROLL
    for (int l = 0; l < call_.lookup_count; ++l) {
      if (float* const to = call_.lookups[l].table.gradient)
        for_each_entry(call_.lookups[l], key, [&](int n, Index at) { atomic_add(to + at, gradient[n]); });
    }
  }

  /// Rules run on every key of the tile, so one beyond the sequence reads the last key's numbers.
  ATTNPOS_WARP Index key_row(int key) const {
    return smaller<Index>(block_.keys.begin + key, block_.keys.end - 1);
  }

  template <bool Tracked>
  ATTNPOS_WARP rules::Pair<V, Tracked> pair(int key, float content, float before) const {
    const auto offset = static_cast<float>(place_ - key);
    const auto part = [&](int n) {
      return call_.query_positions(n, row_) - call_.key_positions(n, key_row(key));
    };
    return {content, before, call_.key_positions ? part(0) + part(1) : offset, offset};
  }

  template <bool Tracked, Kind K, std::size_t N>
  ATTNPOS_WARP auto input([[maybe_unused]] int key, [[maybe_unused]] float product,
                          [[maybe_unused]] Readings& readings) const {
    constexpr unsigned by = Tracked ? rules::by_input << N : 0;
    [[maybe_unused]] const HeadTable& table = call_.inputs[N];
    if constexpr (K == Kind::query_curve) {
      return RowCurve<by>{table.values + table.at(row_, head_), table.size - 1, readings + N};
    } else if constexpr (K == Kind::pair_product) {
      return rules::Dual<V, by>(V(product));
    } else {
      return rules::Dual<V, by>(V(table.values[table.at(K == Kind::per_key ? key_row(key) : row_, head_)]));
    }
  }

  template <bool Tracked, std::size_t... Ns>
  ATTNPOS_WARP auto step(int key, float before, float content, [[maybe_unused]] float product,
                         std::index_sequence<Ns...>) const {
    [[maybe_unused]] Readings unused;
    return rules::lift<V>(
        rule_.step(pair<Tracked>(key, content, before), input<Tracked, Kinds, Ns>(key, product, unused)...));
  }

  template <bool Tracked, std::size_t... Ns>
  ATTNPOS_WARP auto score(int key, float before, float content, [[maybe_unused]] float product,
                          [[maybe_unused]] float sum, [[maybe_unused]] Readings& readings,
                          std::index_sequence<Ns...>) const {
    if constexpr (HasStep) {
      return rules::as_hidden<V>(rule_.score(pair<Tracked>(key, content, before),
                                             rules::Input<V, rules::by_sum, Tracked>(V(sum)),
                                             input<Tracked, Kinds, Ns>(key, product, readings)...));
    } else {
      return rules::as_hidden<V>(rule_.score(pair<Tracked>(key, content, before),
                                             input<Tracked, Kinds, Ns>(key, product, readings)...));
    }
  }

  /// Forward goes from near to far, and adds the tile's steps to the sum. Backward comes back, and takes them
  /// away.
  ATTNPOS_WARP void find_sums(Row& sums, [[maybe_unused]] const Row& before,
                              [[maybe_unused]] const Row& content, [[maybe_unused]] const Row& product,
                              [[maybe_unused]] int key, [[maybe_unused]] bool stepping, Sweep direction,
                              [[maybe_unused]] Numbers numbers) {
    ATTNPOS_UNROLL
    for (int n = 0; n < keys; ++n) sums[n] = 0;
    float total = 0;
    if constexpr (HasStep) {
      if (stepping) {
        ATTNPOS_UNROLL
        for (int n = 0; n < keys; ++n) {
          const float added = step<false>(key + n, before[n], content[n], product[n], numbers).value.value;
          sums[n] = seen(key + n, before[n]) ? added : 0;
        }
        total = scan_row(sums, later_);
      }
    }
    if (direction == Sweep::backward) sum_ -= total;
    ATTNPOS_UNROLL
    for (int n = 0; n < keys; ++n) sums[n] += static_cast<float>(sum_);
    if (direction == Sweep::forward) sum_ += total;
  }

  ATTNPOS_WARP void apply(Row& scores, const Row& sums, const Row& content, const Row& product, int key,
                          bool stepping, Numbers numbers) const {
    if (only_shifts(stepping)) {
      const float added = shift();
      ATTNPOS_UNROLL
      for (int n = 0; n < keys; ++n) scores[n] = visible(key + n) ? scores[n] + added : hidden_score<float>;
      return;
    }
    ATTNPOS_UNROLL
    for (int n = 0; n < keys; ++n) {
      Readings readings;
      const auto after = score<false>(key + n, scores[n], content[n], product[n], sums[n], readings, numbers);
      // A value that is not finite comes as a content score of NaN, which a rule must not lose.
      const float kept = after.hidden.choose(hidden_score<float>, after.score.value).value + 0 * content[n];
      scores[n] = seen(key + n, scores[n]) ? kept : hidden_score<float>;
    }
  }

  /// Leaves in `sums` their gradient.
  template <class Weigh>
  ATTNPOS_WARP void through_scores(Gradients& gradients, Row& sums, const Row& before, const Row& content,
                                   const Row& product, int key, const Weigh& weigh, Numbers numbers) {
    ATTNPOS_UNROLL
    for (int n = 0; n < keys; ++n) {
      Readings readings;
      const auto after = score<true>(key + n, before[n], content[n], product[n], sums[n], readings, numbers);
      const bool scored = seen(key + n, before[n]) && !(after.hidden.holds.value > 0);
      const float incoming = weigh(n, scored ? after.score.value.value : hidden_score<float>);
      sums[n] = scored ? incoming * after.score.template slope<rules::by_sum>().value : 0;
      if (scored) distribute(gradients, n, key + n, incoming, after.score, readings, numbers);
    }
  }

  /// A step's gradient is that of the sums at its own key and at all farther ones.
  ATTNPOS_WARP void through_steps(Gradients& gradients, Row& of_sums, const Row& before, const Row& content,
                                  const Row& product, int key, Numbers numbers) {
    const float total = scan_row(of_sums, !later_);
    ATTNPOS_UNROLL
    for (int n = 0; n < keys; ++n) {
      Readings unused;
      if (seen(key + n, before[n]))
        distribute(gradients, n, key + n, carry_ + of_sums[n],
                   step<true>(key + n, before[n], content[n], product[n], numbers), unused, numbers);
    }
    carry_ += total;
  }

  template <unsigned By, std::size_t... Ns>
  ATTNPOS_WARP void distribute(Gradients& gradients, int n, [[maybe_unused]] int key, float incoming,
                               const rules::Dual<V, By>& x, [[maybe_unused]] const Readings& readings,
                               std::index_sequence<Ns...>) {
    if (depends_on(By, rules::by_score))
      gradients.before[n] += incoming * x.template slope<rules::by_score>().value;
    if (depends_on(By, rules::by_content))
      gradients.content[n] += incoming * x.template slope<rules::by_content>().value;
    (collect<Kinds, Ns, depends_on(By, rules::by_input << Ns)>(
         gradients.product[n], key, incoming * x.template slope<(rules::by_input << Ns)>().value,
         readings[Ns]),
     ...);
  }

  template <Kind K, std::size_t N, bool Depends>
  ATTNPOS_WARP void collect(float& of_product, int key, float gradient, const Reading& reading) {
    const HeadTable& table = call_.inputs[N];
    if (!Depends) return;
    if (K == Kind::pair_product) {
      of_product += gradient;
    } else if (K == Kind::per_key) {
      atomic_add(table.gradient + table.at(key_row(key), head_), gradient);
    } else if (K == Kind::query_curve && reading.row < table.size - 1) {
      float* const below = table.gradient + table.at(row_, head_) + reading.row;
      atomic_add(below, gradient - gradient * reading.share);
      atomic_add(below + 1, gradient * reading.share);
    } else {
      totals_[N] += gradient;
    }
  }

  template <std::size_t... Ns>
  ATTNPOS_WARP void finish(std::index_sequence<Ns...>) const {
    [[maybe_unused]] const auto send = [&](Kind kind, const HeadTable& table, float part) {
      if (kind == Kind::pair_product || kind == Kind::per_key) return;
      const float total = row_total(part);
      if (!spare_ && quarter() == 0)
        atomic_add(table.gradient + table.at(row_, head_) + table.size - 1, total);
    };
    (send(Kinds, call_.inputs[Ns], totals_[Ns]), ...);
  }

  const Rule& rule_;
  const TileCall& call_;
  const QueryBlock& block_;
  int head_;
  bool spare_;
  Index row_;
  int place_;
  bool later_ = false;       // on the side of the keys after the query
  int first_ = 0, end_ = 0;  // of the keys that it sees on this side
  double sum_ = 0;
  float carry_ = 0;  // the gradient of the sums at all farther tiles
  float totals_[sizeof...(Kinds) + 1] = {};
};

}  // namespace attnpos::detail::gpu
