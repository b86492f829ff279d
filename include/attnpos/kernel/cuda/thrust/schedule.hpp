#pragma once

#include <optional>

#include "attnpos/kernel/cuda/staging.hpp"
#include "attnpos/kernel/cuda/thrust/worker.hpp"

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
class StripPlan {
 public:
  explicit StripPlan(Call<Cuda<S>>& call) : call_(call), staging_(call) {
    const Sequences& all = call.sequences;
    if (all.count == 0 || all.queries.most == 0) return;
    const Index columns = call.given.context.score_block_bytes / Index{sizeof(S)} / (call.heads * tallest());
    lanes_ = clamped<Index>(columns, 1, all.queries.most);
    group_ = clamped<Index>(columns / larger(lanes_, call.output.shape.size), 1, all.count);
    resources_.emplace(Resources<S>{call, group_ * call.heads, lanes_, all.keys.most});
    worker_.emplace(*resources_);
  }

  void run() {
    const Sequences& all = call_.sequences;
    staging_.start();
    Strip strip{all, call_.heads, lanes_, call_.given.context.stream, call_.given.context.tf32};
    for (Index first = 0; worker_ && first < all.count; first += group_) {
      strip.sequences = {first, smaller(first + group_, all.count)};
      worker_->begin(strip);
      for (strip.first_query = 0; strip.first_query < all.queries.most; strip.first_query += lanes_) {
        strip.keys = keys_seen(strip);
        worker_->run(strip);
      }
      worker_->end(strip);
    }
    staging_.finish();
  }

 private:
  /// Of a strip's matrices: the keys, or a table.
  Index tallest() const {
    Index rows = larger<Index>(1, call_.sequences.keys.most);
    call_.for_each_term([&](const kernel::Term<Cuda<S>>& term) {
      for (const kernel::Input& input : term.inputs) {
        if (input.kind == InputKind::query_curve) rows = larger(rows, input.second.shape.tokens);
        if (input.kind == InputKind::head_curve && term.kind == TermKind::rule)
          rows = larger(rows, input.first.shape.size);
      }
    });
    return rows;
  }

  Call<Cuda<S>>& call_;
  Staging<S> staging_;
  Index lanes_ = 0, group_ = 0;
  std::optional<Resources<S>> resources_;
  std::optional<StripWorker<S>> worker_;
};

}  // namespace attnpos::detail::gpu
