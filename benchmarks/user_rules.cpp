#include "user_rules.hpp"

#include "attnpos/attention/encoding.hpp"

namespace attnpos::benchmarks {
namespace {

struct CapRule {
  static auto score(auto pair) { return 30 * tanh(pair.score / 30); }
  template <class Backend>
  static Term<Backend> term(const ScoreInputs<Backend>&, const Tensor<Backend>&) {
    return score_rule(CapRule{});
  }
};

struct FadingRule {
  static auto step(auto pair, auto /*rate*/) { return sigmoid(pair.content); }
  static auto score(auto pair, auto sum, auto rate) { return pair.score - rate * sum; }
  template <class Backend>
  static Term<Backend> term(const ScoreInputs<Backend>& in, const Tensor<Backend>& table) {
    return score_rule(FadingRule{}, per_head(softplus(slice(table, 0, 0, {1, in.attention.heads}))));
  }
};

struct CopeRule {
  static auto step(auto pair, auto /*z*/) { return sigmoid(pair.content); }
  static auto score(auto pair, auto sum, auto z) { return pair.score + z(sum); }
  template <class Backend>
  static Term<Backend> term(const ScoreInputs<Backend>& in, const Tensor<Backend>& table) {
    return score_rule(CopeRule{}, query_curve(in.queries, table, in.scale));
  }
};

struct BiasRule {
  static auto score(auto pair, auto bias) { return pair.score + bias(pair.offset); }
  template <class Backend>
  static Term<Backend> term(const ScoreInputs<Backend>& in, const Tensor<Backend>& table) {
    const Index rows = table.size() / in.attention.heads;
    return score_rule(BiasRule{}, head_curve(slice(reshape(table, {rows, in.attention.heads}), 0, 0,
                                                   {rows / 2, in.attention.heads})));
  }
};

template <class Rule>
struct Own {
  static constexpr std::string_view name = "own";
  static constexpr Hooks hooks = Hooks::score_terms;

  template <class Backend>
  struct Layer {
    Parameter<Backend> table;
    Layer(const Own&, const EncodingScope<Backend>& scope)
        : table(scope.parameter("table", {64, scope.attention.head_size}, init::constant(0))) {}
    Terms<Backend> score_terms(const ScoreInputs<Backend>& in) const {
      return {Rule::term(in, in.use(table))};
    }
  };
};

}  // namespace

AnyEncoding<examples::Backend> soft_cap_as_a_rule() { return Own<CapRule>{}; }
AnyEncoding<examples::Backend> fading_as_a_rule() { return Own<FadingRule>{}; }
AnyEncoding<examples::Backend> cope_as_a_rule() { return Own<CopeRule>{}; }
AnyEncoding<examples::Backend> bias_as_a_rule() { return Own<BiasRule>{}; }

}  // namespace attnpos::benchmarks
