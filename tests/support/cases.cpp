#include "support/cases.hpp"

#include <algorithm>
#include <numbers>

#include "attnpos/attnpos.hpp"
#include "support/formulas.hpp"
#include "support/probe_rules.hpp"

namespace attnpos::testing {
namespace {

/// A dense term that depends on content: score += tanh(0.1 (i - j) (the sum of x_j)).
struct DenseProbe {
  static constexpr std::string_view name = "dense_probe";
  static constexpr Hooks hooks = Hooks::token_features | Hooks::score_terms;

  template <class Backend>
  struct Layer {
    Layer(const DenseProbe&, const EncodingScope<Backend>&) {}
    Tensor<Backend> token_features(const Tensor<Backend>& x, const Tokens<Backend>&) const {
      return sum(x, 1);
    }
    Terms<Backend> score_terms(const ScoreInputs<Backend>& in) const {
      const PairList pairs = in.pairs();
      const auto distance = in.column(pairs.query_positions) - in.column(pairs.key_positions);
      return {pair_table(tanh(take_rows(in.features, pairs.key_rows) * distance * 0.1), pairs.index)};
    }
  };
};

oracle::Formula dense_probe() {
  return {.scores = [](const oracle::Query& q) {
    oracle::Row row;
    for (int j = 0; j < std::ssize(q.key_inputs); ++j)
      row.push_back(
          tanh(dot(q.key_inputs[j], oracle::Row(q.key_inputs[j].size(), 1)) * (q.position - j) * 0.1));
    return row;
  }};
}

/// Makes the encodings beside it work on the fewest queries at a time.
struct SmallBlocks {
  static constexpr std::string_view name = "small_blocks";
  static constexpr Hooks hooks = Hooks::score_terms;
  static constexpr Positions takes = Positions::unused;

  template <class Backend>
  struct Layer {
    Layer(const SmallBlocks&, const EncodingScope<Backend>&) {}
    Blocks blocks(const ScoreInputs<Backend>&) const { return {.pairs = 1}; }
    Terms<Backend> score_terms(const ScoreInputs<Backend>&) const { return {}; }
  };
};

/// Rules of a user's own: either, or one after the other.
struct RuleProbe {
  bool everything = true;
  bool fading = true;

  static constexpr std::string_view name = "rules";
  static constexpr Hooks hooks = Hooks::score_terms;
  static constexpr Positions takes = Positions::real;

  template <class Backend>
  struct Layer {
    bool everything, fading;
    Parameter<Backend> rate;

