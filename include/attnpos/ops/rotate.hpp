#pragma once

#include <cmath>
#include <vector>

#include "attnpos/core/gradient.hpp"

namespace attnpos {
namespace detail {

template <class Backend>
struct Waves {
  View<Backend> out;
  BasicView<const double, Backend> positions;
  BasicView<const double, Backend> frequencies;
  double amplitude;
  ATTNPOS_HOST_DEVICE void operator()(Index r, Index k) const {
    const double angle = positions[r] * frequencies[k];
    out(r, 2 * k) = static_cast<typename Backend::Scalar>(amplitude * std::sin(angle));
    out(r, 2 * k + 1) = static_cast<typename Backend::Scalar>(amplitude * std::cos(angle));
  }
};

/// Works on one head of one token, seen as row `r` of [tokens * heads, head size].
template <class Backend>
struct Rotate {
  View<Backend> out;
  ConstView<Backend> x;
  ConstView<Backend> waves;
  IndexView<Backend> wave_rows;
  Index heads, step, gap;  // pair k is the channels k * step and k * step + gap
  typename Backend::Scalar direction;
  ATTNPOS_HOST_DEVICE void operator()(Index r, Index k) const {
    const auto* wave = waves.row(wave_rows[r / heads]) + 2 * k;
    const auto sine = direction * wave[0];
    const auto cosine = wave[1];
    const auto a = x(r, k * step);
    const auto b = x(r, k * step + gap);
    out(r, k * step) = a * cosine - b * sine;
    out(r, k * step + gap) = a * sine + b * cosine;
  }
};

/// [positions, 2 frequencies]: sine and cosine interleaved. The angles are doubles, because a float
/// cannot tell far positions apart.
template <class Backend>
Tensor<Backend> waves(const Workspace<Backend>& workspace, const std::vector<double>& positions,
                      const std::vector<double>& frequencies, double amplitude = 1) {
  const auto table = workspace.allocate(std::ssize(positions), 2 * std::ssize(frequencies));
  Backend::for_each(table.rows, std::ssize(frequencies),
                    Waves<Backend>{table.view(), workspace.upload(positions).view(),
                                   workspace.upload(frequencies).view(), amplitude});
  return constant<Backend>(table);
}

/// Turns the first channels of each head of token t in pairs, by the angles of waves[wave_rows[t]].
template <class Backend>
Tensor<Backend> rotate(const Tensor<Backend>& x, Index head_size, const Tensor<Backend>& waves,
                       const Indices& wave_rows, bool interleaved) {
  const Index heads = x.cols() / head_size;
  auto y = result<Backend>({x}, x.shape());
  const auto workspace = workspace_of(y);
  const auto turn = [=, rows = workspace.upload(wave_rows)](View<Backend> out, ConstView<Backend> in,
                                                            int direction) {
    const Index pairs = waves.cols() / 2;
    out = {out.data, out.rows * heads, head_size, head_size};
    in = {in.data, out.rows, head_size, head_size};
    if (2 * pairs < head_size)
      Backend::copy(out.col_range({2 * pairs, head_size}), in.col_range({2 * pairs, head_size}));
    Backend::for_each(
        out.rows, pairs,
        Rotate<Backend>{out, in, read(waves), rows.view(), heads, interleaved ? 2 : 1,
                        interleaved ? 1 : pairs, static_cast<typename Backend::Scalar>(direction)});
  };
  turn(write(y), read(x), 1);
  on_backward(y, [=, x = without_values(x)](const Values<Backend>& dy) {
    const auto dx = reuse(dy, workspace);
    turn(dx.view(), dy.view(), -1);
    add_gradient(x, dx);
  });
  return y;
}

}  // namespace detail
}  // namespace attnpos
