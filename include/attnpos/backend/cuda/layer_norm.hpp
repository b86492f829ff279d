#pragma once

#include "attnpos/backend/cuda/reductions.hpp"

namespace attnpos::detail::gpu {

template <class S>
struct SquaredDeviation {
  ConstRows<S> x, sums;
  ATTNPOS_HOST_DEVICE S operator()(Index r, Index c) const {
    const S centred = x(r, c) - sums(r, 0) / static_cast<S>(x.cols);
    return centred * centred;
  }
};

template <class S>
struct Normalise {
  LayerNormArguments<Cuda<S>> a;
  ConstRows<S> sums, squares;
  Rows<S> y;

  ATTNPOS_HOST_DEVICE void operator()(Index r, Index c) const {
    const S mean = sums(r, 0) / static_cast<S>(y.cols);
    const S inverse = 1 / std::sqrt(squares(r, 0) / static_cast<S>(y.cols) + a.epsilon);
    y(r, c) = (a.x(r, c) - mean) * inverse * a.gain[c] + a.bias[c];
    if (c > 0) return;
    a.statistics(r, 0) = mean;
    a.statistics(r, 1) = inverse;
  }
};

template <class S>
void layer_norm(const Workspace<Cuda<S>>& workspace, const LayerNormArguments<Cuda<S>>& a, Rows<S> y) {
  const auto sums = fold_columns(workspace, Fold::sum, y.rows, y.cols, Read<S>{a.x});
  const auto squares =
      fold_columns(workspace, Fold::sum, y.rows, y.cols, SquaredDeviation<S>{a.x, sums.view()});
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
    dx(r, c) = (g(r, c) - (shifts(r, 0) + g.normalised(r, c) * tilts(r, 0)) / static_cast<S>(dx.cols)) *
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