    Layer(const RuleProbe& options, const EncodingScope<Backend>& scope)
        : everything(options.everything),
          fading(options.fading),
          rate(scope.parameter("rate", {1, scope.attention.heads}, init::constant(-2))) {}
    Terms<Backend> score_terms(const ScoreInputs<Backend>& in) const {
      const Terms<Backend> both{
          score_rule(Everything{}, per_query(sum_per_head(in.queries, in.attention.heads)),
                     per_key(sum_per_head(in.values, in.attention.kv_heads)),
                     pair_product(in.queries, in.values, 0.5)),
          score_rule(Fading{}, per_head(softplus(in.use(rate))))};
      return {both.begin() + (everything ? 0 : 1), both.end() - (fading ? 0 : 1)};
    }
  };
};

oracle::Formula rule_probe(bool everything = true, bool fading = true) {
  using oracle::Dual;
  return {.rescore = [=](const oracle::Query& q, oracle::Scores& scores) {
    const auto sum_to = [&](int j, const oracle::Scores& steps) {
      Dual sum;
      for (const auto& [k, step] : steps)
        sum += (j <= k && k <= q.position) || (q.position < k && k <= j) ? step : 0;
      return sum;
    };
    const oracle::Row ones(q.q.size(), 1);
    const Dual of_query = dot(q.q, ones);
    oracle::Scores steps;
    for (const auto& [k, score] : scores)
      steps[k] = tanh(score * dot(q.values[k], ones) + dot(q.q, q.values[k]) / 2) / (1 + of_query * of_query);
    for (const int hidden : {q.position - 2, q.position + 5}) {
      if (everything) scores.erase(hidden);
    }
    for (auto& [j, score] : scores) {
      if (!everything) break;
      const Dual product = dot(q.q, q.values[j]) / 2;
      const Dual bounded = log(softplus(of_query) + std::abs(q.position - j)) -
                           max(-max(sum_to(j, steps), -2), -exp(tanh(dot(q.values[j], ones))));
      score =
          (q.position - j >= 4 ? bounded : q.content[j] - bounded) + sqrt(1 + product * product) + score / 2;
    }
    if (!fading) return;
    steps.clear();
    for (const auto& [k, score] : scores) steps[k] = sigmoid(q.content[k]);
    for (auto& [j, score] : scores) score += -softplus(q.own("rules.rate")) * sum_to(j, steps);
  }};
}

double plain(double k, double r) { return std::pow(10000, -2 * k / r); }
double fastest_half(double k, double r) { return k + 1 <= r / 4 ? plain(k, r) : 0; }
double linear(double k, double r) { return plain(k, r) / 4; }
double ntk(double k, double r) { return std::pow(10000 * std::pow(4, r / (r - 2)), -2 * k / r); }

template <bool Rounded>
double yarn(double k, double r) {
  const auto c = [&](double b) {
    return r * std::log(512 / (2 * std::numbers::pi * b)) / (2 * std::log(10000));
  };
  const double low = std::max(Rounded ? std::floor(c(32)) : c(32), 0.0);
  const double t =
      std::clamp((k - low) / (std::min(Rounded ? std::ceil(c(1)) : c(1), r - 1) - low), 0.0, 1.0);
  return (1 - t) * plain(k, r) + t * linear(k, r);
}

double llama3(double k, double r) {
  const double t = std::clamp((128 * plain(k, r) / (2 * std::numbers::pi) - 1) / 3, 0.0, 1.0);
  return t * plain(k, r) + (1 - t) * linear(k, r);
}

}  // namespace

template <class Backend>
std::vector<EncodingCase<Backend>> encoding_cases() {
  namespace o = oracle;
  using o::Gates;
  return {
      {"none", NoEncoding{}, {}, anywhere},
      {"learned", LearnedAbsolute{80}, {o::learned()}, anywhere, 1, true},
      {"sinusoidal", Sinusoidal{}, {o::sinusoidal()}, anywhere, 1, true},
      {"relative", Relative<>{3}, {o::relative(3, false)}, anywhere},
      {"relative, uncapped", Relative<>{80}, {o::relative(80, false)}, sequences},
      {"relative per head with values",
       Relative<PerHead, KeysAndValues>{6},
       {o::relative(6, true)},
       anywhere},
      {"cope", CoPE<>{5}, {o::cope(Gates::keys)}, causal},
      {"cope, one position", CoPE<>{1}, {o::cope(Gates::keys)}, causal},
      {"cope per head, uncapped, unscaled", CoPE<PerHead>{80, false}, {o::cope(Gates::keys, false)}, causal},
      {"cope, separate keys", CoPE<PerHead, SeparateKeyGates>{9}, {o::cope(Gates::separate_keys)}, causal},
      {"cope, value gates", CoPE<SharedHeads, ValueGates>{12}, {o::cope(Gates::values)}, causal},
      {"cope, slope", CoPESlope<>{}, {o::cope_slope(Gates::keys)}, causal},
      {"cope, slope, separate keys",
       CoPESlope<SeparateKeyGates>{},
       {o::cope_slope(Gates::separate_keys)},
       causal},
      {"alibi", ALiBi{}, {o::alibi()}, anywhere},
      {"t5", T5Bias<>{}, {o::t5(32, 128)}, sequences},
      {"t5, shared", T5Bias<SharedHeads>{8, 20}, {o::t5(8, 20)}, sequences},
      {"kerple", Kerple<>{}, {o::kerple(false)}, anywhere},
      {"kerple, power", Kerple<SharedHeads, PowerKernel>{}, {o::kerple(true)}, anywhere},
      {"fire", Fire<>{4, 20}, {o::fire(20)}, causal},
      {"fire, shared", Fire<SharedHeads>{3, 5}, {o::fire(5)}, causal},
      {"forgetting", Forgetting<>{}, {o::forgetting()}, causal},
      {"forgetting, shared", Forgetting<SharedHeads>{}, {o::forgetting()}, causal},
      {"rope", RoPE<>{}, {o::rope(true, 0, plain)}, sequences, 2},
      {"rope, halves, partial", RoPE<Halves>{.rotary_size = 4}, {o::rope(false, 4, plain)}, sequences, 5},
      {"rope, linear",
       RoPE<>{.scaling = RopeScaling::linear, .factor = 4},
       {o::rope(true, 0, linear)},
       sequences,
       2},
      {"rope, ntk", RoPE<>{.scaling = RopeScaling::ntk, .factor = 4}, {o::rope(true, 0, ntk)}, sequences, 4},
      {"rope, yarn",
       RoPE<>{.scaling = RopeScaling::yarn, .factor = 4, .original_length = 512},
       {o::rope(true, 0, yarn<true>, 1 + 0.1 * std::log(4))},
       sequences,
       4},
      {"rope, llama3",
       RoPE<>{.scaling = RopeScaling::llama3, .factor = 4, .original_length = 128},
       {o::rope(true, 0, llama3)},
       sequences,
       4},
      {"axial rope", AxialRoPE<>{}, {o::axial_rope(true)}, grid, 4},
      {"axial rope, halves", AxialRoPE<Halves>{}, {o::axial_rope(false)}, grid, 4},
      {"decay", DistanceDecay<>{}, {o::of_distance("decay", true)}, anywhere},
      {"decay, scalar, per head",
       DistanceDecay<PerHead, ScalarForm>{3},
       {o::of_distance("decay", false, 3)},
       anywhere},
      {"general, per head", DistanceMlp<PerHead>{2, 6}, {o::of_distance("general", true, 6)}, anywhere},
      {"general, scalar",
       DistanceMlp<SharedHeads, ScalarForm>{3},
       {o::of_distance("general", false)},
       anywhere},
      {"ratio, per head", DistanceRatio<PerHead>{}, {o::of_distance("ratio", true)}, anywhere},
      {"ratio, scalar", DistanceRatio<SharedHeads, ScalarForm>{}, {o::of_distance("ratio", false)}, anywhere},
      {"cope + relative",
       Combine<CoPE<>, Relative<>>{{7}, {4}},
       {o::cope(Gates::keys), o::relative(4, false)},
       causal},
      {"relative + cope",
       Combine<Relative<>, CoPE<>>{{4}, {7}},
       {o::cope(Gates::keys), o::relative(4, false)},
       causal},
      {"cope + rope",
       Combine<CoPE<>, RoPE<>>{{7}, {}},
       {o::cope(Gates::keys), o::rope(true, 0, plain)},
       causal,
       2},
      {"three with features",
       Combine<Forgetting<>, CoPE<PerHead, SeparateKeyGates>, DenseProbe>{},
       {o::forgetting(), o::cope(Gates::separate_keys), dense_probe()},
       causal},
      {"dense", DenseProbe{}, {dense_probe()}, sequences},
      {"rope, yarn, unrounded",
       RoPE<>{.scaling = RopeScaling::yarn, .factor = 4, .original_length = 512, .truncate = false},
       {o::rope(true, 0, yarn<false>, 1 + 0.1 * std::log(4))},
       sequences,
       4},
      {"p-rope", RoPE<>{.turning_share = 0.5}, {o::rope(true, 0, fastest_half)}, sequences, 2},
      {"cope, both ways", CoPE<PerHead>{5}, {o::two_way_cope(Gates::keys)}, unmasked},
      {"cope, both ways, separate keys",
       CoPE<SharedHeads, SeparateKeyGates>{9},
       {o::two_way_cope(Gates::separate_keys)},
       unmasked},
      {"soft cap + alibi", Combine<SoftCap, ALiBi>{{1.5}, {}}, {o::soft_cap(1.5), o::alibi()}, anywhere},
      {"sink", Sink{}, {o::sink()}, anywhere},
      {"stick-breaking", StickBreaking{}, {o::stick_breaking(false)}, causal},
      {"stick-breaking, remainder", StickBreaking{true}, {o::stick_breaking(true)}, causal, 1, false, true},
      {"threshold", ThresholdRelative{}, {o::threshold()}, causal, 2, false, true},
      {"path", PaTH{2}, {o::path()}, causal, 3},
      {"xpos", XPos{.scale_base = 0.5}, {o::xpos(0.5)}, causal, 2},
      {"pope", PoPE{}, {o::pope()}, sequences},
      {"rope-mixed", RoPEMixed{}, {o::rope_mixed()}, grid, 4},
      {"selective rope", SelectiveRoPE{.rank = 2}, {o::selective_rope()}, causal, 2, false, true},
      {"scalable softmax", ScalableSoftmax{}, {o::scalable_softmax()}, anywhere},
      {"transformer-xl", TransformerXL{}, {o::transformer_xl()}, sequences},
      {"deberta", DeBERTa{8, 24}, {o::deberta(8, 24)}, sequences},
      {"dape", DAPE<>{3}, {o::dape(false)}, sequences},
      {"dape, kerple, in blocks", Combine<DAPE<Kerple<>>, SmallBlocks>{{3}, {}}, {o::dape(true)}, sequences},
      {"fire + cope, in blocks",
       Combine<Fire<>, CoPE<>, SmallBlocks>{{3, 20}, {7}, {}},
       {o::fire(20), o::cope(Gates::keys)},
       causal},
      {"a user's running sum", RuleProbe{.everything = false}, {rule_probe(false, true)}, anywhere},
      {"a user's rule with every input", RuleProbe{.fading = false}, {rule_probe(true, false)}, sequences},
      {"a user's rules", RuleProbe{}, {rule_probe()}, anywhere},
      {"a user's rules + t5 + sink",
       Combine<RuleProbe, T5Bias<>, Sink>{},
       {rule_probe(), o::t5(32, 128), o::sink()},
       sequences},
  };
}

template std::vector<EncodingCase<Tested<double>>> encoding_cases();
template std::vector<EncodingCase<Tested<float>>> encoding_cases();

}  // namespace attnpos::testing
