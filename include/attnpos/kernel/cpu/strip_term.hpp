#pragma once

#include "attnpos/kernel/cpu/panel.hpp"
#include "attnpos/kernel/rules/interval.hpp"

namespace attnpos::detail {
namespace cpu::inline ATTNPOS_ISA {

/// A term's work on one strip, in the order of the calls. The backward pass repeats the first stage,
/// and the second unless the weights were saved.
template <class S>
class StripTerm {
 public:
  StripTerm() = default;
  StripTerm(const StripTerm&) = delete;
  StripTerm& operator=(const StripTerm&) = delete;
  virtual ~StripTerm() = default;

  virtual void begin(const Head&) {}

  /// About how often this pass will call `strip.ahead.step`, apart from its products.
  virtual Index lookahead_steps(const Strip<S>&) const { return 0; }

  /// No term has touched `scores` yet.
  virtual void read_content(const Strip<S>&, Lanes<S> /*scores*/) {}
  /// Masked pairs may get any value.
  virtual void add_scores(const Strip<S>&, Lanes<S> /*scores*/) {}
  /// After that: the running sums of the queries that see a key which was visited.
  virtual Interval<S> sum_at(const Strip<S>&, Index /*key*/, int /*side*/) const { return 0; }
  virtual void add_output(const Strip<S>&, Lanes<S> /*weights*/, Lanes<S> /*output*/) {}

  virtual void add_output_backward(const Strip<S>&, Lanes<S> /*weights*/, const Tile<S>& /*output_gradient*/,
                                   Lanes<S> /*weights_gradient*/) {}
  /// The gradient is exactly 0 for masked pairs and spare lanes.
  virtual void add_scores_backward(const Strip<S>&, Lanes<S> /*scores_gradient*/) {}
  virtual void read_content_backward(const Strip<S>&, Lanes<S> /*content_gradient*/) {}

  /// Once a task's last head is done.
  virtual void end() {}
};

/// What a term is made from.
template <class S>
struct TermStart {
  Resources<S>& resources;
  const kernel::Term<Cpu<S>>& term;
  Tile<S>& queries;  // of the content scores
  Panel<S>& keys;
  bool first;  // no term comes before it
};

}  // namespace cpu::inline ATTNPOS_ISA

template <class S>
struct TermCode<Cpu<S>> {
  cpu::StripTerm<S>* (*start)(const cpu::TermStart<S>&);
};

}  // namespace attnpos::detail
