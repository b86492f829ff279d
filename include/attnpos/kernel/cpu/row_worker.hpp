#pragma once

#include <array>
#include <vector>

#include "attnpos/kernel/cpu/prover.hpp"
#include "attnpos/kernel/cpu/row_rule.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// The forward pass for a few queries, as in decoding. They would leave most of a strip's lanes empty, so the
/// keys lie along the lanes. The heads of a group share one pass over their keys, from near to far, and the
/// softmax follows its greatest score so far.
template <class S>
class RowWorker final : public Worker {
  using V = Vector<S>;
  static constexpr Index most_queries = 20;

 public:
  static bool serves(const Call<Cpu<S>>& call) {
    const kernel::ProblemOn<Cpu<S>>& problem = call.problem;
    const Index queries = call.sequences.queries.most, keys = call.sequences.keys.most;
    const bool fills_a_strip = queries > 8 && keys < 2 * queries;  // better than its keys fill the lanes
    if (queries > most_queries || fills_a_strip || call.dropout || problem.weights || problem.leftover ||
        !problem.walk.inputs.empty())
      return false;
    const Index seen = smaller(keys, call.sequences.mask.reach());
    for (const kernel::Term<Cpu<S>>& term : problem.terms) {
      if (term.kind != TermKind::rule || term.steps || term.sums || (term.rule.sums && !problem.causal))
        return false;
      // A strip multiplies only the rows of a table that are in reach.
      for (const kernel::Input& input : term.inputs) {
        if (input.kind == InputKind::query_curve && input.second.shape.tokens > larger<Index>(256, 2 * seen))
          return false;
      }
    }
    return true;
  }

  RowWorker(Resources<S>& r, Index heads)
      : call_(r.call),
        products_(r, most_size(call_)),
        most_rows_(smaller(RowGroup::most_rows, heads * call_.sequences.queries.most)),
        queries_(r.scratch(most_rows_, round_up(call_.problem.queries.shape.size, V::size))),
        sums_(r.scratch(most_rows_, round_up(call_.output.shape.size, V::size))),
        scores_(r.scratch(most_rows_,
                          RowGroup::block_keys + curve_margin)),  // its rows fall into different cache sets
        content_(call_.problem.terms.size() > 1 ? r.scratch(most_rows_, scores_.cols) : scores_),
        query_positions_(r.scratch(2, most_rows_)),
        key_positions_(r.scratch(2, call_.problem.key_positions ? RowGroup::block_keys : 0)) {
    keys_.reserve(static_cast<std::size_t>(most_rows_));  // threads must not throw
    values_.reserve(keys_.capacity());
    if (Prover<S>::serves(r)) prover_.emplace(r);
    if (prover_) carried_.resize(call_.problem.terms.size());
    rules_.reserve(call_.problem.terms.size());
    for (const kernel::Term<Cpu<S>>& term : call_.problem.terms)
      rules_.emplace_back(r, term, most_rows_, scores_.cols);
  }

  void run(const Head& first, Range heads, Index /*parts*/, const Head& /*following*/) override {
    const Index fit = RowGroup::most_rows / first.queries.count,
                sharers = call_.heads / call_.problem.keys.shape.heads;
    const Index at_once =
        fit >= sharers ? fit / sharers * sharers : divide_up(sharers, divide_up(sharers, fit));
    for_each_run(heads, at_once, [&](Range some) { run({first, some}); });
  }

 private:
  struct Row {
    Index place;
    Range seen;
    S row_max;
    double row_sum;
  };

  static Index most_size(const Call<Cpu<S>>& call) {
    Index size = 0;
    for (const OperandUse& use : call.uses) size = larger(size, use.factor ? use.operand->shape.size : 0);
    return size;
  }

  /// It begins with a tile, or with the keys.
  static Range nearest_block(Range keys) {
    return {larger(keys.begin, round_up(keys.end, keys_per_tile) - RowGroup::block_keys), keys.end};
  }

  static bool sees(const Row& row, Range keys) {
    return row.seen.begin < keys.end && keys.begin < row.seen.end;
  }

  /// A score that each row has, of those that see some of the keys.
  S least_row_max(const RowGroup& group, Range keys) const {
    S least = -hidden_score<S>;
    for (Index row = 0; row < group.rows(); ++row) {
      if (sees(rows_[row], keys)) least = smaller(least, rows_[row].row_max);
    }
    return call_.weights == Weights::exp ? 0 : least;
  }

