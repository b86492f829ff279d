#pragma once

#include "attnpos/backend/cuda/attention/operands.hpp"

namespace attnpos::detail::gpu {

/// The stages of cpu::StripTerm. `begin` and `end` enclose all the strips of a group of sequences.
template <class S>
class StripTerm {
 public:
  StripTerm() = default;
  StripTerm(const StripTerm&) = delete;
  StripTerm& operator=(const StripTerm&) = delete;
  virtual ~StripTerm() = default;

  virtual void begin(const Strip<S>&) {}
  virtual void read_content(const Strip<S>&, Matrices<S> /*scores*/) {}
  virtual void add_scores(const Strip<S>&, Matrices<S> scores) = 0;
  virtual void add_output(const Strip<S>&, Matrices<S> /*weights*/, const Tile<S>& /*output*/) {}
  virtual void add_output_backward(const Strip<S>&, Matrices<S> /*weights*/,
                                   const Tile<S>& /*output_gradient*/, Matrices<S> /*weights_gradient*/) {}
  virtual void add_scores_backward(const Strip<S>&, Matrices<S> scores_gradient) = 0;
  virtual void read_content_backward(const Strip<S>&, Matrices<S> /*content_gradient*/) {}
  virtual void end(const Strip<S>&) {}
};

}  // namespace attnpos::detail::gpu
