#pragma once

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "attnpos/backend/attention_problem.hpp"
#include "attnpos/ops/binary.hpp"
#include "attnpos/ops/broadcast.hpp"
#include "attnpos/ops/dropout.hpp"
#include "attnpos/ops/linear.hpp"
#include "attnpos/ops/term_checks.hpp"

namespace attnpos::detail {

/// Each is [heads * query rows, most keys]; the last two stay absent without a counting term.
template <class Backend>
struct Seen {
  Values<Backend> weights, gates, positions;
};

/// softmax(scale q k^T + terms) v over a layout, as one differentiable operation.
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
  Values<Backend> query_positions = {}, key_positions = {};  // for rules, as in RuleTerm

  Tensor<Backend> run(Seen<Backend>* seen) && {
    prepare_terms();
    std::vector<Tensor<Backend>> inputs{queries, keys, values};
    for (const auto& [term] : terms) {
      inputs.insert(inputs.end(), {term.table, term.queries, term.second});
      for (const auto& input : term.inputs) inputs.insert(inputs.end(), {input.first, input.second});
    }
    auto output = result(inputs, {queries.rows(), heads * head_size});
    const auto workspace = workspace_of(output);
    Lowering forward{*this, workspace, false, seen};
    AttentionProblem<Backend> problem = forward.problem();
    const Index notes = output.tracked() ? Backend::worth_saving(problem) : 0;
    const auto saved = notes > 0 ? workspace.allocate(1, notes) : Values<Backend>{};
    problem.saved = saved.view();
    Backend::attend(workspace, problem, write(output));
    on_backward(output, [call = std::move(*this), workspace, saved](const Values<Backend>& gradient) {
      Lowering backward{call, workspace, true, nullptr};
      AttentionProblem<Backend> again = backward.problem();
      again.saved = saved.view();
      Backend::attend_backward(workspace, again, gradient.view());
    });
    return output;
  }

 private:
  /// The walk makes the scores, then terms add to them, and then the other rules follow as they are listed.
  static int stage(const TermData<Backend>& term) {
    if (term.kind == TermKind::walk) return 0;
    if (term.kind == TermKind::sink || term.kind == TermKind::leftover) return 3;
    return term.rule && !term.rule->additive ? 2 : 1;
  }

  /// Checks the terms, puts them in order, and does with ordinary operations what needs no kernel.
  void prepare_terms() {
    const TermChecks<Backend> check{layout,          heads,        head_size,     mask.causal,
                                    queries.shape(), keys.shape(), values.shape()};
    Terms<Backend> ordered;
    Index walks = 0;
    Index sinks = 0;
    for (int next = 0; next <= 3; ++next) {
      for (auto& [term] : terms) {
        if (stage(term) != next) continue;
        check(term);
        walks += term.kind == TermKind::walk ? 1 : 0;
        sinks += term.kind == TermKind::sink ? 1 : 0;
        if (term.kind == TermKind::factors) {
          require(walks == 0 || term.second.cols() <= 1,
                  "content_factors on the keys' channels (xpos) cannot go with rank_one_walk (path): the "
                  "walk mixes "
                  "the channels, so the scores would depend on how the factors are split");
          queries = scaled(queries, term.table);
          keys = scaled(keys, term.second);
        } else {
          ordered.push_back({term.kind == TermKind::key_table ? with_products(term) : term});
        }
      }
    }
    terms = std::move(ordered);
    require(walks <= 1 && sinks <= 1, "attention takes one rank_one_walk and one sink_logit at most, got ",
            walks, " and ", sinks);
    require(sinks == 0 || weights() == Weights::softmax,
            "sink_logit needs a softmax, but a rule has Weights::exp");
  }

  Weights weights() const {
    const auto exponential = [](const Term<Backend>& term) {
      return term.data.rule && term.data.rule->weights == Weights::exp;
    };
    return std::any_of(terms.begin(), terms.end(), exponential) ? Weights::exp : Weights::softmax;
  }

  static Tensor<Backend> scaled(const Tensor<Backend>& x, const Tensor<Backend>& factor) {
    if (!factor) return x;
    return x *
           (factor.cols() == 1 ? factor : repeat_columns(factor, x.cols() / factor.cols(), factor.cols()));
  }

