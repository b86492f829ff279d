// Positions as data, and what hooks can ask for.
#include "attnpos/attnpos.hpp"
#include "support/compare.hpp"

namespace positions_test {

using namespace attnpos;
using namespace attnpos::testing;

using Any = AnyEncoding<Precise>;
using Layer = Attention<Any, Precise>;
using T = Tensor<Precise>;
const std::vector<double> stamps{0, 1, 10, 11.5, 11.5, -3};

Layer shaken(const Any& encoding, Index window = 0) {
  Layer layer({.width = 4, .heads = 2, .window = window}, encoding);
  shake(layer.parameters(), Random(1));
  return layer;
}

Matrix some_tokens(Index count) {
  Random random(2);
  return noise(count, 4, random);
}

/// Gives each head one more channel: the running sum, over the tokens before, of the input's first column.
struct Widening {
  static constexpr std::string_view name = "widening";
  static constexpr Hooks hooks = Hooks::token_features | Hooks::encode_heads;

  template <class Backend>
  struct Layer {
    Layer(const Widening&, const EncodingScope<Backend>&) {}
    Tensor<Backend> token_features(const Tensor<Backend>& x, const Tokens<Backend>& tokens) const {
      return tokens.running_sum(tokens.earlier(slice(x, 0, 0, {x.rows(), 1})));
    }
    Tensor<Backend> encode_heads(const Tensor<Backend>& x, const Tokens<Backend>& tokens) const {
      return join_columns(x, repeat_columns(tokens.features(), tokens.heads), tokens.heads);
    }
  };
};

/// Adds q . k from before `encode_heads`, takes away that from after, and adds the two tokens' features'
/// product.
struct Unturned {
  static constexpr std::string_view name = "unturned";
  static constexpr Hooks hooks = Hooks::token_features | Hooks::score_terms;

