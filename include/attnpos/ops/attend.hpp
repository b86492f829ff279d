#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "attnpos/backend/attention_problem.hpp"
#include "attnpos/ops/dropout.hpp"
#include "attnpos/ops/terms.hpp"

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

  Tensor<Backend> run(Seen<Backend>* seen) && {
    std::vector<Tensor<Backend>> inputs{queries, keys, values};
    for (const auto& [term] : terms) {
      check(term);
      inputs.insert(inputs.end(), {term.table, term.queries, term.second});
    }
    auto output = result(inputs, {queries.rows(), heads * head_size});
    const auto workspace = workspace_of(output);
    Lowering forward{*this, workspace, false, seen};
    AttentionProblem<Backend> problem = forward.problem();
    const Index notes = output.tracked() ? Backend::worth_remembering(problem) : 0;
    const auto remembered = notes > 0 ? workspace.allocate(1, notes) : Values<Backend>{};
    problem.remembered = remembered.view();
    Backend::attend(workspace, problem, write(output));
    on_backward(output, [call = std::move(*this), workspace, remembered](const Values<Backend>& gradient) {
      Lowering backward{call, workspace, true, nullptr};
      AttentionProblem<Backend> again = backward.problem();
      again.remembered = remembered.view();
      Backend::attend_backward(workspace, again, gradient.view());
    });
    return output;
  }

 private:
  void check(const TermData<Backend>& term) const {
    const auto per_head = [&](const char* name, Index cols, Index size) {
      require(cols == size || cols == heads * size, name, ": the table needs ", size, " columns, or ",
              heads * size, " for ", heads, " heads; got ", cols);
    };
    const auto causal = [&](const char* name) {
      require(mask.causal, name, " is defined for causal attention only, but causal is false");
    };
    require(static_cast<bool>(term.table), "a term was given an absent tensor");
    const Shape per_query{queries.rows(), heads * head_size};
    require(!term.queries || term.queries.shape() == per_query, "a term's queries must be ", per_query,
            ", got ", term.queries.shape());
    require(!term.pairs || (std::ssize(term.pairs->query_codes) == layout.query_rows() &&
                            std::ssize(term.pairs->key_codes) == layout.most_keys()),
            "a term's PairIndex was made for another batch");
    switch (term.kind) {
      case TermKind::pair_table:
        return per_head("pair_table", term.table.rows(), 1);
      case TermKind::query_table:
        return per_head("query_table", term.table.cols(), head_size);
      case TermKind::span_sum:
        causal("span_sum");
        require(term.table.rows() == keys.rows(), "span_sum: ", keys.rows(), " keys, but the steps are ",
                term.table.shape());
        return per_head("span_sum", term.table.cols(), 1);
      case TermKind::counted_table:
        require(term.table.rows() > 0, "counted_table: the table has no rows");
        per_head("counted_table", term.table.cols(), head_size);
        break;
      case TermKind::counted_slope:
        require(term.table.rows() == 1, "counted_slope: the slopes are one row, got ", term.table.shape());
        per_head("counted_slope", term.table.cols(), 1);
        break;
    }
    causal("counting");
    require(!term.second || term.second.shape() == values.shape(), "gate keys must be ", values.shape(),
            " like the keys, got ", term.second.shape());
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
      for (const auto& [term] : call.terms) lowered.terms.push_back(lower(term));
      return lowered;
    }

    KernelTerm<Backend> lower(const TermData<Backend>& term) {
      const Operand<Backend> table = operand(term.table);
      if (term.kind == TermKind::span_sum) return SpanTerm<Backend>{table};
      if (term.pairs) {
        const PairCodes<Backend> codes{keep(workspace.upload(term.pairs->query_codes)),
                                       keep(workspace.upload(term.pairs->key_codes))};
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
      return {read(x), x.tracked() ? gradient_sum(x) : keep(workspace.zeros(x.rows(), x.cols()))};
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
