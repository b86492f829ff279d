#pragma once

#include "attnpos/backend/cuda/attention/strip_term.hpp"

namespace attnpos::detail::gpu {

/// Walks from the query outward. Beyond the cap no gate matters, so none is computed.
template <class S>
struct CountGates {
  Matrices<S> logits, gates, positions;
  S cap;
  Rows<S> gates_seen, positions_seen;

  ATTNPOS_HOST_DEVICE void operator()(const Strip<S>& strip, const Query& q) const {
    S position = 0;
    for (Index key = q.keys.end - 1; key >= q.keys.begin; --key) {
      const S gate = position < cap || gates_seen ? logistic(q.at(logits, key)) : S{0};
      position = position + gate < cap ? position + gate : cap;  // also keeps a NaN from becoming an address
      q.at(gates, key) = gate;
      q.at(positions, key) = position;
      if (!gates_seen) continue;
      gates_seen(q.head * strip.query_rows + q.row, key) = gate;
      positions_seen(q.head * strip.query_rows + q.row, key) = position;
    }
  }
};

/// The term's value at a position: z interpolated, or without a table slope * position.
template <class S>
struct Curve {
  Matrices<S> z, slopes;

  struct Point {
    Index below, above;
    S weight, value, slope;
  };

  ATTNPOS_HOST_DEVICE Point at(const Query& q, S position) const {
    if (z.rows == 0) return {0, 0, 0, slopes(q.matrix, 0, 0) * position, slopes(q.matrix, 0, 0)};
    const auto below = static_cast<Index>(position);
    const Index above = smaller(below + 1, z.rows - 1);
    const S weight = position - static_cast<S>(below);
    const S slope = q.at(z, above) - q.at(z, below);
    return {below, above, weight, q.at(z, below) + weight * slope, slope};
  }
};

template <class S>
struct AddCounted {
  Curve<S> curve;
  Matrices<S> positions, scores;

  ATTNPOS_HOST_DEVICE void operator()(const Strip<S>&, const Query& q) const {
    for (Index key = q.keys.begin; key < q.keys.end; ++key)
      q.at(scores, key) += curve.at(q, q.at(positions, key)).value;
  }
};

/// From far to near, since gate k is in the position of every key j <= k. The gates become the
/// gradients of their logits, and `curve_gradient` that of z or of the slope.
template <class S>
struct CountedBackward {
  Curve<S> curve;
  Matrices<S> positions, scores_gradient, gates, curve_gradient;

  ATTNPOS_HOST_DEVICE void operator()(const Strip<S>& strip, const Query& q) const {
    for (Index r = 0; r < curve_gradient.rows; ++r) q.at(curve_gradient, r) = 0;
    q.clear_unseen(gates, strip.keys);
    S carried = 0;
    for (Index key = q.keys.begin; key < q.keys.end; ++key) {
      const S gradient = q.at(scores_gradient, key);
      const S position = q.at(positions, key);
      const auto point = curve.at(q, position);
      q.at(curve_gradient, point.below) += gradient * (curve.z.rows == 0 ? position : 1 - point.weight);
      if (point.weight > 0) q.at(curve_gradient, point.above) += gradient * point.weight;
      carried += gradient * point.slope;
      S& gate = q.at(gates, key);
      gate = carried * gate * (1 - gate);
    }
  }
};

template <class S>
struct AddSeen {
  Matrices<S> out, x;
  ATTNPOS_HOST_DEVICE void operator()(const Strip<S>&, const Query& q) const {
    for (Index key = q.keys.begin; key < q.keys.end; ++key) q.at(out, key) += q.at(x, key);
  }
};

template <class S>
class CountStrips final : public StripTerm<S> {
 public:
  CountStrips(Resources<S>& r, const CountTerm<Cuda<S>>& term)
      : term_(term),
        rows_{0, term.table.value.rows},
        cap_(static_cast<S>(term.table ? rows_.end - 1 : r.most_keys + 1)),
        gate_queries_(r, term.gate_keys ? term.queries : Operand<Cuda<S>>{}, r.problem.scale),
        queries_(r, term.table ? term.queries : Operand<Cuda<S>>{}, term.scale),
        gate_keys_(r, term.gate_keys, PanelKind::key_vectors, r.problem.head_size),
        table_(r, term.table, PanelKind::table, r.problem.head_size),
        slopes_(r, term.slopes, PanelKind::table, 1),
        gates_(r.lanes_per(r.most_keys)),
        positions_(r.lanes_per(r.most_keys)),
        curve_{r.lanes_per(rows_.end), slopes_.values},
        curve_gradient_(r.lanes_per(r.backward() ? larger<Index>(rows_.end, 1) : 0)) {}

  void begin(const Strip<S>& strip) override {
    for (const Panel<S>* panel : {&gate_keys_, &table_, &slopes_}) panel->begin(strip);
  }

  void read_content(const Strip<S>& strip, Matrices<S> scores) override {
    if (gate_keys_) {
      gate_queries_.load(strip);
      gate_keys_.dot(strip, gates_, strip.keys, gate_queries_);
    }
    for_each_query(strip, CountGates<S>{gate_keys_ ? gates_ : scores, gates_, positions_, cap_,
                                        term_.gates_seen, term_.positions_seen});
  }

  void add_scores(const Strip<S>& strip, Matrices<S> scores) override {
    queries_.load(strip);
    table_.dot(strip, curve_.z, rows_, queries_);
    for_each_query(strip, AddCounted<S>{curve_, positions_, scores});
  }

  void add_scores_backward(const Strip<S>& strip, Matrices<S> gradient) override {
    for_each_query(strip, CountedBackward<S>{curve_, positions_, gradient, gates_, curve_gradient_});
    if (slopes_) return slopes_.add_gradient(strip, {0, 1}, curve_gradient_);
    table_.dot_backward(strip, rows_, curve_gradient_, queries_);
    queries_.store(strip);
  }

  void read_content_backward(const Strip<S>& strip, Matrices<S> content_gradient) override {
    if (!gate_keys_) return for_each_query(strip, AddSeen<S>{content_gradient, gates_});
    gate_keys_.dot_backward(strip, strip.keys, gates_, gate_queries_);
    gate_queries_.store(strip);
  }

  void end(const Strip<S>& strip) override {
    for (const Panel<S>* panel : {&gate_keys_, &table_, &slopes_}) panel->end(strip);
  }

 private:
  CountTerm<Cuda<S>> term_;
  Range rows_;  // of the table
  S cap_;
  Tile<S> gate_queries_, queries_;
  Panel<S> gate_keys_, table_, slopes_;
  Matrices<S> gates_, positions_;
  Curve<S> curve_;
  Matrices<S> curve_gradient_;
};

}  // namespace attnpos::detail::gpu
