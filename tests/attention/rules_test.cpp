// What score rules and the terms beside them refuse. support/cases.cpp has the rules that are compared with
// the oracle.
#include <bit>
#include <numbers>
#include <numeric>

#include "attnpos/attnpos.hpp"
#include "support/compare.hpp"
#include "support/probe_rules.hpp"

namespace rules_test {

using namespace attnpos;
using namespace attnpos::testing;

using B = Cpu<double>;
using In = ScoreInputs<B>;

struct Given {
  std::function<Terms<B>(const In&)> terms;

  static constexpr std::string_view name = "given";
  static constexpr Hooks hooks = Hooks::score_terms;

  template <class Backend>
  struct Layer {
    std::function<Terms<B>(const In&)> terms;
    Layer(const Given& options, const EncodingScope<Backend>&) : terms(options.terms) {}
    Terms<Backend> score_terms(const In& in) const { return terms(in); }
  };
};

template <class Encoding>
std::function<void()> running(const Encoding& encoding) {
  return [=] { Attention<AnyEncoding<B>, B>({.width = 8, .heads = 4}, encoding)(Matrix::Ones(3, 8)); };
}

struct ReadsTwice {
  static auto score(auto pair, auto z) { return z(pair.offset) + z(1); }
};

/// The weight of a query's one key is 2^bucket.
struct Buckets {
  static constexpr Weights weights = Weights::exp;
  static auto score(auto /*pair*/, auto n) {
    return (floor(n / n) + floor(log2(n)) + modulo(n, 3)) * std::numbers::ln2;
  }
};

BOOST_AUTO_TEST_SUITE(rules)

BOOST_AUTO_TEST_CASE(whole_quotients_logarithms_and_remainders_are_exact) {
  constexpr Index count = 200;
  std::vector<float> numbers(count), y(count);
  std::iota(numbers.begin(), numbers.end(), 1.0F);
  const float one = 1;
  const kernel::View n(numbers.data(), {1, 1, count, 1}), key(&one, {1, 1, 1, 1});
  const kernel::Problem problem{.queries = n,
                                .keys = key,
                                .values = key,
                                .causal = false,
                                .terms = {kernel::score_rule(Buckets{}, kernel::per_query(n))}};
  std::vector<std::byte> scratch(kernel::plan(problem).scratch);
  kernel::forward(problem, {y.data(), n.shape}, {}, {scratch});
  for (unsigned i = 1; i <= count; ++i)
    BOOST_REQUIRE(std::abs(y[i - 1] / static_cast<float>(1U << (std::bit_width(i) + i % 3)) - 1) < 1e-5);
}

BOOST_AUTO_TEST_CASE(an_input_of_the_wrong_shape_is_named) {
  BOOST_TEST(throws(running(Given{[](const In& in) {
                      return Terms<B>{score_rule(Fading{}, per_head(in.filled({1, 3}, 0)))};
                    }}),
                    {"per_head", "1 x 4", "1 x 3"}));
  BOOST_TEST(
      throws(running(Given{[](const In&) { return Terms<B>{score_rule(Fading{}, per_head(Tensor<B>{}))}; }}),
             {"per_head", "absent"}));
  BOOST_TEST(throws(running(Given{[](const In& in) {
                      return Terms<B>{rank_one_walk(in.keys, in.filled({3, 3}, 0))};
                    }}),
                    {"writes", "3 x 8", "3 x 3"}));
  BOOST_TEST(throws(running(Given{[](const In& in) {
                      return Terms<B>{content_factors(in.filled({3, 3}, 0))};
                    }}),
                    {"content_factors", "3 x 3"}));
}

BOOST_AUTO_TEST_CASE(a_curve_that_is_read_twice_is_refused) {
  BOOST_TEST(throws(running(Given{[](const In& in) {
                      return Terms<B>{score_rule(ReadsTwice{}, query_curve(in.queries, in.keys, 1))};
                    }}),
                    {"once", "2 times"}));
}

BOOST_AUTO_TEST_CASE(terms_that_exclude_each_other_are_refused) {
  BOOST_TEST(throws(running(Combine<Sink, StickBreaking>{}), {"sink_logit", "Weights::exp"}));
  BOOST_TEST(throws(running(Combine<PaTH, PaTH>{}), {"one rank_one_walk", "got 2"}));
}

BOOST_AUTO_TEST_CASE(blocks_are_computed_again_after_their_layer_is_gone) {
  Random random(1);
  const Matrix x = noise(20, 4, random);
  const auto gradient = [&](bool keep) {
    Tape<B> tape;
    const auto input = tape.variable(x);
    auto layer =
        std::make_unique<Attention<AnyEncoding<B>, B>>(AttentionOptions{.width = 4}, XPos{.scale_base = 0.5});
    const auto loss = sum(layer->forward(tape, input));
    if (!keep) layer.reset();
    tape.backward(loss);
    return tape.gradient(input).to_matrix();
  };
  BOOST_TEST(relative_error(gradient(false), gradient(true)) == 0);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace rules_test
