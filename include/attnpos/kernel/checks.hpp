#pragma once

#include <algorithm>
#include <ostream>

#include "attnpos/core/error.hpp"
#include "attnpos/kernel/call.hpp"
#include "attnpos/kernel/overlaps.hpp"
#include "attnpos/kernel/rules/bounds.hpp"

namespace attnpos {
namespace kernel {

inline std::ostream& operator<<(std::ostream& out, const Axes& n) {
  return out << '[' << n.batch << ", " << n.heads << ", " << n.tokens << ", " << n.size << ']';
}
inline std::ostream& operator<<(std::ostream& out, Type type) {
  constexpr const char* names[] = {"float32", "float64", "bfloat16", "float16", "uint8",
                                   "int8",    "int16",   "int32",    "int64"};
  return out << names[static_cast<int>(type)];
}

}  // namespace kernel

namespace detail {

[[gnu::cold]] inline void check_memory(const char* name, const kernel::View& view) {
  double count = 1;
  for (const auto axis : each_axis) {
    require(view.shape.*axis >= 0, name, ": the shape ", view.shape, " has a negative length");
    count *= static_cast<double>(view.shape.*axis);
  }
  require(count < 0x1p48 && (view.data != nullptr || count == 0), name, ": there is no memory for the shape ",
          view.shape);
  require(reinterpret_cast<std::uintptr_t>(view.data) % bytes_of(view.type) == 0, name, ": the address ",
          view.data, " is not aligned for ", view.type);
}

/// For what is written, and for the output's gradient.
[[gnu::cold]] inline void check_like(const char* name, const char* part, const kernel::View& view,
                                     kernel::Axes shape, kernel::Type type, bool written = true) {
  check_memory(name, view);
  require(view.shape == shape && view.type == type, name, part, " must be ", shape, " of ", type, ", got ",
          view.shape, " of ", view.type);
  if (shape.batch * shape.heads * shape.tokens == 0) return;
  require(shape.size <= 1 || view.strides.size == 1, name, part,
          " needs contiguous channels, but has the strides ", view.strides);
  require(!written || !may_overlap_itself(view), name, part, " overlaps itself, with the shape ", shape,
          " and the strides ", view.strides);
}

template <class Backend>
[[gnu::cold]] void check_lse(const char* name, const kernel::View& view,
                             const CheckedProblem<Backend>& checked, bool written = true) {
  require(checked.weights == Weights::softmax, name, " needs a softmax, but a rule has none");
  const kernel::Axes n = checked.output_shape;
  check_like(name, "", view, {n.batch, n.heads, n.tokens, 1},
             is_whole(view.type) ? kernel::Type::float32 : view.type, written);
}

/// Refuses a problem that does not fit together, and fills in what follows from it.
template <class Backend>
class Checks {
  using S = ScalarOf<Backend>;
  using Axes = kernel::Axes;

 public:
  /// `readable`: the offsets, lengths and codes are in the host's memory.
  Checks(CheckedProblem<Backend>& checked, bool readable)
      : checked_(checked), p_(checked.problem), readable_(readable), q_(p_.queries.shape), k_(p_.keys.shape) {
    require(p_.queries && q_.heads > 0 && q_.size > 0, "attention: the queries need heads and channels, got ",
            q_);
    checked.heads = q_.heads;
    checked.output_shape = {q_.batch, q_.heads, q_.tokens, p_.values.shape.size};
    for (const OperandUse& use : operands_of(p_)) check_operand(use);
    check_sequences();
    check_options();

    const bool walks = !p_.walk.inputs.empty();
    require(!walks || (p_.walk.kind == TermKind::walk && p_.causal),
            "attention: the walk must be a rank_one_walk, and causal must be true");
    if (walks) check_term(p_.walk);
    for (std::size_t n = 0; n < p_.terms.size(); ++n) {
      require(p_.terms[n].kind == TermKind::rule ||
                  (p_.terms[n].kind != TermKind::walk && !p_.terms[n].inputs.empty()),
              "attention: term ", n, " is neither a look-up nor a rule");
      check_term(p_.terms[n]);
    }
    require(!p_.sink || checked.weights == Weights::softmax,
            "a sink (sink_logit) needs a softmax, but a rule has Weights::exp");
    if (p_.lse) check_lse("lse", p_.lse, checked);
  }

