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

namespace attnpos::detail::gpu {

/// What a TermKernel points to.
template <class S>
using StartStrips = std::unique_ptr<StripTerm<S>> (*)(Resources<S>&, const KernelTerm<Cuda<S>>&);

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

}  // namespace attnpos::detail::gpu
