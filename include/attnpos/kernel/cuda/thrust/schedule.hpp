#pragma once

#include "attnpos/kernel/cuda/thrust/worker.hpp"
#include "attnpos/kernel/staging.hpp"

namespace attnpos::detail::gpu {

/// The keys that any query of the strip may see; products skip the others. Lengths and places are the
/// device's secret.
inline Range keys_seen(const Strip& strip) {
  const Sequences& all = strip.all;
  if (all.places || all.keys.offsets || all.keys.lengths || all.queries.lengths) return {0, all.keys.most};
  const Index first = all.keys.most - all.queries.most + strip.first_query;
  const Range keys{all.mask.first_key(first), all.mask.end_key(first + strip.lanes - 1, all.keys.most)};
  return keys.size() > 0 ? keys : Range{};
}

/// A strip takes as many queries, and then as many sequences, as fit in a block of scores.
template <class S>
void attend_by_strips(Call<Cuda<S>>& call) {
  const kernel::Context& context = call.given.context;
  const Staging<Cuda<S>, OnStream> staging(call, {context.stream});
  const Sequences& all = call.sequences;
  if (all.count == 0 || all.queries.most == 0) return staging.finish();
  Index tallest = larger<Index>(1, all.keys.most);  // of a strip's matrices: the keys, or a table
  call.for_each_term([&](const kernel::Term<Cuda<S>>& term) {
    for (const kernel::Input& input : term.inputs) {
      if (input.kind == InputKind::query_curve) tallest = larger(tallest, input.second.shape.tokens);
      if (input.kind == InputKind::head_curve && term.kind == TermKind::rule)
        tallest = larger(tallest, input.first.shape.size);
    }
  });
  const Index columns = context.score_block_bytes / Index{sizeof(S)} / (call.heads * tallest);
  const Index lanes = clamped<Index>(columns, 1, all.queries.most);
  const Index group = clamped<Index>(columns / larger(lanes, call.output.shape.size), 1, all.count);

  Resources<S> resources{call, group * call.heads, lanes, all.keys.most};
  StripWorker<S> worker(resources);
  Strip strip{all, call.heads, lanes, context.stream, context.tf32};
  for (Index first = 0; call.runs() && first < all.count; first += group) {
    strip.sequences = {first, smaller(first + group, all.count)};
    worker.begin(strip);
    for (strip.first_query = 0; strip.first_query < all.queries.most; strip.first_query += lanes) {
      strip.keys = keys_seen(strip);
      worker.run(strip);
    }
    worker.end(strip);
  }
  staging.finish();
}

}  // namespace attnpos::detail::gpu