  template <class Backend>
  struct Layer {
    Widening::Layer<Backend> features;
    Layer(const Unturned&, const EncodingScope<Backend>& scope) : features({}, scope) {}
    Tensor<Backend> token_features(const Tensor<Backend>& x, const Tokens<Backend>& tokens) const {
      return features.token_features(x, tokens);
    }
    Terms<Backend> score_terms(const ScoreInputs<Backend>& in) const {
      const PairList pairs = in.pairs();
      const auto dot = [&](const auto& q, const auto& k, Index heads) {
        return in.scale * sum_per_head(take_rows(q, pairs.query_rows) * take_rows(k, pairs.key_rows), heads);
      };
      return {pair_table(dot(in.queries, in.plain_keys(), 2) - dot(in.encoded_queries, in.keys, 2) +
                             dot(in.query_features(), in.features, 1),
                         pairs.index)};
    }
  };
};

BOOST_AUTO_TEST_SUITE(positions)

BOOST_AUTO_TEST_CASE(rope_turns_by_real_positions_and_masks_by_place) {
  const AttentionFunction<RoPE<>, Precise> attend({.width = 2, .score_scale = 1});
  const Matrix unit = Matrix::Ones(6, 1) * matrix({{1, 0}});
  const Matrix weights = attend.inspect(unit, unit, unit, {Batch().with_positions(stamps)}).weights[0];
  Matrix wanted = Matrix::Zero(6, 6);
  for (Index i = 0; i < 6; ++i) {
    for (Index j = 0; j <= i; ++j) wanted(i, j) = std::exp(std::cos(stamps[i] - stamps[j]));
    wanted.row(i) /= wanted.row(i).sum();
  }
  BOOST_TEST(relative_error(weights, wanted) < 1e-12);
}

BOOST_AUTO_TEST_CASE(input_encodings_read_the_given_positions) {
  const Matrix x = some_tokens(2);
  Layer learned = shaken(LearnedAbsolute{9});
  Layer plain = shaken(NoEncoding{});
  for (auto& [name, parameter] : plain.parameters())
    parameter.assign(learned.parameters().at(name).value().to_matrix());
  const Matrix rows = take_rows(learned.parameters().at("learned.table").value(), {7, 2}).to_matrix();
  BOOST_TEST(relative_error(learned(x, Batch().with_positions(Indices{7, 2})), plain(Matrix(x + rows))) <
             1e-12);

  const Matrix waves = matrix({{std::sin(0.5), std::cos(0.5), std::sin(0.005), std::cos(0.005)},
                               {std::sin(-2), std::cos(-2), std::sin(-0.02), std::cos(-0.02)}});
  BOOST_TEST(relative_error(shaken(Sinusoidal{})(x, Batch().with_positions(matrix({{0.5, -2}}))),
                            shaken(NoEncoding{})(Matrix(x + waves))) < 1e-12);
}

BOOST_AUTO_TEST_CASE(positions_pass_through_padding_and_the_cache) {
  const Layer layer = shaken(Combine<Sinusoidal, RoPE<>, CoPE<>>{});
  const Matrix x = some_tokens(6);
  const Matrix whole = layer(x, Batch().with_positions(stamps));
  Cache<Precise> cache;
  for (Index t = 0; t < 6; ++t)
    BOOST_TEST(relative_error(layer(Matrix(x.row(t)), cache, Batch().with_positions({stamps[t]})),
                              whole.row(t)) < 1e-12);
  BOOST_TEST(throws([&] { layer(Matrix(x.row(0)), cache); }, {"6 tokens", "have none"}));

  Matrix padded = Matrix::Zero(4, 4);
  padded.bottomRows(3) = x.topRows(3);
  const Batch batch = Batch::padded(matrix({{0, 1, 1, 1}})).with_positions({std::nan(""), 0, 1, 10});
  BOOST_TEST(relative_error(Matrix(layer(padded, batch).bottomRows(3)), whole.topRows(3)) < 1e-12);
}

/// The first head's weights.
Matrix weights_of(const Any& encoding, bool causal, const Matrix& x, const Batch& batch) {
  AttentionFunction<Any, Precise> attend({.width = 4, .heads = 2, .causal = causal}, encoding);
  shake(attend.parameters(), Random(1));
  return attend.inspect(x, x, x, {.batch = batch}).weights[0];
}

BOOST_AUTO_TEST_CASE(tokens_at_given_positions_score_as_they_would_within_a_longer_text) {
  const Matrix text = some_tokens(40);
  const Indices kept{0, 1, 2, 5, 6, 11, 12, 13, 20, 27, 28, 39};
  const std::vector<std::pair<Any, bool>> encodings{
      {ALiBi{}, false},         {Kerple<>{}, false},      {T5Bias<>{}, false},
      {Relative<>{9}, false},   {DistanceMlp<>{}, false}, {DistanceDecay<PerHead, ScalarForm>{7}, false},
      {TransformerXL{}, false}, {DeBERTa{8, 24}, false},  {DAPE<>{3}, false},
      {PoPE{}, false},          {Fire<>{3, 9}, true},     {XPos{.scale_base = 1}, true}};
  for (std::size_t n = 0; n < encodings.size(); ++n) {
    for (const bool causal : {true, encodings[n].second}) {
      const Matrix among_all = weights_of(encodings[n].first, causal, text, {})(kept, kept);
      const Matrix wanted = among_all.array().colwise() / among_all.rowwise().sum().array();
      const Batch batch = Batch().with_positions(std::vector<double>(kept.begin(), kept.end()));
      BOOST_TEST(relative_error(weights_of(encodings[n].first, causal, text(kept, Eigen::seqN(0, 4)), batch),
                                wanted) < 1e-11,
                 "encoding " << n);
    }
  }
}

BOOST_AUTO_TEST_CASE(each_sequence_of_a_batch_has_its_own_positions_for_scores) {
  const Matrix x = some_tokens(7);
  for (const Any& encoding :
       std::vector<Any>{ALiBi{}, Kerple<>{}, T5Bias<>{}, Relative<>{9}, DeBERTa{8, 24}}) {
    const Layer layer = shaken(encoding);
    const Matrix both =
        layer(x, Batch(Layout::packed({3, 4}))
                     .with_positions(std::vector<double>{0, 2, 3, 1e9, 1e9 + 4, 1e9 + 4, 1e9 + 9}));
    const Matrix alone =
        layer(Matrix(x.bottomRows(4)), Batch().with_positions(std::vector<double>{0, 4, 4, 9}));
    BOOST_TEST(relative_error(Matrix(both.bottomRows(4)), alone) < 1e-12);
  }
}

BOOST_AUTO_TEST_CASE(real_distances_keep_their_digits_in_float_between_large_time_stamps) {
  const Eigen::MatrixXf zeros = Eigen::MatrixXf::Zero(2, 8);
  const auto weights = [&](const AnyEncoding<Tested<float>>& encoding) {
    const AttentionFunction<AnyEncoding<Tested<float>>, Tested<float>> attend({.width = 8, .heads = 8},
                                                                              encoding);
    return attend
        .inspect(zeros, zeros, zeros, {.batch = Batch().with_positions(std::vector{1.8e9, 1.8e9 + 0.25})})
        .weights[0];
  };
  const Eigen::MatrixXf alibi = weights(ALiBi{});
  BOOST_TEST(std::abs(std::log(alibi(1, 1) / alibi(1, 0)) - 0.5 * 0.25) < 1e-5);
  const Eigen::MatrixXf power = weights(Kerple<PerHead, PowerKernel>{});
  BOOST_TEST(std::abs(std::log(power(1, 1) / power(1, 0)) -
                      std::log(2) * std::pow(0.25, 2 / (1 + std::exp(1)))) < 1e-5);
}

BOOST_AUTO_TEST_CASE(xpos_stays_finite_in_float_where_its_usual_split_overflows) {
  const Eigen::MatrixXf x = some_tokens(4).cast<float>();
  const Attention<AnyEncoding<Tested<float>>, Tested<float>> layer({.width = 4}, XPos{});
  const Eigen::MatrixXf far = layer(x, Batch().with_positions(std::vector<double>{0, 1, 1e6, 1e6 + 1}));
  BOOST_TEST(far.allFinite());
  BOOST_TEST(relative_error(Eigen::MatrixXf(far.topRows(2)), layer(x.topRows(2)).cast<double>()) < 1e-5);
}

BOOST_AUTO_TEST_CASE(positions_that_an_encoding_cannot_use_are_refused_by_name) {
  const auto with = [](const Any& encoding, const std::vector<double>& positions) {
    return [=] { shaken(encoding)(some_tokens(2), Batch().with_positions(positions)); };
  };
  BOOST_TEST(throws(with(LearnedAbsolute{9}, {0, 1.5}), {"learned", "whole", "1.5"}));
  BOOST_TEST(throws(with(LearnedAbsolute{9}, {0, 9}), {"9 positions", "10"}));
  BOOST_TEST(throws(with(LearnedAbsolute{9}, {0, -1}), {"negative", "-1"}));
  BOOST_TEST(throws(with(CoPE<>{}, {0, 1}), {"cope", "takes no positions"}));
  BOOST_TEST(throws(with(Combine<RoPE<>, Unturned>{}, {0, 1}), {"unturned", "takes no positions"}));
  BOOST_TEST(throws(with(T5Bias<>{}, {0, 1.5}), {"t5", "whole", "1.5"}));
  BOOST_TEST(throws(with(Relative<>{}, {0, 1e9}), {"4194304 apart"}));
  BOOST_TEST(throws(with(RoPE<>{}, {0}), {"1 positions for 2 rows"}));
  BOOST_TEST(throws(with(RoPE<>{}, {0, std::nan("")}), {"row 1", "nan"}));
}

BOOST_AUTO_TEST_CASE(widened_heads_equal_the_dense_term_that_they_stand_for) {
  const Matrix x = some_tokens(45);
  Layer wide = shaken(Widening{});
  const Layer dense = shaken(Combine<RoPE<>, Unturned>{});
  for (const Layout& layout : {Layout::packed({45}), Layout::packed({40, 5}).select({0, 39, 41})})
    BOOST_TEST(relative_error(wide(x, layout), dense(x, layout)) < 1e-12);
  const Matrix sums = matrix({{0, x(0, 0), x(0, 0) + x(1, 0)}});
  const AttentionFunction<Widening, Precise> alone({.width = 4, .score_scale = 1});
  const Matrix zeros = Matrix::Zero(3, 4);
  const Matrix weights =
      alone.inspect(zeros, zeros, zeros, {.layer_input = T(Matrix(x.topRows(3)))}).weights[0];
  BOOST_TEST(std::abs(std::log(weights(2, 1) / weights(2, 0)) - sums(2) * sums(1)) < 1e-12);

  const GradientCheck check = check_gradients(
      wide.parameters(), [&](Tape<Precise>& tape) { return sum(sin(wide.forward(tape, T(x)))); });
  BOOST_TEST(check.passed(), check);
}

BOOST_AUTO_TEST_CASE(running_sums_and_plain_keys_go_on_from_the_cache) {
  const Matrix x = some_tokens(40);
  for (const Layer& layer : {shaken(Widening{}, 3), shaken(Combine<RoPE<>, Unturned>{}, 3)}) {
    const Matrix whole = layer(x);
    for (Cache<Precise> cache : {Cache<Precise>(), Cache<Precise>::windowed(2)}) {
      for (Index t = 0; t < 38; ++t) {
        BOOST_TEST(relative_error(layer(Matrix(x.middleRows(t, 3)), cache), whole.middleRows(t, 3)) < 1e-12);
        cache.truncate(t + 1);
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(a_windowed_cache_stays_small_and_says_what_it_cannot_restore) {
  const Layer layer = shaken(RoPE<>{}, 4);
  auto cache = Cache<Precise>::windowed();
  for (int n = 0; n < 50; ++n) layer(some_tokens(10), cache);
  BOOST_TEST(cache.length() == 500);
  for (const auto& [name, rows] : detail_state(cache).rows) BOOST_TEST(rows.body.rows < 30);
  BOOST_TEST(throws([&] { cache.truncate(100); }, {"100 tokens", "dropped"}));
  cache.clear();
  BOOST_TEST(throws([&] { shaken(RoPE<>{})(some_tokens(1), cache); }, {"window is 0"}));
}

BOOST_AUTO_TEST_CASE(an_endless_window_or_distance_changes_nothing) {
  const Matrix x = some_tokens(40);
  const auto with = [&](Index limit) {
    return Layer({.width = 4, .causal = false, .window = limit}, DistanceDecay<>{limit})(x);
  };
  BOOST_TEST(relative_error(with(PTRDIFF_MAX), with(0)) == 0);
}

BOOST_AUTO_TEST_CASE(a_hidden_infinite_key_or_value_spoils_no_gradient_of_a_query) {
  const AttentionFunction<NoEncoding, Precise> attend({.width = 4, .window = 5});
  const Matrix x = some_tokens(40);
  Matrix spoiled = x;
  spoiled(0, 0) = spoiled(39, 1) = std::numeric_limits<double>::infinity();
  const auto gradient = [&](const Matrix& keys) {
    return Matrix(attend.forward(x, keys, keys).backward(x).queries.middleRows(5, 34));
  };
  BOOST_TEST(relative_error(gradient(spoiled), gradient(x)) < 1e-12);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace positions_test
