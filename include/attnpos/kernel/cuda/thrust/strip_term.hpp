#pragma once

#include "attnpos/kernel/cuda/thrust/operands.hpp"

namespace attnpos::detail::gpu {

/// The stages of cpu::StripTerm. `begin` and `end` enclose all the strips of a group of sequences.
template <class S>
class StripTerm {
 public:
  StripTerm() = default;
  StripTerm(const StripTerm&) = delete;
  StripTerm& operator=(const StripTerm&) = delete;
  virtual ~StripTerm() = default;

  virtual void begin(const Strip&) {}
  virtual void read_content(const Strip&, Matrices<S> /*scores*/) {}
  virtual void add_scores(const Strip&, Matrices<S> /*scores*/) {}
  virtual void add_output(const Strip&, Matrices<S> /*weights*/, const Tile<S>& /*output*/) {}
  virtual void add_output_backward(const Strip&, Matrices<S> /*weights*/, const Tile<S>& /*output_gradient*/,
                                   Matrices<S> /*weights_gradient*/) {}
  virtual void add_scores_backward(const Strip&, Matrices<S> /*scores_gradient*/) {}
  virtual void read_content_backward(const Strip&, Matrices<S> /*content_gradient*/) {}
  virtual void end(const Strip&) {}
};

}  // namespace attnpos::detail::gpu
