#pragma once

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "attnpos/ops/binary.hpp"
#include "attnpos/ops/broadcast.hpp"
#include "attnpos/ops/dropout.hpp"
#include "attnpos/ops/fused_rules.hpp"
#include "attnpos/ops/linear.hpp"
#include "attnpos/ops/lowering.hpp"

namespace attnpos::detail {

/// Each is [heads * query rows, most keys]; the last two stay absent without a counting term.
template <class Backend>
struct Seen {
  Values<Backend> weights, gates, positions;
};

/// softmax(scale q k^T + terms) v over a layout, as one differentiable operation: the tape's client of
/// kernel.hpp.
template <class Backend>
struct FusedAttention {
  Layout layout;
  Index heads;
  Index head_size;
  Mask mask;
  double scale;
  Tensor<Backend> queries, keys, values;
  Terms<Backend> terms;
  DropoutKeys<Backend> dropout;
  std::vector<double> query_positions = {}, key_positions = {};  // for rules, if they are not the places

  Tensor<Backend> run(Seen<Backend>* seen) && {
    prepare_terms();
    std::vector<Tensor<Backend>> inputs{queries, keys, values};
    for (const auto& [term] : terms) inputs.insert(inputs.end(), term.tensors.begin(), term.tensors.end());
    auto output = result(inputs, {queries.rows(), heads * head_size});
    const auto workspace = workspace_of(output);
    Lowering<Backend> lowered = lower(workspace, false);
    if (seen != nullptr) reveal(lowered, workspace, *seen);

    const kernel::Context context = Backend::kernel_context();
    const Plan<Backend> plan(lowered.problem);
    const kernel::Sizes sizes =
        plan.sizes(context, output.tracked() ? kernel::Pass::backward : kernel::Pass::forward);
    Backend::note_plan(sizes);
    const Room saved(workspace, output.tracked() ? sizes.usual_saved() : 0);
    const Room scratch(workspace, sizes.scratch);
    plan.forward(lowered.by_token(write(output), head_size), saved.bytes(), scratch.in(context));
    if (seen != nullptr) cap_positions(lowered.problem, *seen);

    on_backward(output, [call = std::move(*this), y = detail_state(output).values, workspace, context, saved,
                         sizes](const Values<Backend>& dy) {
      const Lowering<Backend> again = call.lower(workspace, true);
      const Room room(workspace, sizes.scratch);
      kernel::backward(again.problem, again.by_token(y.view(), call.head_size),
                       again.by_token(dy.view(), call.head_size), saved.bytes(), again.gradients,
                       room.in(context));
    });
    return output;
  }

 private:
  struct Room {
    Buffer<std::byte, Backend> buffer;

    Room(const Workspace<Backend>& workspace, std::size_t count) {
      if (count > 0) buffer = workspace.template allocate<std::byte>(1, static_cast<Index>(count));
    }
    kernel::Bytes bytes() const { return {buffer.data(), static_cast<std::size_t>(buffer.size())}; }
    /// As the scratch, on the thread's present stream.
    kernel::Context in(kernel::Context context) const {
      context.scratch = bytes();
      context.stream = Backend::kernel_context().stream;
      context.tiles = Backend::kernel_context().tiles;
      return context;
    }
  };

  Lowering<Backend> lower(const Workspace<Backend>& workspace, bool backward) const {
    Lowering<Backend> lowered(layout, heads, head_size, workspace, backward);
    kernel::ProblemOn<Backend>& problem = lowered.problem;
    lowered.gradients.queries =
        lowered.place(problem.queries, "attention", "queries", queries, Per::query, 0);
    lowered.gradients.keys =
        lowered.place(problem.keys, "attention", "keys", keys, Per::key, problem.queries.shape.size);
    lowered.gradients.values =
        lowered.place(problem.values, "attention", "values", values, Per::key, head_size);
    problem.causal = mask.causal;
    problem.window = mask.window;
    problem.scale = scale;
    if (dropout.keys) problem.dropout = {dropout.rate, {dropout.keys.data(), dropout.keys.size()}};
    problem.query_positions = lowered.list(query_positions);
    problem.key_positions = lowered.list(key_positions);
    for (const auto& [term] : terms) lowered.add(term);
    if constexpr (Engine<Backend>::has_tiles) FusedRules<Backend>::join(problem.terms);
    return lowered;
  }

