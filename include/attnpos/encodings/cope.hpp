#pragma once

#include "attnpos/encodings/gate_sources.hpp"

namespace attnpos {

/// Contextual Position Encoding (Golovneva, Wang, Weston and Sukhbaatar 2024, arXiv 2405.18719).
///   g_ij = sigmoid(s_ij),  p_ij = min(g_ij + ... + g_ii, positions - 1),
///   score += scale q_i . table[p_ij], interpolated between rows.
/// Without a causal mask, a later key has p_ij = -(g_i,i+1 + ... + g_ij), and the table 2 positions - 1 rows.
template <class Sharing = SharedHeads, class GateSource = KeyGates>
struct CoPE {
  Index positions = 64;             // 0: fitted to the training length
  bool scale_position_term = true;  // as in the authors' code; the paper's listing does not
  bool share_layers = false;

  static constexpr std::string_view name = "cope";
  static constexpr Hooks hooks = counting_hooks<GateSource>;
  using Rules = std::tuple<CountingRule<CountedTableRule, kernel::InputKind::query_curve, GateSource>,
                           CountingRule<TwoWayCopeRule, kernel::InputKind::query_curve, GateSource>>;
  static constexpr Positions takes = Positions::unused;
  Settings settings() const {
    return {{"sharing", Sharing::name},
            {"gates", GateSource::name},
            {"positions", positions},
            {"scale_position_term", scale_position_term},
            {"share_layers", share_layers}};
  }

  template <class Backend>
  struct Layer : GateKeys<GateSource, Backend> {
    bool scaled;
    Parameter<Backend> table;

    Layer(const CoPE& options, const EncodingScope<Backend>& scope)
        : GateKeys<GateSource, Backend>(scope), scaled(options.scale_position_term) {
      const Index positions = checked_size("CoPE: positions", scope.fitted(options.positions));
      const Shape shape{scope.attention.causal ? positions : 2 * positions - 1,
                        Sharing::sets(scope.attention.heads) * scope.attention.head_size};
      table = scope.model_wide_if(options.share_layers).parameter("table", shape, init::constant(0));
    }

    Terms<Backend> score_terms(const ScoreInputs<Backend>& in) const {
      const double scale = scaled ? in.scale : 1;

      const TwoWayCopeRule rule{static_cast<double>(table.shape().rows - 1) / 2};
      const auto z = query_curve(in.queries, in.use(table), scale);
      if constexpr (std::is_same_v<GateSource, KeyGates>) {
        return {in.attention.causal ? counted_table(in.queries, in.use(table), scale) : score_rule(rule, z)};
      } else {
        if (in.attention.causal)
          return {counted_table(in.queries, in.use(table), scale, this->gate_keys(in))};
        return {score_rule(rule, z, pair_product(in.queries, this->gate_keys(in), in.scale))};
      }
    }
  };
};

}  // namespace attnpos