 private:
  void check_operand(const OperandUse& use) const {
    Operand& x = *use.operand;
    check_memory(use.name, x);
    require(is_whole(x.type) == use.wholes, use.name, " needs ", use.wholes ? "whole" : "floating-point",
            " numbers, got ", x.type);
    x.gradient = {};
    if (use.indexed) return;
    const Axes n = x.shape;
    const Axes wanted{use.per == Per::table ? 1 : q_.batch, q_.heads,
                      use.per == Per::table ? larger<Index>(n.tokens, 1)
                      : use.per == Per::key ? k_.tokens
                                            : q_.tokens,
                      use.size > 0 ? use.size : larger<Index>(n.size, 1)};
    normalise(x, use.per);
    require((n.batch == wanted.batch || x.shape.batch == 1) && n.heads > 0 && q_.heads % n.heads == 0 &&
                n.size == wanted.size && (n.tokens == wanted.tokens || (n.tokens == 1 && !use.factor)),
            use.name, ": the shape must be ", wanted, ", or have one batch or a divisor of the heads; got ",
            n);
    require(use.has_rows() || n.tokens == 1, use.name, ": the shape must be [1, heads, 1, ",
            use.size > 0 ? "1" : "rows", "], got ", x.shape);
  }

  void check_term(kernel::Term<Backend>& term) {
    Index rows = 0;  // of its table
    for (const kernel::Input& input : term.inputs) {
      using enum kernel::InputKind;
      const InputKind kind = input.kind;
      const char* const name = name_of(term.kind, kind);
      require(is_finite(input.scale), name, ": the scale must be finite, got ", input.scale);
      const Index own = kind == query_curve                       ? input.second.shape.tokens
                        : kind == value_table                     ? input.first.shape.tokens
                        : kind == head_curve || kind == key_table ? input.first.shape.size
                                                                  : 0;
      require(term.kind != TermKind::rule || own < longest_sequence, name, ": a curve has fewer than ",
              longest_sequence, " rows, got ", own);
      require(kind != value_table || own == rows, "query_table: the table has ", rows,
              " rows, but the value table ", own);
      rows = own;
      if (is_table(kind)) check_table(input);
    }
    if (term.rule.weights == Weights::exp) checked_.weights = Weights::exp;
    if (term.kind != TermKind::rule && term.kind != TermKind::walk)
      check_codes(term.codes, term.kind == TermKind::pair_table, rows);
    if (term.rule.sweep != nullptr) prove(term);
    check_revealed("a rule's steps", term.steps);
    check_revealed("a rule's sums", term.sums);
  }

  [[gnu::cold]] void check_table(const kernel::Input& input) const {
    const Axes n = input.first.shape;
    const bool is_read = q_.batch * q_.tokens * k_.tokens > 0;
    for (int axis = 0; axis < IndexedTable::axes; ++axis) {
      const Index length = n.*each_axis[axis];
      require(length < Index{1} << 31 && (length > 0 || !is_read),
              "indexed: each axis needs from 1 to 2^31 - 1 entries, got ", n);
      require(length == 1 || axis >= IndexedTable::axes - input.indices, "indexed: a table of ", n,
              " is read with only ", input.indices, " indices");
    }
  }

  void prove(kernel::Term<Backend>& term) const {
    Index rows[most_rule_inputs] = {};
    bool are_tables[most_rule_inputs] = {}, has_tables = false;
    for (std::size_t n = 0; n < term.inputs.size(); ++n) {
      rows[n] = rows_of_curve(term.inputs[n]);
      has_tables |= are_tables[n] = is_table(term.inputs[n].kind);
    }
    const rules::BoundsBySweep<S> bound{term.rule.rule.get(), term.rule.sweep};
    if (term.rule.sums) term.rule.saturation = rules::find_saturation<S>(bound, rows, p_.causal);
    if (has_tables) term.rule.hide_excuses = rules::hides_without_tables<S>(bound, are_tables);
  }