  /// Of several counting terms, the first is the one seen.
  void reveal(Lowering<Backend>& lowered, const Workspace<Backend>& workspace, Seen<Backend>& seen) const {
    const auto window = [&](Values<Backend>& to) {
      return lowered.by_pair(to = workspace.zeros(heads * layout.query_rows(), layout.most_keys()));
    };
    lowered.problem.weights = window(seen.weights);
    const auto counting =
        std::find_if(terms.begin(), terms.end(), [](const Term<Backend>& term) { return term.data.counts; });
    for (kernel::Term<Backend>& term : lowered.problem.terms) {
      if (counting == terms.end() || seen.gates || term.rule.rule != counting->data.form.rule.rule) continue;
      term.steps = window(seen.gates);
      term.sums = window(seen.positions);
    }
  }

  static void cap_positions(const kernel::ProblemOn<Backend>& problem, Seen<Backend>& seen) {
    for (const kernel::Term<Backend>& term : problem.terms) {
      if (!term.sums || term.inputs[0].kind != InputKind::query_curve) continue;
      const auto capped = minimum(constant<Backend>(seen.positions),
                                  static_cast<double>(term.inputs[0].second.shape.tokens - 1));
      seen.positions = detail_state(capped).values;
    }
  }

  /// Puts the terms that only add before the other rules, and does with ordinary operations what needs no
  /// kernel.
  void prepare_terms() {
    const auto count = [&](TermRole role) {
      return std::count_if(terms.begin(), terms.end(),
                           [&](const Term<Backend>& term) { return term.data.role == role; });
    };
    const Index walks = count(TermRole::walk);
    require(walks <= 1 && count(TermRole::sink) <= 1,
            "attention takes one rank_one_walk and one sink_logit at most, got ", walks, " and ",
            count(TermRole::sink));
    Terms<Backend> ordered;
    std::size_t leftover = 0;  // its place in `ordered`, plus one
    for (const bool adding : {true, false}) {
      for (auto& [term] : terms) {
        if (adding != (!term.form.rule.rule || term.form.rule.additive)) continue;
        if (term.causal_only && !mask.causal)
          throw OtherKind(to_text(term.name, " is defined for causal attention only, but causal is false"));
        if (term.role == TermRole::factors) {
          require(walks == 0 || term.tensors[1].cols() <= 1,
                  "content_factors on the keys' channels (xpos) cannot go with rank_one_walk (path): the "
                  "walk mixes the channels, so the scores would depend on how the factors are split");
          queries = scaled("queries", queries, term.tensors[0]);
          keys = scaled("keys", keys, term.tensors[1]);
        } else if (term.role == TermRole::leftover && leftover > 0) {
          ordered[leftover - 1].data.tensors[0] = ordered[leftover - 1].data.tensors[0] + term.tensors[0];
        } else {
          ordered.push_back({term.form.kind == TermKind::key_table ? with_products(term) : term});
          if (term.role == TermRole::leftover) leftover = ordered.size();
        }
      }
    }
    terms = std::move(ordered);
  }

  Tensor<Backend> scaled(const char* name, const Tensor<Backend>& x, const Tensor<Backend>& factor) const {
    if (!factor) return x;
    const Index size = queries.cols() / heads;
    require(factor.rows() == x.rows() &&
                (factor.cols() == 1 || factor.cols() == size || factor.cols() == x.cols()),
            "content_factors: the ", name, " are ", x.shape(), " in heads of ", size,
            ", but their factor is ", factor.shape());
    return x *
           (factor.cols() == 1 ? factor : repeat_columns(factor, x.cols() / factor.cols(), factor.cols()));
  }

  /// A key_table with each key's products in place of the table: [key rows, heads * the rows in use].
  TermData<Backend> with_products(const TermData<Backend>& term) const {
    const Tensor<Backend>&own_keys = term.tensors[0], &table = term.tensors[1];
    require(own_keys && own_keys.shape() == values.shape(), "key_table: the keys must be ", values.shape(),
            ", got ", own_keys.shape());
    require(table.cols() == head_size || table.cols() == heads * head_size, "key_table: the table needs ",
            head_size, " columns, or ", heads * head_size, " for ", heads, " heads; got ", table.cols());
    PairMap map = *term.pairs;
    const Index first = *std::min_element(map.rows.begin(), map.rows.end());
    const Index count = *std::max_element(map.rows.begin(), map.rows.end()) + 1 - first;
    for (Index& row : map.rows) row -= first;
    const Index sets = table.cols() / head_size;
    Indices channels;
    for (Index n = 0; n < head_size * heads; ++n)
      channels.push_back(n % heads % sets * head_size + n / heads);
    const auto used = transpose(slice(table, first, 0, {count, table.cols()}));
    const auto by_head = repeat_columns(own_keys, heads * head_size / own_keys.cols(), head_size);
    const auto products = linear(by_head, reshape(take_rows(used, channels), {head_size, heads * count}),
                                 Tensor<Backend>{}, heads);
    return {term.name, {products}, term.form, term.role, std::make_shared<const PairMap>(std::move(map))};
  }
};

}  // namespace attnpos::detail
