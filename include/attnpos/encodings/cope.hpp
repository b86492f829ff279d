#pragma once

#include "attnpos/encodings/gate_sources.hpp"

namespace attnpos {

/// Contextual Position Encoding (Golovneva, Wang, Weston and Sukhbaatar 2024, arXiv 2405.18719).
///   g_ij = sigmoid(s_ij),  p_ij = min(g_ij + ... + g_ii, positions - 1),
///   score += scale q_i . table[p_ij], interpolated between rows.
template <class Sharing = SharedHeads, class GateSource = KeyGates>
struct CoPE {
  Index positions = 64;
  bool scale_position_term = true;  // as in the authors' code; the paper's listing does not
  bool share_layers = false;

  static constexpr std::string_view name = "cope";
  static constexpr Hooks hooks = counting_hooks<GateSource>;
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
      require(options.positions > 0, "CoPE: positions must be positive, got ", options.positions);
      const Shape shape{options.positions, Sharing::sets(scope.attention.heads) * scope.attention.head_size};
      table = scope.model_wide_if(options.share_layers).parameter("table", shape, init::constant(0));
    }

    Terms<Backend> score_terms(const ScoreInputs<Backend>& in) const {
      return {counted_table(in.queries, in.use(table), scaled ? in.scale : 1, this->gate_keys(in))};
    }
  };
};

}  // namespace attnpos
