// Worked examples and the faults that users of attention libraries meet.
#include "attnpos/attnpos.hpp"
#include "support/compare.hpp"

namespace attention_test {

using namespace attnpos;
using namespace attnpos::testing;

using Double = Cpu<double>;
template <class Encoding>
using Function = AttentionFunction<Encoding, Double>;

/// Shows what an encoding's hooks are given, and what they can ask for.
struct Probe {
  std::function<void(const ScoreInputs<Double>&)> look;

  static constexpr std::string_view name = "probe";
  static constexpr Hooks hooks = Hooks::score_terms;

  template <class Backend>
  struct Layer {
    std::function<void(const ScoreInputs<Double>&)> look;
    Layer(const Probe& options, const EncodingScope<Backend>&) : look(options.look) {}
    Terms<Backend> score_terms(const ScoreInputs<Backend>& in) const {
      look(in);
      return {};
    }
  };
};

void look_at_grid(const Grid& grid, const std::function<void(const ScoreInputs<Double>&)>& look) {
  const Matrix zeros = Matrix::Zero(grid.tokens(), 1);
  Function<Probe>({.width = 1, .causal = false, .grid = grid}, {look})(zeros, zeros, zeros);
}

/// The scores that the encoding adds for the first query, up to a constant.
template <class Encoding>
Matrix added_scores(const Function<Encoding>& attend, Index tokens, Index head = 0) {
  const Matrix zeros = Matrix::Zero(tokens, attend.options().width);
  const Matrix logs = attend.inspect(zeros, zeros, zeros).weights[head].row(0).array().log();
  return logs.array() - logs(0);
}

BOOST_AUTO_TEST_SUITE(attention)

BOOST_AUTO_TEST_CASE(cope_by_hand) {
  const Matrix q = matrix({{1, 0, 0, 0}});
  const Matrix keys = Matrix::Zero(3, 4);
  for (const bool scaled : {true, false}) {
    Function<CoPE<>> attend({.width = 4}, {.positions = 3, .scale_position_term = scaled});
    attend.parameters().at("cope.table").assign(matrix({{0, 0, 0, 0}, {1, 0, 0, 0}, {4, 0, 0, 0}}));
    const auto seen = attend.inspect(q, keys, keys);
    BOOST_TEST(relative_error(seen.gates[0], matrix({{0.5, 0.5, 0.5}})) < 1e-15);
    BOOST_TEST(relative_error(seen.positions[0], matrix({{1.5, 1, 0.5}})) < 1e-15);
    BOOST_TEST(relative_error(seen.weights[0], scaled ? matrix({{.5434, .2567, .1999}})
                                                      : matrix({{.7361, .1643, .0996}})) < 2e-4);
  }
}

BOOST_AUTO_TEST_CASE(a_query_with_no_key_gives_zero) {
  Random random(1);
  Function<CoPE<>> attend({.width = 4});
  shake(attend.parameters(), random);
  const Matrix x = noise(4, 4, random);
  const Matrix real = x.bottomRows(2);
  auto alone = attend.forward(real, real, real);
  const auto wanted = alone.backward(real);
  const auto padded = [](const Matrix& rows) {
    return (Matrix(4, 4) << Matrix::Zero(2, 4), rows).finished();
  };

  // As padding, and as real queries that come before every key.
  const Matrix valid = matrix({{0, 0, 1, 1}});
  for (const Batch& batch : {Batch::padded(valid), Batch::padded(Matrix::Ones(1, 4), valid)}) {
    auto call = attend.forward(x, x, x, {batch});
    const auto gradients = call.backward(x);
    BOOST_TEST(relative_error(call.output(), padded(alone.output())) == 0);
    BOOST_TEST(relative_error(gradients.queries, padded(wanted.queries)) < 1e-14);
    BOOST_TEST(relative_error(gradients.keys, padded(wanted.keys)) < 1e-14);
    BOOST_TEST(relative_error(gradients.values, padded(wanted.values)) < 1e-14);
    BOOST_TEST(relative_error(gradients.parameters.at("cope.table"), wanted.parameters.at("cope.table")) <
               1e-14);
  }
}

BOOST_AUTO_TEST_CASE(masked_keys_do_not_leak) {
  AttentionFunction<CoPE<>> attend({.width = 8});
  shake(attend.parameters(), Random(1));
  for (const Index tokens : {16, 17, 64}) {
    Random random(2);
    const Matrix x = noise(tokens, 8, random);
    const Matrix weights = attend.inspect(x, x, x).weights[0].cast<double>();
    BOOST_TEST(Matrix(weights.triangularView<Eigen::StrictlyUpper>()).norm() == 0);
    Matrix huge = x;
    huge.row(tokens - 1).setConstant(1e30);
    const Matrix before = attend(x, x, x).topRows(tokens - 1).cast<double>();
    BOOST_TEST(relative_error(Eigen::MatrixXf(attend(x, huge, huge).topRows(tokens - 1)), before) == 0);
  }
}

BOOST_AUTO_TEST_CASE(a_nan_shows_in_the_output_and_harms_nothing_else) {
  Matrix x = Matrix::Ones(40, 8);
  const Matrix values = x;
  x(20, 0) = std::nan("");
  const Eigen::MatrixXf y = AttentionFunction<CoPE<>>({.width = 8})(values, x, values);
  BOOST_TEST(y.topRows(20).allFinite());
  BOOST_TEST(y.bottomRows(20).array().isNaN().all());
}

BOOST_AUTO_TEST_CASE(new_queries_are_the_last_tokens) {
  const Function<NoEncoding> attend({.width = 1});
  const Matrix zeros = Matrix::Zero(7, 1);
  const Matrix values = matrix({{1}, {2}, {3}, {4}, {5}, {6}, {7}});
  Cache<Double> cache;
  attend(zeros.topRows(4), zeros.topRows(4), values.topRows(4), cache);
  Cache<Double> branch = cache;
  attend(zeros.topRows(1), zeros.topRows(1), matrix({{100}}), branch);
  const Matrix means_of_5_6_7_keys = matrix({{3}, {3.5}, {4}});
  BOOST_TEST(throws([&] { attend(zeros.topRows(3), zeros.topRows(2), values.topRows(2), cache); },
                    {"3 x 1", "2 x 1"}));
  BOOST_TEST(relative_error(attend(zeros.topRows(3), zeros.topRows(3), values.bottomRows(3), cache),
                            means_of_5_6_7_keys) < 1e-15);
  BOOST_TEST(relative_error(attend(zeros.topRows(3), zeros, values), means_of_5_6_7_keys) < 1e-15);
  BOOST_TEST(relative_error(attend(zeros.topRows(1), zeros.topRows(1), matrix({{10}}), branch),
                            matrix({{20}})) < 1e-15);
  BOOST_TEST(
      throws([&] { Function<NoEncoding>({.width = 1})(zeros, zeros, values, cache); }, {"another model"}));
}

BOOST_AUTO_TEST_CASE(rope_pairings) {
  // Keys at position 0 do not turn, so the scores with the unit vectors spell out the turned query.
  const auto turned = []<class Pairing>(Pairing) {
    const Function<RoPE<Pairing>> attend({.width = 4, .score_scale = 1});
    Matrix channels(1, 4);
    for (Index c = 0; c < 4; ++c) {
      Matrix keys = Matrix::Zero(2, 4);
      keys(0, c) = 1;
      const Matrix weights = attend.inspect(matrix({{1, 2, 3, 4}}), keys, keys).weights[0];
      channels(c) = std::log(weights(0) / weights(1));
    }
    return channels;
  };
  BOOST_TEST(relative_error(turned(Interleaved{}), matrix({{-1.1426, 1.9221, 2.9599, 4.0298}})) < 2e-5);
  BOOST_TEST(relative_error(turned(Halves{}), matrix({{-1.9841, 1.9599, 2.4624, 4.0198}})) < 2e-5);
  BOOST_TEST(throws([] { Function<RoPE<Interleaved>>({.width = 8}, {.rotary_size = 3}); }, {"even", "3"}));
}

BOOST_AUTO_TEST_CASE(rope_keeps_its_precision_far_out) {
  Random random(1);
  const Matrix x = noise(6, 64, random);
  const AttentionFunction<RoPE<>> attend({.width = 64});
  Layout far = Layout::packed({6});
  far.first_position = 1'000'000;
  const auto score = [&](const Layout& layout) {
    const auto weights = attend.inspect(x, x, x, {layout}).weights[0];
    return std::log(weights(5, 2) / weights(5, 5));
  };
  BOOST_TEST(std::abs(score(far) - score(Layout::packed({6}))) < 1e-4);
}

BOOST_AUTO_TEST_CASE(alibi_slopes_and_t5_buckets) {
  const Function<ALiBi> attend({.width = 6, .heads = 6, .causal = false});
  const std::vector<double> slopes{1. / 4, 1. / 16, 1. / 64, 1. / 256, 1. / 2, 1. / 8};
  for (Index head = 0; head < 6; ++head)
    BOOST_TEST(std::abs(added_scores(attend, 2, head)(1) + slopes[head]) < 1e-14);
  Indices buckets;
  for (const Index key_minus_query : {-1, 1, -20, 20, -1000, 1000, -16, -32, -64})
    buckets.push_back(T5Bias<>{}.bucket(-key_minus_query, false));
  BOOST_TEST(buckets == (Indices{1, 17, 10, 26, 15, 31, 10, 12, 14}));
}

BOOST_AUTO_TEST_CASE(grids) {
  int offsets = 0;
  look_at_grid({2, 3},
               [&](const auto& in) { in.index_by_grid_offset([&](Index, Index) { return offsets++; }, 0); });
  BOOST_TEST(offsets == 15);
  Indices distinct;
  for (const Index side : {7, 8})
    look_at_grid({side, side}, [&](const auto& in) { distinct.push_back(in.distances().values.rows()); });
  BOOST_TEST(distinct == (Indices{27, 34}));

  const Function<ALiBi> attend({.width = 1, .causal = false, .grid = Grid{2, 3}});
  const Matrix zeros = Matrix::Zero(6, 1);
  const Matrix weights = attend.inspect(zeros, zeros, zeros).weights[0];
  BOOST_TEST(std::abs(256 * std::log(weights(2, 2) / weights(2, 3)) - std::sqrt(5)) <
             1e-10);  // not neighbours
  BOOST_TEST(throws([&] { added_scores(attend, 7); }, {"6 tokens", "got 7"}));
}

BOOST_AUTO_TEST_CASE(the_decay_decreases_and_the_ratio_stays_finite_for_any_parameters) {
  const AttentionOptions options{.width = 2, .heads = 2, .causal = false};
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    const double size = std::pow(10, seed % 7) / 10;  // up to 100,000
    Function<DistanceDecay<PerHead, ScalarForm>> decay(options);
    shake(decay.parameters(), Random(seed), size);
    decay.parameters().at("decay.gain").assign(Matrix::Ones(1, 2));
    const Matrix scores = added_scores(decay, 50);
    BOOST_TEST((scores.rightCols(49).array() <= scores.leftCols(49).array()).all());

    AttentionFunction<DistanceRatio<PerHead>> ratio(
        options, {.numerator_degree = 2, .denominator_degree = 1 + Index(seed % 3)});
    shake(ratio.parameters(), Random(seed), size);
    const Matrix ones = Matrix::Ones(50, 2);
    BOOST_TEST(ratio(ones, ones, ones).allFinite());
  }
}

