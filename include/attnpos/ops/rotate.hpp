#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "attnpos/core/tape.hpp"
#include "attnpos/ops/binary.hpp"
#include "attnpos/ops/unary.hpp"

namespace attnpos {

/// Sines and cosines of some angles, and which of them each token has.
template <class Backend>
struct Waves {
  Tensor<Backend> table;  // [n, 2 * pairs]: sine and cosine interleaved
  Indices rows;
};

struct RotateOptions {
  Index head_size = 0;      // 0: two channels for each angle
  bool interleaved = true;  // pair k is the channels (2k, 2k + 1); false: (k, k + pairs)
};

namespace detail {

template <class Backend>
struct FillWaves {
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

/// The gradient of one token's sine and cosine, from all its heads.
template <class Backend>
struct WaveGradient {
  View<Backend> out;
  ConstView<Backend> x, dy;
  Index head_size, step, gap;
  ATTNPOS_HOST_DEVICE void operator()(Index r, Index k) const {
    typename Backend::Scalar sine = 0;
    typename Backend::Scalar cosine = 0;
    for (Index c = k * step; c < x.cols; c += head_size) {
      sine += dy(r, c + gap) * x(r, c) - dy(r, c) * x(r, c + gap);
      cosine += dy(r, c) * x(r, c) + dy(r, c + gap) * x(r, c + gap);
    }
    out(r, 2 * k) = sine;
    out(r, 2 * k + 1) = cosine;
  }
};

}  // namespace detail

/// base^(-2k / size) for each pair of `size` channels.
inline std::vector<double> geometric_frequencies(double base, Index size) {
  require(is_finite(base) && base > 1, "the base of the frequencies must be above 1, got ", base);
  std::vector<double> frequencies;
  for (Index k = 0; 2 * k < size; ++k)
    frequencies.push_back(std::pow(base, -2 * static_cast<double>(k) / static_cast<double>(size)));
  return frequencies;
}

/// The waves of position times frequency. The angles are doubles, because a float cannot tell far positions
/// apart. Whole positions that repeat, as in a batch, share their row.
template <class Backend>
Waves<Backend> position_waves(const Tape<Backend>& tape, const std::vector<double>& positions,
                              const std::vector<double>& frequencies, double amplitude = 1) {
  std::vector<double> distinct = positions;
  Indices rows(positions.size());
  std::iota(rows.begin(), rows.end(), 0);
  const auto [least, most] = std::minmax_element(positions.begin(), positions.end());
  const auto whole = [](double p) {
    return std::abs(p) < 0x1p52 && static_cast<double>(static_cast<Index>(p)) == p;
  };
  if (!positions.empty() && *most - *least < static_cast<double>(positions.size()) &&
      std::all_of(positions.begin(), positions.end(), whole)) {
    distinct.resize(static_cast<std::size_t>(*most - *least) + 1);
    std::iota(distinct.begin(), distinct.end(), *least);
    for (std::size_t t = 0; t < rows.size(); ++t) rows[t] = static_cast<Index>(positions[t] - *least);
  }
  const auto& workspace = detail_workspace(tape);
  const auto table = workspace.allocate(std::ssize(distinct), 2 * std::ssize(frequencies));
  Backend::for_each(table.rows, std::ssize(frequencies),
                    detail::FillWaves<Backend>{table.view(), workspace.upload(distinct).view(),
                                               workspace.upload(frequencies).view(), amplitude});
  return {tape.constant(detail::constant<Backend>(table)), std::move(rows)};
}

/// Turns the first channels of every head of each token in pairs: (a, b) becomes (a cos - b sin, a sin + b
/// cos).
template <class Backend>
Tensor<Backend> rotate(const Tensor<Backend>& x, const Waves<Backend>& waves,
                       const RotateOptions& options = {}) {
  const Tensor<Backend>& table = waves.table;
  const Index pairs = table.cols() / 2;
  const Index head_size = options.head_size != 0 ? options.head_size : 2 * pairs;
  require(head_size > 0 && table.cols() % 2 == 0 && 2 * pairs <= head_size && x.cols() % head_size == 0,
          "rotate: ", pairs, " angles do not fit ", x.cols(), " columns in heads of ", head_size);
  require(std::ssize(waves.rows) == x.rows(), "rotate: ", x.rows(), " rows, but angles for ",
          waves.rows.size());
  for (const Index row : waves.rows)
    require(0 <= row && row < table.rows(), "rotate: row ", row, " is outside a table of ", table.rows(),
            " waves");
  const Index heads = x.cols() / head_size;
  const Index step = options.interleaved ? 2 : 1;
  const Index gap = options.interleaved ? 1 : pairs;
  auto y = detail::result<Backend>({x, table}, x.shape());
  const auto workspace = detail::workspace_of(y);
  const auto rows = workspace.upload(waves.rows);
  const auto turn = [=](detail::View<Backend> out, detail::ConstView<Backend> in, int direction) {
    out = {out.data, out.rows * heads, head_size, head_size};
    in = {in.data, out.rows, head_size, head_size};
    if (2 * pairs < head_size)
      Backend::copy(out.col_range({2 * pairs, head_size}), in.col_range({2 * pairs, head_size}));
    Backend::for_each(out.rows, pairs,
                      detail::Rotate<Backend>{out, in, detail::read(table), rows.view(), heads, step, gap,
                                              static_cast<typename Backend::Scalar>(direction)});
  };
  turn(detail::write(y), detail::read(x), 1);
  detail::on_backward(
      y, [=, x = table.tracked() ? x : detail::without_values(x)](const detail::Values<Backend>& dy) {
        if (table.tracked()) {
          const auto by_token = workspace.allocate(x.rows(), table.cols());
          Backend::for_each(x.rows(), pairs,
                            detail::WaveGradient<Backend>{by_token.view(), detail::read(x), dy.view(),
                                                          head_size, step, gap});
          Backend::scatter_rows(workspace, detail::gradient_sum(table), rows.view(), by_token.view());
        }
        const auto dx = detail::reuse(dy, workspace);
        turn(dx.view(), dy.view(), -1);
        detail::add_gradient(x, dx);
      });
  return y;
}

/// The same by `angles` [rows or 1, pairs], which all heads share, or [rows or 1, heads * head size / 2].
/// It is differentiable in both.
template <class Backend>
Tensor<Backend> rotate(const Tensor<Backend>& x, const Tensor<Backend>& angles,
                       const RotateOptions& options = {}) {
  require(angles.rows() == x.rows() || angles.rows() == 1, "rotate: ", x.rows(), " rows, but the angles are ",
          angles.shape());
  const bool per_head = options.head_size > 0 && options.head_size % 2 == 0 &&
                        x.cols() % options.head_size == 0 && 2 * angles.cols() == x.cols();
  const Index sets = per_head ? detail::larger<Index>(x.cols() / options.head_size, 1) : 1;
  const auto table = join_columns(sin(angles), cos(angles), detail::larger<Index>(angles.cols(), 1));
  Waves<Backend> waves{reshape(table, {table.rows() * sets, table.cols() / sets}), {}};
  for (Index r = 0; r < x.rows() * sets; ++r) waves.rows.push_back(r % waves.table.rows());
  return reshape(rotate(reshape(x, {x.rows() * sets, x.cols() / sets}), waves, options), x.shape());
}

}  // namespace attnpos