  bool tail_is_void(Prover<S>& prover, const RowGroup& group, Range keys) {
    for (std::size_t n = 0; n < rules_.size(); ++n) {
      carried_[n] = rules_[n].sum(0);
      for (Index row = 1; row < group.rows(); ++row) carried_[n] = hull(carried_[n], rules_[n].sum(row));
    }
    return prover.tail_is_void(keys, least_row_max(group, keys), carried_);
  }

  void run(const RowGroup& group) {
    begin(group);
    const Range reach = group.first.reach;
    Prover<S>* const prover = prover_ && prover_->begin(group.first, group.heads) ? &*prover_ : nullptr;
    KeySchedule left =
        prover != nullptr ? prover->schedule(reach, least_row_max(group, reach)) : KeySchedule(reach);
    count_tiles(call_.given.context.tiles, group.heads.size(), reach, {});
    for (bool is_nearest = true; left.count > 0; is_nearest = false) {
      const Range block = nearest_block(left.runs[left.count - 1]);
      products_.dot(scores_, queries_, keys_, block);
      add_scores(group, block);
      for (Index row = 0; row < group.rows(); ++row) weigh(row, round_up(block.size(), V::size));
      mix(block);
      count_tiles(call_.given.context.tiles, group.heads.size(), {}, KeySchedule(block));
      left = left.within({0, block.begin});
      if (prover == nullptr || !prover->fades() || left.count == 0) continue;
      if (prover->has_sums() && tail_is_void(*prover, group, left.hull())) break;
      if (!prover->has_sums() && is_nearest)
        left = prover->schedule(left.hull(), least_row_max(group, left.hull()));
    }
    group.for_each_head<S>(call_.output, Per::query, [&](const HostRows<S>& output, Range rows) {
      for (Index query = 0; query < rows.size(); ++query) {
        const Index row = rows.begin + query;
        if (call_.problem.lse) {
          const auto lse = static_cast<S>(log_sum_exp<double>(rows_[row].row_max, rows_[row].row_sum));
          group.first.rows<S>(call_.problem.lse, Per::query, heads_[row])
              .write({query, query + 1}, {&lse, 1, 1, 1});
        }
        const bool as_is = call_.weights == Weights::exp || rows_[row].row_sum < 0.5;
        output.write({query, query + 1}, sums_.row_range({row, row + 1}),
                     as_is ? 1 : static_cast<S>(1 / rows_[row].row_sum));
      }
    });
  }

  void begin(const RowGroup& group) {
    const kernel::ProblemOn<Cpu<S>>& problem = call_.problem;
    const Head& head = group.first;
    group.find_shared(keys_, problem.keys, Per::key);
    group.find_shared(values_, problem.values, Per::key);
    group.read(queries_, problem.queries, call_.scale);
    zero_rows(sums_.row_range({0, group.rows()}));
    common_ = head.reach;
    for (Index number = group.heads.begin, row = 0; number < group.heads.end; ++number) {
      const S sink =
          problem.sink ? head.rows<S>(problem.sink, Per::table, number).number(0) : hidden_score<S>;
      const S row_max = larger(hidden_score<S> / 2, sink);
      const S row_sum = flushed_exp(V(sink - row_max)).first();
      if (problem.key_positions)
        split_positions(query_positions_.col_range({row, most_rows_}), problem.query_positions, head.queries,
                        head.query_rows);
      for (Index query = 0; query < group.queries(); ++query, ++row) {
        const Index place = call_.sequences.place(head.queries, head.keys, query);
        const Range seen = call_.sequences.mask.visible(place, head.keys.count);
        rows_[row] = {place, seen, row_max, row_sum};
        heads_[row] = number;
        query_rows_[row] = head.queries.row(query);
        common_ = {larger(common_.begin, seen.begin), smaller(common_.end, seen.end)};
      }
    }
    if (common_.size() <= 0) common_ = {head.reach.begin, head.reach.begin};
    for (RowRule<S>& rule : rules_) rule.begin(group, products_);
  }

  /// Counted from the block's first key.
  static Range within(Range keys, Range block) {
    const Index first = clamped(keys.begin, block.begin, block.end);
    return {first - block.begin, clamped(keys.end, first, block.end) - block.begin};
  }