BOOST_AUTO_TEST_CASE(any_memory_layout_gives_the_same_result) {
  Random random(1);
  const Matrix x = noise(10, 6, random);
  const Function<ALiBi> attend({.width = 6, .heads = 2});
  const CallOptions<Double> two{Layout::packed({5, 5})};
  const Matrix wanted = attend(x, x, x, two);

  std::vector<double> memory(400);
  Eigen::Map<Matrix, Eigen::Unaligned, Eigen::Stride<23, 2>> strided(memory.data() + 1, 10, 6);
  strided = x;
  const Eigen::Matrix<double, 10, 6, Eigen::RowMajor> by_rows = x;
  const StridedHeads<double> heads{memory.data() + 201, 2, 2, 5, 3};
  heads.assign(x);
  BOOST_TEST(memory[201 + 15] == x(0, 3));  // the second head of the first token
  BOOST_TEST(relative_error(attend(strided, by_rows, heads.matrix(), two), wanted) == 0);
  BOOST_TEST(relative_error(attend(x.array(), x.transpose().transpose(), 2 * x - x, two), wanted) == 0);
}

BOOST_AUTO_TEST_CASE(threads_may_split_one_long_head) {
  Random random(1);
  const Matrix x = noise(1100, 5, random);
  using Everything =
      Combine<CoPE<PerHead, ValueGates>, Forgetting<SharedHeads>, Relative<PerHead, KeysAndValues>, T5Bias<>>;
  Function<Everything> attend({.width = 5});
  shake(attend.parameters(), random);
  const auto gradients_with = [&](int threads) {
    set_threads(threads);
    auto gradients = attend.forward(x, x, x, {.layer_input = Tensor<Double>(x)}).backward(x);
    set_threads(0);
    gradients.parameters.insert({{"q", gradients.queries}, {"k", gradients.keys}, {"v", gradients.values}});
    return gradients.parameters;
  };
  const auto serial = gradients_with(1);
  const auto again = gradients_with(3);
  for (const auto& [name, gradient] : gradients_with(3)) {
    BOOST_TEST(relative_error(gradient, serial.at(name)) < 1e-11, name);
    BOOST_TEST(relative_error(gradient, again.at(name)) == 0, name);
  }
}

