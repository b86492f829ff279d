#pragma once

#include <ostream>

#include "attnpos/core/error.hpp"
#include "attnpos/kernel/call.hpp"
#include "attnpos/kernel/overlaps.hpp"

namespace attnpos {
namespace kernel {

inline std::ostream& operator<<(std::ostream& out, const Axes& n) {
  return out << '[' << n.batch << ", " << n.heads << ", " << n.tokens << ", " << n.size << ']';
}
inline std::ostream& operator<<(std::ostream& out, Type type) {
  constexpr const char* names[] = {"float32", "float64", "bfloat16", "float16"};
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

/// Gives each axis that broadcasts the length 1 and the stride 0. A table's rows are no such axis.
template <class Void>
void normalise(kernel::ViewOf<Void>& view, Per per) {
  for (int n = 0; n < 3; ++n) {
    Index& length = view.shape.*each_axis[n];
    if (length > 1 && view.strides.*each_axis[n] == 0 && (n < 2 || per != Per::table)) length = 1;
    if (length == 1) view.strides.*each_axis[n] = 0;
  }
  if (view.shape.size == 1) view.strides.size = 1;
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

/// Refuses a problem that does not fit together, and fills in the rest of the call.
template <class Backend>
class Checks {
  using S = ScalarOf<Backend>;
  using Axes = kernel::Axes;

 public:
  /// `readable`: the offsets, lengths and codes are in the host's memory.
  [[gnu::cold]] Checks(Call<Backend>& call, bool readable)
      : call_(call),
        p_(call.problem),
        readable_(readable),
        q_(p_.queries.shape),
        k_(p_.keys.shape),
        out_{q_.batch, q_.heads, q_.tokens, p_.values.shape.size} {
    static const kernel::Gradients none;
    const kernel::Gradients& of = call.given.gradients != nullptr ? *call.given.gradients : none;
    require(p_.queries && q_.heads > 0 && q_.size > 0, "attention: the queries need heads and channels, got ",
            q_);
    call.heads = q_.heads;
    call.uses.reserve(8);
    add(p_.queries, of.queries, "queries", Per::query, q_.size, true);
    add(p_.keys, of.keys, "keys", Per::key, q_.size, true);
    add(p_.values, of.values, "values", Per::key, 0, true);
    if (p_.sink) add_by_head(p_.sink, of.sink, "sink", 1);
    if (p_.leftover) add(p_.leftover, of.leftover, "leftover", Per::query, out_.size, true);
    check_sequences();
    check_options();

    require(of.terms.empty() || of.terms.size() == p_.terms.size(), "backward: there are ", p_.terms.size(),
            " terms, but gradients for ", of.terms.size());
    const bool walks = !p_.walk.inputs.empty();
    require(!walks || (p_.walk.kind == TermKind::walk && p_.causal),
            "attention: the walk must be a rank_one_walk, and causal must be true");
    if (walks) check_term(p_.walk, of.walk);
    for (std::size_t n = 0; n < p_.terms.size(); ++n) {
      require(p_.terms[n].kind == TermKind::rule ||
                  (p_.terms[n].kind != TermKind::walk && !p_.terms[n].inputs.empty()),
              "attention: term ", n, " is neither a look-up nor a rule");
      check_term(p_.terms[n], of.terms.empty() ? none.walk : of.terms[n]);
    }
    require(!p_.sink || call.weights == Weights::softmax,
            "a sink (sink_logit) needs a softmax, but a rule has Weights::exp");
    check_results();
    if (!call.given.only_plans) check_apart(call);
  }

 private:
  /// A size of 0 allows any.
  [[gnu::cold]] void add(Operand& x, const kernel::MutableView& gradient, const char* name, Per per,
                         Index size, bool factor) {
    check_memory(name, x);
    const Axes n = x.shape;
    const Axes wanted{per == Per::table ? 1 : q_.batch, q_.heads,
                      per == Per::table ? larger<Index>(n.tokens, 1)
                      : per == Per::key ? k_.tokens
                                        : q_.tokens,
                      size > 0 ? size : larger<Index>(n.size, 1)};
    normalise(x, per);
    require((n.batch == wanted.batch || x.shape.batch == 1) && n.heads > 0 && q_.heads % n.heads == 0 &&
                n.size == wanted.size && (n.tokens == wanted.tokens || (n.tokens == 1 && !factor)),
            name, ": the shape must be ", wanted, ", or have one batch or a divisor of the heads; got ", n);
    x.gradient = gradient;
    if (call_.given.only_plans && call_.backward())
      x.gradient = {x.data != nullptr ? const_cast<void*>(x.data) : Arena::nowhere(), x.type, x.shape,
                    x.strides};
    if (gradient) {
      normalise(x.gradient, per);
      check_like(name, ": the gradient", x.gradient, x.shape, x.type);
    }
    call_.uses.push_back({&x, name, per, factor});
  }

  [[gnu::cold]] void add_by_head(Operand& x, const kernel::MutableView& gradient, const char* name,
                                 Index size) {
    add(x, gradient, name, Per::table, size, false);
    require(x.shape.tokens == 1, name, ": the shape must be [1, heads, 1, ", size > 0 ? "1" : "rows",
            "], got ", x.shape);
  }

  [[gnu::cold]] void check_term(kernel::Term<Backend>& term,
                                const std::vector<kernel::MutableView>& gradients) {
    std::size_t views = 0;
    const auto next = [&] {
      return views++ < gradients.size() ? gradients[views - 1] : kernel::MutableView{};
    };
    Index rows = 0;  // of its table
    for (kernel::Input& input : term.inputs) {
      using enum kernel::InputKind;
      const InputKind kind = input.kind;
      const char* const name = term.kind == TermKind::pair_table                           ? "pair_table"
                               : term.kind == TermKind::query_table && kind == query_curve ? "query_table"
                                                                                           : name_of(kind);
      require(is_finite(input.scale), name, ": the scale must be finite, got ", input.scale);
      if (kind == per_head || kind == head_curve)
        add_by_head(input.first, next(), name, kind == per_head ? 1 : 0);
      if (kind == per_query || kind == per_key)
        add(input.first, next(), name, kind == per_key ? Per::key : Per::query, 1, false);
      if (kind == key_table) add(input.first, next(), name, Per::key, 0, false);
      if (kind == value_table) add(input.first, next(), name, Per::table, out_.size, true);
      if (has_second(kind)) {
        add(input.first, next(), name, kind == walk ? Per::key : Per::query, kind == walk ? q_.size : 0,
            true);
        add(input.second, next(), name, kind == query_curve ? Per::table : Per::key, input.first.shape.size,
            true);
      }
      const Index own = kind == query_curve                       ? input.second.shape.tokens
                        : kind == value_table                     ? input.first.shape.tokens
                        : kind == head_curve || kind == key_table ? input.first.shape.size
                                                                  : 0;
      require(term.kind != TermKind::rule || own < longest_sequence, name, ": a curve has fewer than ",
              longest_sequence, " rows, got ", own);
      require(kind != value_table || own == rows, "query_table: the table has ", rows,
              " rows, but the value table ", own);
      rows = own;
    }
    require(gradients.empty() || gradients.size() == views, "backward: a term was given ", views,
            " views, but has ", gradients.size(), " gradients");
    if (term.rule.weights == Weights::exp) call_.weights = Weights::exp;
    if (term.kind != TermKind::rule && term.kind != TermKind::walk)
      check_codes(term.codes, term.kind == TermKind::pair_table, rows);
    check_revealed("a rule's steps", term.steps);
    check_revealed("a rule's sums", term.sums);
  }

  [[gnu::cold]] void check_codes(const kernel::PairCodes& codes, bool direct, Index table_rows) const {
    const Sequences& all = call_.sequences;
    require(!p_.key_mask, "a look-up cannot go with key_mask; use lengths, or a rule with a curve");
    require(codes.of_queries.size == q_.batch * q_.tokens &&
                codes.of_keys.size >= (codes.by_token ? q_.batch * k_.tokens : all.keys.most) &&
                direct == !codes.rows,
            "a look-up needs ", q_.batch * q_.tokens,
            " codes of queries, one for each key, and rows unless it is a pair_table; got ",
            codes.of_queries.size, ", ", codes.of_keys.size, " and ", codes.rows.size);
    if (!readable_) return;
    Range rows;
    for (Index n = 0; n < codes.rows.size; ++n)
      rows = {smaller(rows.begin, codes.rows[n]), larger(rows.end, codes.rows[n] + 1)};
    require(rows.begin == 0 && rows.end <= table_rows, "a look-up has the rows ", rows.begin, " to ",
            rows.end - 1, ", but its table has ", table_rows);
    constexpr Index beyond = Index{1} << 61;
    for (Index s = 0; s < all.count; ++s) {
      const Span queries = all.queries.of(s);
      const Span keys = all.keys.of(s);
      Range seen{beyond, 0}, of_queries{beyond, -beyond}, of_keys{beyond, -beyond};
      const auto widen = [](Range& range, Range by) {
        range = {smaller(range.begin, by.begin), larger(range.end, by.end)};
      };
      for (Index i = 0; i < queries.count; ++i) {
        if (const Range own = all.mask.visible(all.place(queries, keys, i), keys.count); own.size() > 0)
          widen(seen, own);
        widen(of_queries, {codes.of_queries[queries.number + i], codes.of_queries[queries.number + i]});
      }
      const Index* const own = codes.of_keys.data + (codes.by_token ? keys.number : 0);
      for (Index j = seen.begin; j < seen.end; ++j) widen(of_keys, {own[j], own[j]});
      const Index count = direct ? table_rows : codes.rows.size;
      require(seen.size() <= 0 || (of_queries.begin >= of_keys.end && of_queries.end - of_keys.begin < count),
              "a look-up has ", count, " codes, but sequence ", s, " needs those from ",
              of_queries.begin - of_keys.end, " to ", of_queries.end - of_keys.begin);
    }
  }

  [[gnu::cold]] void check_sequences() {
    const bool packed = p_.query_offsets || p_.key_offsets;
    require(
        !packed || (q_.batch == 1 && p_.query_offsets.size == p_.key_offsets.size && p_.key_offsets.size > 0),
        "attention: packed sequences need a batch of one, and as many query_offsets as key_offsets; got ",
        q_.batch, ", ", p_.query_offsets.size, " and ", p_.key_offsets.size);
    Sequences& all = call_.sequences;
    all.count = packed ? p_.key_offsets.size - 1 : q_.batch;
    all.queries = spans("query", {p_.query_offsets, p_.query_lengths, q_.tokens, p_.most_queries});
    all.keys = spans("key", {p_.key_offsets, p_.key_lengths, k_.tokens, p_.most_keys});
    all.places = p_.places;
    all.mask = {p_.causal, p_.window};
  }

  [[gnu::cold]] Spans spans(const char* side, Spans given) const {
    const Index count = call_.sequences.count;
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
    if (p_.dropout.rate > 0) call_.dropout = {p_.dropout.keys.data, p_.dropout.rate};
    call_.scale = static_cast<S>(p_.scale.value_or(1 / std::sqrt(static_cast<double>(q_.size))));
    require(is_finite(call_.scale), "attention: the scale must be finite, got ", p_.scale.value_or(0));
    const kernel::Context& context = call_.given.context;
    require(context.threads >= 0 && context.score_block_bytes > 0, "attention: the context has ",
            context.threads, " threads and blocks of ", context.score_block_bytes, " bytes");
    check_revealed("weights", p_.weights);
  }

  [[gnu::cold]] void check_revealed(const char* name, kernel::MutableView& view) const {
    if (call_.backward()) view = {};
    if (!view) return;
    require(!p_.key_mask, name, " cannot be revealed beside key_mask");
    check_like(name, "", view,
               {q_.batch, q_.heads, q_.tokens, larger(view.shape.size, call_.sequences.keys.most)},
               kernel::type_of<S>);
  }

  [[gnu::cold]] void check_results() {
    const Arguments& given = call_.given;
    const kernel::View planned(Arena::nowhere(), p_.values.type, out_, {0, 0, out_.size, 1});
    const kernel::View& output = given.only_plans ? planned : given.output;
    if (!given.only_plans) check_like("the output", "", output, out_, planned.type);
    if (!given.only_plans && call_.backward())
      check_like("the output's gradient", "", given.output_gradient, out_, planned.type, false);
    call_.output = {const_cast<void*>(output.data), output.type, output.shape, output.strides};
    if (call_.backward()) call_.output_gradient = given.only_plans ? planned : given.output_gradient;
    require(reinterpret_cast<std::uintptr_t>(given.saved.data()) % 16 == 0,
            "attention: `saved` must be aligned to 16 bytes, got ",
            static_cast<const void*>(given.saved.data()));
  }

  Call<Backend>& call_;
  kernel::ProblemOn<Backend>& p_;
  bool readable_;
  Axes q_, k_, out_;
};

/// Once a call knows its sizes. A forward pass may save nothing.
template <class Backend>
void check_saved(const Call<Backend>& call) {
  const std::size_t room = call.given.saved.size();
  require(call.given.only_plans || room >= call.sizes.saved || (room == 0 && !call.backward()),
          "attention: `saved` needs ", call.sizes.saved, " bytes, got ", room);
}

}  // namespace detail
}  // namespace attnpos