  [[gnu::cold]] void check_codes(const kernel::PairCodes& codes, bool is_pair_table, Index table_rows) const {
    const Sequences& all = checked_.sequences;
    require(!p_.key_mask, "a look-up cannot go with key_mask; use lengths, or a rule with a curve");
    const Index queries = q_.batch * q_.tokens, keys = codes.by_token ? q_.batch * k_.tokens : all.keys.most;
    require(codes.of_queries.size == queries, "a look-up needs ", queries,
            " codes in of_queries, one for each query of the batch; got ", codes.of_queries.size);
    require(codes.of_keys.size >= keys, "a look-up needs ", keys, " codes in of_keys, one for each ",
            codes.by_token ? "key of the batch" : "place", "; got ", codes.of_keys.size);
    require(is_pair_table || codes.rows, "a look-up needs rows in its codes, unless it is a pair_table");
    if (!readable_) return;
    Range rows;
    for (Index n = 0; n < codes.rows.size; ++n)
      rows = {smaller(rows.begin, codes.rows[n]), larger(rows.end, codes.rows[n] + 1)};
    require(rows.begin == 0 && rows.end <= table_rows, "a look-up has the rows ", rows.begin, " to ",
            rows.end - 1, ", but its table has ", table_rows);
    for (Index s = 0; s < all.count; ++s) check_codes_of(s, codes, codes.rows ? codes.rows.size : table_rows);
  }

  [[gnu::cold]] void check_codes_of(Index sequence, const kernel::PairCodes& codes, Index count) const {
    const Sequences& all = checked_.sequences;
    const Span queries = all.queries.of(sequence), keys = all.keys.of(sequence);
    const Index* const of_keys = codes.of_keys.data + (codes.by_token ? keys.number : 0);
    Range known, extremes;  // the latest keys, and their least and greatest code
    const bool rise = queries.count > 16 && std::is_sorted(of_keys, of_keys + keys.count);
    for (Index i = 0; i < queries.count; ++i) {
      const Range seen = all.mask.visible(all.place(queries, keys, i), keys.count);
      if (seen.size() <= 0) continue;
      if (rise) {
        extremes = {of_keys[seen.begin], of_keys[seen.end - 1]};
      } else {
        if (seen.begin != known.begin || seen.end < known.end || known.size() == 0) {
          known = {seen.begin, seen.begin};
          extremes = {of_keys[seen.begin], of_keys[seen.begin]};
        }
        for (; known.end < seen.end; ++known.end)
          extremes = {smaller(extremes.begin, of_keys[known.end]), larger(extremes.end, of_keys[known.end])};
      }
      const Index own = codes.of_queries[queries.number + i];
      require(own >= extremes.end && own - extremes.begin < count, "a look-up has ", count,
              " codes, but query ", i, " of sequence ", sequence, " needs those from ", own - extremes.end,
              " to ", own - extremes.begin);
    }
  }

  [[gnu::cold]] void check_sequences() {
    const bool packed = p_.query_offsets || p_.key_offsets;
    require(
        !packed || (q_.batch == 1 && p_.query_offsets.size == p_.key_offsets.size && p_.key_offsets.size > 0),
        "attention: packed sequences need a batch of one, and as many query_offsets as key_offsets; got ",
        q_.batch, ", ", p_.query_offsets.size, " and ", p_.key_offsets.size);
    Sequences& all = checked_.sequences;
    all.count = packed ? p_.key_offsets.size - 1 : q_.batch;
    all.queries = spans("query", {p_.query_offsets, p_.query_lengths, q_.tokens, p_.most_queries});
    all.keys = spans("key", {p_.key_offsets, p_.key_lengths, k_.tokens, p_.most_keys});
    all.places = p_.places;
    all.mask = {p_.causal, p_.window};
  }

