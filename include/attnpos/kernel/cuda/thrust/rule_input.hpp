#pragma once

#include "attnpos/kernel/cuda/thrust/strip_term.hpp"

namespace attnpos::detail::gpu {

/// Fills what a RuleCall::Input has by lane, or sends its gradient back. Products go through cuBLAS instead.
template <class S>
struct MoveInput {
  InputKind kind;
  Operand source;
  Matrices<S> values, gradient;
  bool backward;

  ATTNPOS_HOST_DEVICE void operator()(const Strip& strip, const Query& q) const {
    const Index last = source.shape.size - 1;
    if (kind == InputKind::query_curve) {
      q.at(values, values.rows - 1) = q.at(values, values.rows - 2);
    } else if (backward) {
      for (Index r = 0; !q.spare() && r < gradient.rows; ++r) {
        const Index row = clamped<Index>(r + q.lane % curve_margin - 2 * curve_margin, 0, last);
        if (q.at(gradient, r) != 0) atomic_add(q.row<S>(source.gradient) + row, q.at(gradient, r));
      }
    } else if (kind == InputKind::head_curve) {
      for (Index n = q.lane; n < values.cols; n += strip.lanes)
        values(q.matrix, 0, n) = q.row<const S>(source)[clamped<Index>(n - curve_margin, 0, last)];
    } else if (!q.spare()) {
      q.at(values, 0) = *q.row<const S>(source);
    }
  }
};

/// Lays out one input of a rule for a strip, and sends its gradient on.
template <class S>
class RuleInput {
  using Kind = InputKind;

 public:
  RuleInput(Resources<S>& r, const kernel::Input& input)
      : input_(input),
        queries_(r, input.second ? input.first : Operand{}, input.scale),
        panel_(r, input.kind == Kind::per_key ? input.first : input.second,
               input.kind == Kind::query_curve ? Per::table : Per::key) {
    if (is_table(input.kind)) return;
    const bool table = input.kind == Kind::head_curve, curve = input.kind == Kind::query_curve;
    rows = table ? input.first.shape.size : panel_.values.rows;
    const Index lane_rows = table ? rows + 2 * curve_margin + 1 : curve ? rows + 1 : panel_ ? rows : 1;
    values = input.kind == Kind::per_key ? panel_.values
             : table                     ? r.take(1, rows + 2 * curve_margin)
                                         : r.lanes_per(lane_rows);
    gradient = r.lanes_per(r.if_backward(lane_rows));
    reach = r.lanes_per(curve ? 2 : 0);
    rises = r.lanes_per(r.if_backward(curve ? r.most_keys : 0));
    first_value = table ? curve_margin : 0;
  }

  void begin(const Strip& strip) const { panel_.begin(strip); }
  void end(const Strip& strip) const { panel_.end(strip); }

  void load(const Strip& strip) const {
    if (is_table(input_.kind)) return;
    zero(strip, gradient);
    if (input_.second) {
      queries_.load(strip);
      panel_.dot(strip, values, queries_);
    }
    if (!panel_ || input_.kind == Kind::query_curve)
      for_each_query(strip, MoveInput<S>{input_.kind, input_.first, values, gradient, false});
  }

  void store_gradient(const Strip& strip) const {
    if (input_.second) return panel_.dot_backward(strip, gradient, queries_);
    if (panel_) return panel_.add_gradient(strip, gradient);
    if (input_.first.gradient && !is_table(input_.kind))
      for_each_query(strip, MoveInput<S>{input_.kind, input_.first, values, gradient, true});
  }

  Matrices<S> values, gradient, reach, rises;
  Index rows = 0, first_value = 0;

 private:
  const kernel::Input& input_;
  Tile<S> queries_;
  Panel<S> panel_;
};

}  // namespace attnpos::detail::gpu
