#pragma once

#include "attnpos/backend/cuda/reductions.hpp"

namespace attnpos::detail::gpu {

/// Summed in place of the row itself, whose large common part would use up the digits.
template <class S>
struct BeyondFirst {
  ConstRows<S> x;
  ATTNPOS_HOST_DEVICE S operator()(Index r, Index c) const { return x(r, c) - x(r, 0); }
};

template <class S>
struct SquaredDeviation {
  LayerNormArguments<Cuda<S>> a;
  ConstRows<S> sums;

  ATTNPOS_HOST_DEVICE S mean(Index r) const {
    return a.centred ? a.x(r, 0) + sums(r, 0) / static_cast<S>(a.x.cols) : S{0};
  }
  ATTNPOS_HOST_DEVICE S operator()(Index r, Index c) const {
    const S centred = a.x(r, c) - mean(r);
    return centred * centred;
  }
};

template <class S>
struct Normalise {
  LayerNormArguments<Cuda<S>> a;
  ConstRows<S> sums, squares;
  Rows<S> y;

  ATTNPOS_HOST_DEVICE void operator()(Index r, Index c) const {
    const S mean = SquaredDeviation<S>{a, sums}.mean(r);
    const S inverse = 1 / std::sqrt(squares(r, 0) / static_cast<S>(y.cols) + a.epsilon);
    y(r, c) = (a.x(r, c) - mean) * inverse * a.gain[c] + a.bias[c];
    if (c > 0) return;
    a.statistics(r, 0) = mean;
    a.statistics(r, 1) = inverse;
  }
};

template <class S>
void layer_norm(const Workspace<Cuda<S>>& workspace, const LayerNormArguments<Cuda<S>>& a, Rows<S> y) {
  const auto sums = fold_columns(workspace, Fold::sum, y.rows, y.cols, BeyondFirst<S>{a.x});
  const auto squares =
      fold_columns(workspace, Fold::sum, y.rows, y.cols, SquaredDeviation<S>{a, sums.view()});
  launch(y.rows, y.cols, Normalise<S>{a, sums.view(), squares.view(), y});
}

/// dy, times the gain and times the normalised input where asked.
template <class S>
struct NormTerm {
  LayerNormArguments<Cuda<S>> a;
  ConstRows<S> dy;
  bool with_gain, with_input;

  ATTNPOS_HOST_DEVICE S normalised(Index r, Index c) const {
    return (a.x(r, c) - a.statistics(r, 0)) * a.statistics(r, 1);
  }
  ATTNPOS_HOST_DEVICE S operator()(Index r, Index c) const {
    return dy(r, c) * (with_gain ? a.gain[c] : S{1}) * (with_input ? normalised(r, c) : S{1});
  }
};

/// With n the normalised row and g = gain dy: dx = (g - mean(g) - n mean(g n)) / deviation.
template <class S>
struct NormaliseBackward {
  NormTerm<S> g;
  ConstRows<S> shifts, tilts;
  Rows<S> dx;

  ATTNPOS_HOST_DEVICE void operator()(Index r, Index c) const {
    const S shift = g.a.centred ? shifts(r, 0) : S{0};
    dx(r, c) = (g(r, c) - (shift + g.normalised(r, c) * tilts(r, 0)) / static_cast<S>(dx.cols)) *
               g.a.statistics(r, 1);
  }
};

template <class S>
void layer_norm_backward(const Workspace<Cuda<S>>& workspace, const LayerNormArguments<Cuda<S>>& a,
                         ConstRows<S> dy, Rows<S> dx, Rows<S> dgain, Rows<S> dbias) {
  sum_rows(workspace, dgain, dy.rows, NormTerm<S>{a, dy, false, true});
  sum_rows(workspace, dbias, dy.rows, Read<S>{dy});
  const NormTerm<S> g{a, dy, true, false};
  const auto shifts = fold_columns(workspace, Fold::sum, dy.rows, dy.cols, g);
  const auto tilts = fold_columns(workspace, Fold::sum, dy.rows, dy.cols, NormTerm<S>{a, dy, true, true});
  launch(dy.rows, dy.cols, NormaliseBackward<S>{g, shifts.view(), tilts.view(), dx});
}

}  // namespace attnpos::detail::gpu
