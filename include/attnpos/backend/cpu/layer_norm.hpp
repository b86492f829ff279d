#pragma once

#include <cmath>

#include "attnpos/backend/arguments.hpp"
#include "attnpos/backend/cpu/partial_sums.hpp"

namespace attnpos::detail::cpu::inline ATTNPOS_ISA {

template <class S>
void layer_norm(const LayerNormArguments<Cpu<S>>& a, Rows<S> y) {
  const Index width = y.cols;
  const S per_column = 1 / static_cast<S>(width);
  parallel_for(y.rows, width + 30, [&](Index r) {
    const S* x = a.x.row(r);
    // Summed as differences from the first number, since a large common part would use up the digits.
    const auto beyond_first = [=, first = width > 0 ? x[0] : S{0}]<class V>(V, Index c) {
      return V::load(x + c) - first;
    };
    const S mean = a.centred && width > 0 ? x[0] + per_column * sweep_sum<S>(width, beyond_first) : S{0};
    const S variance = per_column * sweep_sum<S>(width, [=]<class V>(V, Index c) {
                         const V centred = V::load(x + c) - mean;
                         return centred * centred;
                       });
    const S inverse = 1 / std::sqrt(variance + a.epsilon);
    a.statistics(r, 0) = mean;
    a.statistics(r, 1) = inverse;
    sweep<S>(width, [=, gain = a.gain.data, bias = a.bias.data, out = y.row(r)]<class V>(V, Index c) {
      multiply_add((V::load(x + c) - mean) * inverse, V::load(gain + c), V::load(bias + c)).store(out + c);
    });
  });
}

/// With n the normalised row and g = gain dy: dx = (g - mean(g) - n mean(g n)) / deviation.
template <class S>
void layer_norm_backward(const Workspace<Cpu<S>>& workspace, const LayerNormArguments<Cpu<S>>& a,
                         ConstRows<S> dy, Rows<S> dx, Rows<S> dgain, Rows<S> dbias) {
  const Index width = dy.cols;
  const S per_column = 1 / static_cast<S>(width);
  const Index slots = slots_for(dy.rows);
  const PartialSums<S> gain_sums(workspace, dgain, slots);
  const PartialSums<S> bias_sums(workspace, dbias, slots);
  parallel_for(slots, dy.rows * (width + 30) / slots, [&](Index slot) {
    const Range mine = share(dy.rows, slots, slot);
    S* const gain_sum = gain_sums.slot(slot).data;
    S* const bias_sum = bias_sums.slot(slot).data;
    const S* const gain = a.gain.data;
    for (Index r = mine.begin; r < mine.end; ++r) {
      const S* const from = dy.row(r);
      const S inverse = a.statistics(r, 1);
      const auto normalised = [=, x = a.x.row(r), mean = a.statistics(r, 0)]<class V>(V, Index c) {
        return (V::load(x + c) - mean) * inverse;
      };
      const auto scaled = [=]<class V>(V, Index c) { return V::load(from + c) * V::load(gain + c); };
      const S shift = a.centred ? per_column * sweep_sum<S>(width, scaled) : S{0};
      const S tilt =
          per_column * sweep_sum<S>(width, [=](auto v, Index c) { return scaled(v, c) * normalised(v, c); });
      sweep<S>(width, [=, to = dx.row(r)]<class V>(V v, Index c) {
        const V n = normalised(v, c);
        const V incoming = V::load(from + c);
        ((scaled(v, c) - shift - n * tilt) * inverse).store(to + c);
        (incoming * n).add_to(gain_sum + c);
        incoming.add_to(bias_sum + c);
      });
    }
  });
  gain_sums.finish();
  bias_sums.finish();
}

}  // namespace attnpos::detail::cpu::inline ATTNPOS_ISA
