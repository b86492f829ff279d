#pragma once

#include <algorithm>

#include "attnpos/backend/cuda/attention/worker.hpp"

namespace attnpos::detail::gpu {

/// The rows of the tallest matrix in a strip: the keys, or a table.
template <class S>
Index tallest(const AttentionProblem<Cuda<S>>& problem) {
  Index rows = larger<Index>(1, problem.layout->most_keys());
  for (const auto& term : problem.terms) {
    if (const auto* query = std::get_if<QueryTerm<Cuda<S>>>(&term))
      rows = larger(rows, query->key_table.value.rows);
    if (const auto* count = std::get_if<CountTerm<Cuda<S>>>(&term))
      rows = larger(rows, count->table.value.rows);
    if (const auto* rule = std::get_if<RuleTerm<Cuda<S>>>(&term)) {
      for (const auto& input : rule->inputs) {
        if (input.kind == RuleInputKind::query_curve) rows = larger(rows, input.second.value.rows);
      }
    }
  }
  return rows;
}

/// The keys that any query of the strip sees; products skip the others.
template <class S>
Range keys_seen(const Layout& layout, const Strip<S>& strip) {
  Range keys{layout.key_rows(), 0};
  for (Index s = strip.sequences.begin; s < strip.sequences.end; ++s) {
    for (Index q = strip.first_query; q < smaller(strip.first_query + strip.lanes, layout.query_count(s));
         ++q) {
      const Range seen =
          strip.mask.visible(layout.query_positions()[layout.query_offsets()[s] + q], layout.key_count(s));
      if (seen.size() > 0) keys = {smaller(keys.begin, seen.begin), larger(keys.end, seen.end)};
    }
  }
  return keys.size() > 0 ? keys : Range{};
}

/// The forward pass if `output` is present, else the backward pass. A strip takes as many queries, and
/// then as many sequences, as fit in a block of scores.
template <class S>
void attend(const Workspace<Cuda<S>>& workspace, const AttentionProblem<Cuda<S>>& problem, Rows<S> output,
            ConstRows<S> output_gradient) {
  const Layout& layout = *problem.layout;
  const auto most_queries = [&](Range sequences) {
    Index most = 0;
    for (Index s = sequences.begin; s < sequences.end; ++s) most = larger(most, layout.query_count(s));
    return most;
  };
  if (layout.query_rows() == 0) return;
  const Index columns =
      cuda_score_block_bytes / static_cast<Index>(sizeof(S)) / (problem.heads * tallest(problem));
  const Index lanes = std::clamp<Index>(columns, 1, most_queries({0, layout.sequences()}));
  const Index group = std::clamp<Index>(columns / larger(lanes, problem.head_size), 1, layout.sequences());

  Resources<S> resources{problem, workspace, group * problem.heads, lanes, layout.most_keys()};
  StripWorker<S> worker(resources, output, output_gradient);
  const auto query_offsets = workspace.upload(layout.query_offsets());
  const auto key_offsets = workspace.upload(layout.key_offsets());
  const auto positions = workspace.upload(layout.query_positions());
  Strip<S> strip{query_offsets.view(),
                 key_offsets.view(),
                 positions.view(),
                 problem.mask,
                 problem.heads,
                 layout.query_rows(),
                 lanes};
  for (Index first = 0; first < layout.sequences(); first += group) {
    strip.sequences = {first, smaller(first + group, layout.sequences())};
    if (most_queries(strip.sequences) == 0) continue;
    worker.begin(strip);
    for (strip.first_query = 0; strip.first_query < most_queries(strip.sequences);
         strip.first_query += lanes) {
      strip.keys = keys_seen(layout, strip);
      worker.run(strip);
    }
    worker.end(strip);
  }
}

}  // namespace attnpos::detail::gpu
