#pragma once

#include "attnpos/encodings/alibi.hpp"
#include "attnpos/encodings/gate_sources.hpp"

namespace attnpos {

/// The CoPE paper's CoPE_ALiBi: score -= slope_h p_ij, with CoPE's positions, uncapped, and ALiBi's slopes.
template <class GateSource = KeyGates>
struct CoPESlope {
  static constexpr std::string_view name = "cope_slope";
  static constexpr Hooks hooks = counting_hooks<GateSource>;
  using Rules = std::tuple<CountingRule<CountedSlopeRule, kernel::InputKind::per_head, GateSource>>;
  static constexpr Positions takes = Positions::unused;
  Settings settings() const { return {{"gates", GateSource::name}}; }

  template <class Backend>
  struct Layer : GateKeys<GateSource, Backend> {
    Layer(const CoPESlope&, const EncodingScope<Backend>& scope) : GateKeys<GateSource, Backend>(scope) {
      scope.require_causal();
    }

    Terms<Backend> score_terms(const ScoreInputs<Backend>& in) const {
      return {counted_slope(in.queries, negative_alibi_slopes(in), this->gate_keys(in))};
    }
  };
};

}  // namespace attnpos
