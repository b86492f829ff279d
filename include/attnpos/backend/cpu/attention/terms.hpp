#pragma once

#include <memory>
#include <variant>

#include "attnpos/backend/cpu/attention/count_term.hpp"
#include "attnpos/backend/cpu/attention/key_term.hpp"
#include "attnpos/backend/cpu/attention/leftover_term.hpp"
#include "attnpos/backend/cpu/attention/pair_term.hpp"
#include "attnpos/backend/cpu/attention/query_term.hpp"
#include "attnpos/backend/cpu/attention/rule_term.hpp"
#include "attnpos/backend/cpu/attention/span_term.hpp"
#include "attnpos/backend/cpu/attention/walk_term.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// What a TermKernel points to.
template <class S>
using StartStrips = std::unique_ptr<StripTerm<S>> (*)(Resources<S>&, const KernelTerm<Cpu<S>>&,
                                                      const Tile<S>& queries, Panel<S>& keys);

template <class S, TermKind Kind>
std::unique_ptr<StripTerm<S>> start_strips(Resources<S>& r, const KernelTerm<Cpu<S>>& term,
                                           [[maybe_unused]] const Tile<S>& queries,
                                           [[maybe_unused]] Panel<S>& keys) {
  using B = Cpu<S>;
  StripTerm<S>* strips = nullptr;
  if constexpr (Kind == TermKind::pair_table) strips = new PairStrips<S>(r, std::get<PairTerm<B>>(term));
  if constexpr (Kind == TermKind::query_table)
    strips = new QueryStrips<S>(r, std::get<QueryTerm<B>>(term), queries);
  if constexpr (Kind == TermKind::counted_table)
    strips = new CountedTableStrips<S>(r, std::get<CountTerm<B>>(term), queries);
  if constexpr (Kind == TermKind::counted_slope)
    strips = new CountedSlopeStrips<S>(r, std::get<CountTerm<B>>(term));
  if constexpr (Kind == TermKind::span_sum) strips = new SpanStrips<S>(r, std::get<SpanTerm<B>>(term));
  if constexpr (Kind == TermKind::key_table) strips = new KeyStrips<S>(r, std::get<KeyTerm<B>>(term));
  if constexpr (Kind == TermKind::walk)
    strips = new WalkStrips<S>(r, std::get<WalkTerm<B>>(term), queries, keys);
  if constexpr (Kind == TermKind::leftover)
    strips = new LeftoverStrips<S>(r, std::get<LeftoverTerm<B>>(term));
  if constexpr (Kind == TermKind::rule) strips = new RuleStrips<S>(r, std::get<RuleTerm<B>>(term), queries);
  return std::unique_ptr<StripTerm<S>>(strips);
}

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