  void add_scores(const RowGroup& group, Range block) {
    const Index width = round_up(block.size(), curve_margin);
    std::array<S, RowGroup::most_rows> places;
    for (Index row = 0; row < group.rows(); ++row) {
      const Range seen = within(rows_[row].seen, block);
      std::fill_n(scores_.row(row), seen.begin, hidden_score<S>);
      std::fill_n(&scores_(row, seen.end), width - seen.end, hidden_score<S>);
      places[row] = static_cast<S>(rows_[row].place - block.begin);
    }
    if (rules_.empty()) return;
    if (content_.data != scores_.data)
      copy_rows<S>(content_.col_range({0, width}), scores_.block({0, group.rows()}, {0, width}));
    const Tokens keys = group.first.keys;
    std::array<Int64, RowGroup::block_keys> key_rows;
    for (Index key = 0; key < width; ++key)
      key_rows[key] = keys.row(smaller(block.begin + key, block.end - 1));
    RowCall<S> call{.queries = group.rows(),
                    .keys = width,
                    .stride = scores_.stride,
                    .place = places.data(),
                    .content = content_.data,
                    .scores = scores_.data,
                    .inputs = {},
                    .origin = {keys.batch, group.first.sequence, block.begin, heads_.data(),
                               query_rows_.data(), key_rows.data()}};
    if (call_.problem.key_positions) {
      split_positions(key_positions_, call_.problem.key_positions, group.first.keys, block);
      for (const Index part : {0, 1}) {
        call.query_position[part] = query_positions_.row(part);
        call.key_position[part] = key_positions_.row(part);
      }
    }
    for (RowRule<S>& rule : rules_) rule.add_scores(group, products_, block, call);
  }

  /// Turns a row's scores into weights, and rescales what it has summed if the greatest score has risen.
  [[gnu::flatten]] void weigh(Index row, Index width) {
    S* const x = scores_.row(row);
    if (call_.weights == Weights::exp) {
      for (Index key = 0; key < width; key += V::size) unnormalised_weight(V::load(x + key)).store(x + key);
      return;
    }
    Row& own = rows_[row];
    V greatest(own.row_max), total(0);
    for (Index key = 0; key < width; key += V::size) greatest = maximum(greatest, V::load(x + key));
    const S row_max = greatest.greatest();
    for (Index key = 0; key < width; key += V::size) {
      const V weight = flushed_exp(V::load(x + key) - row_max);
      weight.store(x + key);
      total += weight;
    }
    if (row_max > own.row_max && own.row_sum != 0) {
      const S factor = flushed_exp(V(own.row_max - row_max)).first();
      scale_rows(sums_.row_range({row, row + 1}), factor);
      own.row_sum *= factor;
    }
    own.row_max = row_max;
    own.row_sum += total.sum();
  }

  /// A masked pair has the weight 0, but 0 times infinity is NaN.
  void mix(Range block) {
    const Range common = within(common_, block);
    const auto hides_only_finite = [&](const SharedRows<S>& values) {
      return values.host.is_finite({block.begin, block.begin + common.begin}) &&
             values.host.is_finite({block.begin + common.end, block.end});
    };
    if (common.size() == block.size() || std::all_of(values_.begin(), values_.end(), hides_only_finite))
      return products_.mix(sums_, scores_, values_, block);
    for (const SharedRows<S>& values : values_) {
      for (Index row = values.queries.begin; row < values.queries.end; ++row) {
        const Range seen = within(rows_[row].seen, block);
        const SharedRows<S> own{values.host, {row, row + 1}};
        products_.mix(sums_, scores_.col_range(seen), {&own, 1},
                      {block.begin + seen.begin, block.begin + seen.end});
      }
    }
  }

  const Call<Cpu<S>>& call_;
  RowProducts<S> products_;
  Index most_rows_;
  Rows<S> queries_, sums_;    // [row][channel]
  Rows<S> scores_, content_;  // [row][key]
  Rows<S> query_positions_, key_positions_;
  std::array<Row, RowGroup::most_rows> rows_;
  std::array<Int64, RowGroup::most_rows> heads_, query_rows_;  // by row
  std::vector<SharedRows<S>> keys_, values_;
  Range common_;  // the keys that all rows see
  std::vector<RowRule<S>> rules_;
  std::optional<Prover<S>> prover_;
  std::vector<Interval<S>> carried_;  // by rule
};

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
