#pragma once

#include <memory>
#include <variant>

#include "attnpos/backend/cuda/attention/count_term.hpp"
#include "attnpos/backend/cuda/attention/key_term.hpp"
#include "attnpos/backend/cuda/attention/leftover_term.hpp"
#include "attnpos/backend/cuda/attention/pair_term.hpp"
#include "attnpos/backend/cuda/attention/query_term.hpp"
#include "attnpos/backend/cuda/attention/rule_term.hpp"
#include "attnpos/backend/cuda/attention/span_term.hpp"
#include "attnpos/backend/cuda/attention/walk_term.hpp"
#include "attnpos/backend/cuda/tiles/call.hpp"

namespace attnpos::detail::gpu {

template <class S>
struct TermKernels {
  std::unique_ptr<StripTerm<S>> (*start_strips)(Resources<S>&, const KernelTerm<Cuda<S>>&);
  TileKernels (*counting_tiles)(bool with_gate_keys) = nullptr;
};

template <class S>
TermKernels<S> kernels_of(TermKernel kernel) {
  return reinterpret_cast<TermKernels<S> (*)()>(kernel)();
}

template <class S, TermKind Kind>
std::unique_ptr<StripTerm<S>> start_strips([[maybe_unused]] Resources<S>& r,
                                           const KernelTerm<Cuda<S>>& term) {
  using B = Cuda<S>;
  StripTerm<S>* strips = nullptr;
  if constexpr (Kind == TermKind::pair_table) strips = new PairStrips<S>(r, std::get<PairTerm<B>>(term));
  if constexpr (Kind == TermKind::query_table) strips = new QueryStrips<S>(r, std::get<QueryTerm<B>>(term));
  if constexpr (Kind == TermKind::counted_table || Kind == TermKind::counted_slope)
    strips = new CountStrips<S>(r, std::get<CountTerm<B>>(term));
  if constexpr (Kind == TermKind::span_sum) strips = new SpanStrips<S>(r, std::get<SpanTerm<B>>(term));
  if constexpr (Kind == TermKind::key_table) strips = new KeyStrips<S>(std::get<KeyTerm<B>>(term));
  if constexpr (Kind == TermKind::walk) strips = new WalkStrips<S>(r, std::get<WalkTerm<B>>(term));
  if constexpr (Kind == TermKind::leftover) strips = new LeftoverStrips<S>(std::get<LeftoverTerm<B>>(term));
  if constexpr (Kind == TermKind::rule) strips = new RuleStrips<S>(r, std::get<RuleTerm<B>>(term));
  return std::unique_ptr<StripTerm<S>>(strips);
}

template <class Counting, class Gated>
TileKernels counting_tiles(bool with_gate_keys) {
  return with_gate_keys ? tile_kernels<Gated>() : tile_kernels<Counting>();
}

/// What a TermKernel points to.
template <class S, TermKind Kind>
TermKernels<S> term_kernels() {
  TermKernels<S> kernels{start_strips<S, Kind>};
  if constexpr (Kind == TermKind::counted_table && std::is_same_v<S, float>)
    kernels.counting_tiles = counting_tiles<CountingBound, GatedCountingBound>;
  return kernels;
}

}  // namespace attnpos::detail::gpu
