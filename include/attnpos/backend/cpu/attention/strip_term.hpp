#pragma once

#include "attnpos/backend/cpu/attention/operands.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

/// A term's work on one strip, in the order of the calls. The backward pass repeats the first stage,
/// and the second unless the weights were saved.
template <class S>
class StripTerm {
 public:
  StripTerm() = default;
  StripTerm(const StripTerm&) = delete;
  StripTerm& operator=(const StripTerm&) = delete;
  virtual ~StripTerm() = default;

  virtual void begin(const Head& head) = 0;

  /// About how often this pass will call `strip.ahead.step`, apart from its products.
  virtual Index lookahead_steps(const Strip<S>&) const { return 0; }

  /// Takes the rows that it saves for this strip, and gives those after them.
  virtual Lanes<S> take_saved(Lanes<S> rows) { return rows; }

  /// No term has touched `scores` yet.
  virtual void read_content(const Head&, const Strip<S>&, Lanes<S> /*scores*/) {}
  /// Masked pairs may get any value.
  virtual void add_scores(const Strip<S>&, Lanes<S> scores) = 0;
  virtual void add_output(const Strip<S>&, Lanes<S> /*weights*/, Lanes<S> /*output*/) {}

  virtual void add_output_backward(const Strip<S>&, Lanes<S> /*weights*/, const Tile<S>& /*output_gradient*/,
                                   Lanes<S> /*weights_gradient*/) {}
  /// The gradient is exactly 0 for masked pairs and spare lanes.
  virtual void add_scores_backward(const Strip<S>&, Lanes<S> scores_gradient) = 0;
  virtual void read_content_backward(const Strip<S>&, Lanes<S> /*content_gradient*/) {}

  virtual void end() {}
};

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