BOOST_AUTO_TEST_CASE(wrong_shapes_name_both_values) {
  BOOST_TEST(throws([] { Attention<CoPE<>>({.width = 64})(Eigen::MatrixXf::Zero(2, 63)); }, {"63", "64"}));
  BOOST_TEST(throws([] { Attention<CoPE<>>({.width = 10, .heads = 3}); }, {"10", "3"}));
  BOOST_TEST(
      throws([] { Attention<CoPE<>>({.width = 8, .heads = 4, .kv_heads = 3}); }, {"4 heads", "3 key"}));
  BOOST_TEST(throws([] { Attention<CoPESlope<>>({.width = 8, .causal = false}); }, {"cope_slope", "causal"}));
  BOOST_TEST(throws(
      [] {
        Attention<CoPE<>>({.width = 8})(Eigen::MatrixXf::Zero(5, 8), Layout::packed({2, 2}));
      },
      {"5 rows", "4 tokens"}));
  BOOST_TEST(throws([] { Function<Sinusoidal>({.width = 8}); }, {"sinusoidal", "embeddings"}));
  const Matrix x = Matrix::Zero(2, 8);
  BOOST_TEST(throws([&] { Function<Forgetting<SharedHeads>>({.width = 8})(x, x, x); },
                    {"forgetting", "input", "2 x 8"}));
  BOOST_TEST(throws([] { Batch::padded(matrix({{0, -1e9}})); }, {"mask", "-1000000000"}));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace attention_test