  /// A key_table with each key's products in place of the table: [key rows, heads * the rows in use].
  TermData<Backend> with_products(const TermData<Backend>& term) const {
    PairMap map = *term.pairs;
    const Index first = *std::min_element(map.rows.begin(), map.rows.end());
    const Index count = *std::max_element(map.rows.begin(), map.rows.end()) + 1 - first;
    for (Index& row : map.rows) row -= first;
    const Index sets = term.table.cols() / head_size;
    Indices channels;
    for (Index n = 0; n < head_size * heads; ++n)
      channels.push_back(n % heads % sets * head_size + n / heads);
    const auto used = transpose(slice(term.table, first, 0, {count, term.table.cols()}) * term.scale);
    const auto by_head = repeat_columns(term.second, heads * head_size / term.second.cols(), head_size);
    return {.table = linear(by_head, reshape(take_rows(used, channels), {head_size, heads * count}),
                            Tensor<Backend>{}, heads),
            .pairs = std::make_shared<const PairMap>(std::move(map)),
            .kind = term.kind,
            .kernel = term.kernel};
  }

  /// Turns tensors into a backend's views, and owns what they need for one pass.
  struct Lowering {
    const FusedAttention& call;
    Workspace<Backend> workspace;
    bool backward;
    Seen<Backend>* seen;
    std::vector<std::shared_ptr<void>> memory = {};

    AttentionProblem<Backend> problem() {
      AttentionProblem<Backend> lowered{&call.layout,
                                        call.heads,
                                        call.head_size,
                                        call.mask,
                                        scalar(call.scale),
                                        operand(call.queries),
                                        operand(call.keys),
                                        operand(call.values),
                                        {},
                                        call.dropout.mask(),
                                        window(&Seen<Backend>::weights)};
      lowered.weights = call.weights();
      for (const auto& [term] : call.terms) {
        if (term.kind == TermKind::sink) {
          lowered.sink = operand(term.table);
        } else {
          lowered.terms.push_back(lower(term));
          lowered.term_kernels.push_back(term.kernel);
        }
      }
      return lowered;
    }

    KernelTerm<Backend> lower(const TermData<Backend>& term) {
      if (term.rule) {
        RuleTerm<Backend> rule{term.rule.get(), {}, call.query_positions.view(), call.key_positions.view()};
        for (const auto& input : term.inputs)
          rule.inputs.push_back(
              {input.kind, operand(input.first), operand(input.second), scalar(input.scale)});
        return rule;
      }
      const Operand<Backend> table = operand(term.table);
      if (term.kind == TermKind::walk) return WalkTerm<Backend>{table, operand(term.second)};
      if (term.kind == TermKind::leftover) return LeftoverTerm<Backend>{table};
      if (term.kind == TermKind::span_sum) return SpanTerm<Backend>{table};
      if (term.pairs) {
        const PairCodes<Backend> codes{keep(workspace.upload(term.pairs->query_codes)),
                                       keep(workspace.upload(term.pairs->key_codes)), term.pairs->by_row};
        if (term.kind == TermKind::key_table)
          return KeyTerm<Backend>{table, codes, keep(workspace.upload(term.pairs->rows))};
        if (term.kind == TermKind::pair_table) return PairTerm<Backend>{table, codes};
        return QueryTerm<Backend>{operand(term.queries),
                                  table,
                                  operand(term.second),
                                  codes,
                                  keep(workspace.upload(term.pairs->rows)),
                                  scalar(term.scale)};
      }
      const bool slope = term.kind == TermKind::counted_slope;
      return CountTerm<Backend>{operand(term.queries),
                                operand(term.second),
                                slope ? Operand<Backend>{} : table,
                                slope ? table : Operand<Backend>{},
                                scalar(term.scale),
                                window(&Seen<Backend>::gates),
                                window(&Seen<Backend>::positions)};
    }

    /// Kernels write every gradient; that of a constant is thrown away.
    Operand<Backend> operand(const Tensor<Backend>& x) {
      if (!x || !backward) return {read(x), {}};
      return {read(x), x.tracked() ? gradient_sum(x) : keep(workspace.zeros(x.rows(), x.cols())),
              x.tracked()};
    }

    /// Of several counting terms, the first is the one seen.
    View<Backend> window(Values<Backend> Seen<Backend>::*which) {
      if (seen == nullptr || seen->*which) return {};
      return (seen->*which = workspace.zeros(call.heads * call.layout.query_rows(), call.layout.most_keys()))
          .view();
    }

    template <class T>
    BasicView<T, Backend> keep(const Buffer<T, Backend>& buffer) {
      memory.push_back(buffer.memory);
      return buffer.view();
    }

    static auto scalar(double x) { return static_cast<typename Backend::Scalar>(x); }
  };
};

}  // namespace attnpos::detail
