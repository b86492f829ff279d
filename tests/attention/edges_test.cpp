// Defaults at the edges: of float's range, of masks and positions, and of what a job may cost.
#include <boost/test/unit_test.hpp>
#include <cmath>

#include "support/cases.hpp"

namespace attnpos::testing::edges_test {

using B = Cpu<float>;
using Any = AnyEncoding<>;
using Floats = Eigen::MatrixXf;

Matrix some(Index rows, Index cols, std::uint64_t seed = 1) {
  Random random(seed);
  return noise(rows, cols, random);
}

/// An encoding whose terms are a function's.
struct Scored {
  std::function<Terms<B>(const ScoreInputs<B>&)> terms;
  static constexpr std::string_view name = "scored";
  static constexpr Hooks hooks = Hooks::score_terms;
  static constexpr Positions takes = Positions::whole;
  template <class Backend>
  struct Layer {
    std::function<Terms<B>(const ScoreInputs<B>&)> terms;
    Layer(const Scored& options, const EncodingScope<Backend>&) : terms(options.terms) {}
    Blocks blocks(const ScoreInputs<B>&) const { return {}; }
    Terms<B> score_terms(const ScoreInputs<B>& in) const { return terms(in); }
  };
};

struct LogGates {
  auto score(auto pair) const {
    return 0.01 * log(sigmoid(pair.content)) + 0.02 * log(1 - sigmoid(-pair.content));
  }
};

/// q exp(P) against k exp(-P), with P a running sum.
struct Growing {
  static constexpr std::string_view name = "growing";
  static constexpr Hooks hooks = Hooks::token_features | Hooks::encode_heads;
  template <class Backend>
  struct Layer {
    Layer(const Growing&, const EncodingScope<Backend>& scope) { scope.require_causal(); }
    Tensor<Backend> token_features(const Tensor<Backend>& x, const Tokens<Backend>& tokens) const {
      return tokens.running_sum(tokens.filled({x.rows(), 1}, -0.06));
    }
    Tensor<Backend> encode_heads(const Tensor<Backend>& x, const Tokens<Backend>& tokens) const {
      return x * exp(tokens.role == Role::queries ? tokens.features() : -tokens.features());
    }
  };
};

BOOST_AUTO_TEST_SUITE(edges)

BOOST_AUTO_TEST_CASE(the_last_tokens_are_the_last_rows) {
  const Attention<CoPE<>> layer({.width = 4});
  const Matrix x = some(9, 4);
  BOOST_TEST(relative_error(layer.last_tokens(x, 3), layer(x).bottomRows(3).cast<double>()) < 1e-6);
  BOOST_TEST(throws([&] { layer.last_tokens(x, 10); }, {"9 tokens", "10"}));
  const AttentionFunction<NoEncoding> attend({.width = 4});
  BOOST_TEST(throws([&] { attend(x, x.topRows(3), x.topRows(3)); }, {"9 queries", "only 3"}));
}

BOOST_AUTO_TEST_CASE(layers_of_one_scope_count_themselves) {
  Parameters<B> all;
  const Scope<B> scope(all, 1);
  for (const std::string name : {"a", "b", "c", "d", "b"}) {
    const Attention<Any> layer(scope.child(name).shared(), {.width = 4}, EveryKth<CoPE<>>{});
    const CrossAttention<Any> cross(scope.child("cross" + name).shared(), {.width = 4}, NoEncoding{});
    BOOST_TEST(layer.options().layer == name[0] - 'a');
    BOOST_TEST(all.contains(name + ".cope.table") == (name == "b" || name == "d"));
  }
  BOOST_TEST(throws([] { Attention<Any>({.width = 4}, EveryKth<CoPE<>>{}); }, {"period of 2", "layer"}));
}

BOOST_AUTO_TEST_CASE(a_matrix_of_positions_has_the_batchs_shape) {
  const Matrix stamps = matrix({{0, 1, 2}, {100, 105, 110}});
  for (const Batch& batch : {Batch::padded(Matrix::Ones(2, 3)), Batch(Layout::packed({3, 3}))}) {
    const Attention<RoPE<>> layer({.width = 4});
    BOOST_TEST((layer(some(6, 4), batch.with_positions(stamps)) ==
                layer(some(6, 4), batch.with_positions({0, 1, 2, 100, 105, 110}))));
    BOOST_TEST(throws([&] { return batch.with_positions(stamps.transpose()); }, {"2 sequences", "3 x 2"}));
  }
  BOOST_TEST(throws(
      [&] {
        return Batch(Layout::packed({2, 4})).with_positions(stamps);
      },
      {"2 tokens", "2 x 3"}));
}

BOOST_AUTO_TEST_CASE(what_cannot_be_consistent_is_refused_by_name) {
  const auto run = [](const Any& encoding, const Batch& batch = {}) {
    return [=] { Attention<Any>({.width = 8}, encoding)(some(3, 8), batch); };
  };
  BOOST_TEST(throws(run(Combine<XPos, PaTH>{}), {"xpos", "path"}));
  BOOST_TEST(throws(run(XPos{}, Batch().with_positions({0, 30000, 5})), {"position 5", "30000"}));
  BOOST_TEST(throws(run(Combine<PoPE, TransformerXL>{}), {"pope", "widens"}));
}

BOOST_AUTO_TEST_CASE(positions_pass_to_a_part_in_other_layers) {
  const Transformer<Any> model({.width = 8, .layers = 2}, Combine<Forgetting<>, EveryKth<RoPE<>>>{});
  const Matrix plain = model(some(2, 8)).cast<double>();
  BOOST_TEST(relative_error(model(some(2, 8), Batch().with_positions({3, 4})), plain) < 1e-5);
  BOOST_TEST(relative_error(model(some(2, 8), Batch().with_positions({3, 9})), plain) > 1e-5);
}

BOOST_AUTO_TEST_CASE(the_logarithm_of_a_gate_is_exact_far_out) {
  const AttentionFunction<Scored> attend({.head_size = 1},
                                         {[](const auto&) { return Terms<B>{score_rule(LogGates{})}; }});
  for (const double far : {-41.0, -200.0}) {
    auto call = attend.forward(matrix({{1}}), matrix({{far}, {0}}), matrix({{1}, {0}}));
    const double weight = 1 / (1 + std::exp(0.03 * (std::log(0.5) - far)));
    BOOST_TEST(relative_error(call.output(), matrix({{weight}})) < 1e-5);
    BOOST_TEST(relative_error(call.backward(matrix({{1}})).queries,
                              matrix({{0.03 * far * weight * (1 - weight)}})) < 1e-4);
  }
}

BOOST_AUTO_TEST_CASE(extreme_scores_and_caps_keep_the_weights) {
  const AttentionFunction<StickBreaking> sticks({.head_size = 1});
  for (const double score : {1e6, 1e30})
    BOOST_TEST(relative_error(sticks(matrix({{1}}), matrix({{score}, {0}, {0}}), matrix({{2}, {8}, {0}})),
                              matrix({{5}})) < 1e-5);
  const Matrix x = some(3, 4);
  const Matrix plain = AttentionFunction<NoEncoding>({.width = 4})(x, x, x).cast<double>();
  BOOST_TEST(relative_error(AttentionFunction<SoftCap>({.width = 4}, {1e39})(x, x, x), plain) < 1e-5);
  BOOST_TEST(relative_error(AttentionFunction<SoftCap>({.width = 4}, {1e-50})(x.row(2), x, x),
                            x.colwise().mean()) < 1e-5);
}

BOOST_AUTO_TEST_CASE(the_check_finds_what_overflows_in_float) {
  const EncodingCheck check = check_encoding(Growing{}, {.width = 4});
  BOOST_TEST_REQUIRE(check.failures.size() == 1U);
  BOOST_TEST(check.failures[0].property == "long text");
}

BOOST_AUTO_TEST_CASE(a_key_that_nobody_sees_changes_no_gradient) {
  for (const Any& encoding :
       {Any(DAPE<>{}), Any(DeBERTa{}), Any(SelectiveRoPE{}), Any(PoPE{}), Any(ThresholdRelative{})}) {
    const AttentionFunction<Any> attend({.heads = 2, .head_size = 4, .window = 3}, encoding);
    const auto gradients = [&](double unseen) {
      Matrix keys = some(12, 8, 2);
      keys.row(6).setConstant(unseen);
      const CallOptions<B> options{Layout::packed({12}).select({3, 10}), Tensor<B>(some(12, 8, 3))};
      return attend.forward(some(2, 8), keys, keys, options).backward(some(2, 8, 4));
    };
    const auto spoiled = gradients(std::nan(""));
    const auto clean = gradients(1);
    BOOST_TEST(relative_error(spoiled.queries, clean.queries.cast<double>(), 1) < 1e-6);
    BOOST_TEST(relative_error(spoiled.keys, clean.keys.cast<double>(), 1) < 1e-6);
    for (const auto& [name, gradient] : clean.parameters)
      BOOST_TEST(relative_error(spoiled.parameters.at(name), gradient.cast<double>(), 1) < 1e-6, name);
  }
}

BOOST_AUTO_TEST_CASE(a_rule_does_not_hide_a_query_of_nan) {
  const Matrix x = some(4, 8);
  const AttentionFunction<ThresholdRelative> attend({.width = 8});
  BOOST_TEST(attend(Matrix::Constant(4, 8, std::nan("")), x, x, {.layer_input = Tensor<B>(x)})
                 .array()
                 .isNaN()
                 .all());
}

BOOST_AUTO_TEST_CASE(lists_of_pairs_and_offsets_follow_the_job) {
  Index pairs = 0;
  const Scored counter{[&](const ScoreInputs<B>& in) {
    pairs +=
        std::ssize(in.pairs_in_reach().key_rows) + std::ssize(in.position_pairs_in_reach().key_positions);
    return Terms<B>{};
  }};
  Attention<Scored>({.width = 2, .window = 32}, counter)(Floats::Zero(8000, 2));
  BOOST_TEST(pairs < 2 * 8000 * 300);

  std::vector<float> offsets;
  const Scored lister{[&](const ScoreInputs<B>& in) {
    offsets = in.offsets().values.to_vector();
    return Terms<B>{};
  }};
  Attention<Scored>({.width = 2}, lister)(Floats::Zero(3, 2), Batch().with_positions({0, 2, 432000}));
  BOOST_TEST(offsets == (std::vector<float>{0, 2, 431998, 432000}), boost::test_tools::per_element());
}

BOOST_AUTO_TEST_CASE(generating_under_a_window_gives_the_whole_texts_tokens) {
  Decoder<PaTH> model({.vocabulary = 9, .width = 8, .window = 1});  // its convolution looks beyond the window
  shake(model.parameters(), Random(1), 1);
  Indices text{1};
  for (const Index token : generate(model, text, {.max_tokens = 20})) {
    const Floats logits = model(text).bottomRows(1);
    BOOST_TEST(logits(token) > *std::max_element(logits.data(), logits.data() + 9) - 1e-4);
    text.push_back(token);
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace attnpos::testing::edges_test