  [[gnu::cold]] Spans spans(const char* side, Spans given) const {
    const Index count = checked_.sequences.count;
    require(!given.lengths || given.lengths.size == count, "attention: there are ", count, " sequences, but ",
            given.lengths.size, " ", side, "_lengths");
    require(count > 0 || !given.offsets || given.tokens == 0, "attention: the ", side,
            "_offsets must go from 0 to ", given.tokens, ", but there is only one");
    const Index allowed = given.most > 0 ? smaller(given.most, given.tokens) : given.tokens;
    given.most = readable_ ? 0 : allowed;
    for (Index s = 0; readable_ && s < count; ++s) {
      const Range rows =
          given.offsets ? Range{given.offsets[s], given.offsets[s + 1]} : Range{0, given.tokens};
      require(rows.size() >= 0 && (s > 0 || rows.begin == 0) &&
                  (s + 1 < count ? rows.end <= given.tokens : rows.end == given.tokens),
              "attention: the ", side, "_offsets must ascend from 0 to ", given.tokens, ", but sequence ", s,
              " goes from ", rows.begin, " to ", rows.end);
      const Index length = given.lengths ? given.lengths[s] : rows.size();
      require(0 <= length && length <= smaller(rows.size(), allowed), "attention: sequence ", s, " has the ",
              side, " length ", length, ", but there is room for 0 to ", smaller(rows.size(), allowed));
      given.most = larger(given.most, length);
    }
    require(given.most < longest_sequence, "attention: a sequence must have fewer than ", longest_sequence,
            " tokens, got ", given.most);
    return given;
  }

  [[gnu::cold]] void check_options() {
    const auto check_list = [&](const char* name, bool present, Index size, Index tokens) {
      require(!present || size == q_.batch * tokens, "attention: ", name, " needs ", q_.batch * tokens,
              " entries, for ", q_.batch, " x ", tokens, " tokens; got ", size);
    };
    const bool positions = p_.query_positions || p_.key_positions;
    check_list("places", bool(p_.places), p_.places.size, q_.tokens);
    check_list("query_positions", positions, p_.query_positions.size, q_.tokens);
    check_list("key_positions", positions, p_.key_positions.size, k_.tokens);
    check_list("key_mask", bool(p_.key_mask), p_.key_mask.size, k_.tokens);
    check_list("dropout.keys", p_.dropout.rate != 0, p_.dropout.keys.size, q_.tokens);
    require(!p_.key_mask || !p_.places,
            "attention: key_mask decides the places, so they cannot be given too");
    require(p_.window >= 0, "attention: the window must not be negative, got ", p_.window);
    require(p_.dropout.rate >= 0 && p_.dropout.rate < 1,
            "attention: the dropout rate must be at least 0 and below 1, got ", p_.dropout.rate);
    if (p_.dropout.rate > 0) checked_.dropout = {p_.dropout.keys.data, p_.dropout.rate};
    checked_.scale = static_cast<S>(p_.scale.value_or(1 / std::sqrt(static_cast<double>(q_.size))));
    require(is_finite(checked_.scale), "attention: the scale must be finite, got ", p_.scale.value_or(0));
    check_revealed("weights", p_.weights);
  }

  [[gnu::cold]] void check_revealed(const char* name, const kernel::MutableView& view) const {
    if (!view) return;
    require(readable_ || !p_.key_mask, name, " cannot be revealed beside key_mask on a GPU");
    check_like(name, "", view,
               {q_.batch, q_.heads, q_.tokens, larger(view.shape.size, checked_.sequences.keys.most)},
               kernel::type_of<S>);
  }

  CheckedProblem<Backend>& checked_;
  kernel::ProblemOn<Backend>& p_;
  bool readable_;
  Axes q_, k_;
};

template <class Backend>
CheckedProblem<Backend> check_problem(const kernel::ProblemOn<Backend>& problem, bool readable) {
  CheckedProblem<Backend> checked{problem};
  const Checks<Backend> checks(checked, readable);
  return checked;
}

}  // namespace detail
}  // namespace attnpos
