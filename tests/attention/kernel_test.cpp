// kernel.hpp on the CPU, and what its redesign gave the tape.
#include <thread>

#include "attnpos/io.hpp"
#include "support/kernel_case.hpp"
#include "support/probe_rules.hpp"

namespace kernel_test {

using namespace attnpos;
using namespace attnpos::testing;

using B = Cpu<double>;

/// One head of the rule Wild, pair by pair.
Matrix wild_by_hand(const std::vector<Matrix>& in, bool causal) {
  const Matrix &q = in[0], &k = in[1], &v = in[2], &narrow = in[3], &table = in[4], &bias = in[5];
  const auto curve = [](const Eigen::VectorXd& rows, double p) {
    p = std::clamp(p, 0.0, static_cast<double>(rows.size() - 1));
    const double low = std::floor(p);
    return rows(static_cast<Index>(low)) * (1 - (p - low)) +
           rows(static_cast<Index>(std::ceil(p))) * (p - low);
  };
  const Matrix s = q * k.transpose() / std::sqrt(q.cols());
  Matrix e = Matrix::Zero(s.rows(), s.cols());
  for (Index i = 0; i < s.rows(); ++i) {
    for (Index j = 0; j < (causal ? i + 1 : s.cols()); ++j) {
      double sum = 0;
      for (Index t = std::min(i, j) + 1; t < (j <= i ? i + 1 : j); ++t) sum += 0.4 + 2.5 * std::sin(s(i, t));
      const auto offset = static_cast<double>(i - j);
      e(i, j) = std::exp(s(i, j) + curve(table * narrow.row(i).transpose(), sum) * std::cos(sum / 8) +
                         curve(bias.transpose(), offset / 2 + 3.25)) /
                (1 + std::exp(std::floor(offset / 4) / 9 - std::pow(1 + std::abs(sum), 0.3)));
    }
  }
  return (e.array().colwise() / e.rowwise().sum().array()).matrix() * v;
}

template <class Backend>
void start_wild(KernelCase<Backend>& c, bool causal) {
  c.start({1, 1, 90, 6}, 1, 90);
  c.problem.causal = causal;
  const auto [narrow, of_narrow] = c.input({1, 1, 90, 3});
  const auto [table, of_table] = c.input({1, 1, 12, 3});
  const auto [bias, of_bias] = c.input({1, 1, 1, 20});
  c.problem.terms = {
      kernel::score_rule(Wild{}, kernel::query_curve(narrow, table), kernel::head_curve(bias))};
  c.gradients.terms = {{of_narrow, of_table, of_bias}};
}

BOOST_AUTO_TEST_SUITE(standalone)

BOOST_AUTO_TEST_CASE(a_rule_that_no_shortcut_fits_matches_its_formula_and_its_slopes) {
  for (const bool causal : {true, false}) {
    KernelCase<B> c;
    KernelCase<Cpu<float>> single;
    start_wild(c, causal);
    start_wild(single, causal);
    const std::vector<Matrix> found = c.run(), in_float = single.run();
    BOOST_TEST(relative_error(found[0], wild_by_hand(c.inputs, causal)) < 1e-12);
    Random random(1);
    for (std::size_t n = 0; n < c.inputs.size(); ++n) {
      const Matrix move = 1e-8 * noise(c.inputs[n].rows(), c.inputs[n].cols(), random);
      const auto loss = [&](double sign) {
        std::vector<Matrix> moved = c.inputs;
        moved[n] += sign * move;
        return wild_by_hand(moved, causal).cwiseProduct(c.direction).sum();
      };
      BOOST_TEST(std::abs((loss(1) - loss(-1)) / 2 / found[n + 1].cwiseProduct(move).sum() - 1) < 1e-4);
      BOOST_TEST(relative_error(in_float[n + 1], found[n + 1]) < 1e-4);
    }
  }
}

BOOST_AUTO_TEST_CASE(backward_gives_the_same_bits_again_on_another_thread_and_with_more_saved) {
  Random random(1);
  const kernel::Axes shape{3, 2, 100, 8}, rows{1, 1, 9, 8};
  const Matrix x = noise(8, 600, random), table = noise(8, 9, random);
  const kernel::View view(x.data(), shape);
  const kernel::ProblemOn<B> problem{
      .queries = view,
      .keys = view,
      .values = view,
      .terms = {kernel::score_rule(CountedTableRule{}, kernel::query_curve(view, {table.data(), rows}))}};
  const kernel::Sizes sizes = kernel::plan(problem);
  BOOST_TEST((sizes.saved == 0 && sizes.most_saved > 0));
  std::vector<Matrix> found;
  for (const std::size_t room : {sizes.saved, sizes.most_saved}) {
    std::vector<std::byte> saved(room), scratch(sizes.scratch);
    Matrix y = x;
    kernel::forward(problem, {y.data(), shape}, saved, {scratch});
    const auto backward = [&] {
      Matrix& both = found.emplace_back(Matrix::Zero(8, 609));
      const kernel::MutableView dx(both.data(), shape);
      std::vector<std::byte> own(sizes.scratch, std::byte{0xff});
      kernel::backward(problem, {y.data(), shape}, view, saved, {dx, dx, dx, {{dx, {&both(0, 600), rows}}}},
                       {own});
    };
    backward();
    backward();
    std::thread(backward).join();
  }
  for (const Matrix& again : found) BOOST_TEST((again == found[0] && again.rightCols(9).norm() > 0));
}

BOOST_AUTO_TEST_CASE(a_wrong_shape_stride_or_length_or_too_little_room_is_named) {
  std::vector<float> x(400), y(400);
  const kernel::Axes shape{2, 2, 10, 4};
  const kernel::Problem sound{
      .queries = {x.data(), shape}, .keys = {x.data(), shape}, .values = {x.data(), shape}};
  const auto planning = [&](const std::function<void(kernel::Problem&)>& spoil) {
    return [=] {
      kernel::Problem problem = sound;
      spoil(problem);
      kernel::plan(problem);
    };
  };
  const std::vector<int> lengths{3, 11}, offsets{0, 12, 10};
  const Indices codes(20, 5), zeros(10);
  BOOST_TEST(
      throws(planning([](auto& p) { p.keys.shape.size = 5; }), {"keys", "[2, 2, 10, 4]", "[2, 2, 10, 5]"}));
  BOOST_TEST(throws(planning([](auto& p) { p.values.shape.tokens = 9; }), {"values", "[2, 2, 9, 4]"}));
  BOOST_TEST(throws(planning([](auto& p) { p.keys.data = nullptr; }), {"keys", "no memory"}));
  BOOST_TEST(throws(planning([&](auto& p) { p.key_lengths = lengths; }), {"sequence 1", "11", "10"}));
  BOOST_TEST(
      throws(planning([&](auto& p) { p.key_offsets = p.query_offsets = offsets; }), {"batch of one", "2"}));
  BOOST_TEST(throws(planning([&](auto& p) {
                      p.terms = {kernel::pair_table({x.data(), {1, 1, 1, 5}}, {codes, zeros})};
                    }),
                    {"5 codes", "from 5"}));
  std::vector<std::byte> scratch(kernel::plan(sound).scratch), little(200);
  BOOST_TEST(throws([&] { kernel::forward(sound, {y.data(), shape}, {}, {little}); }, {"scratch", "200"}));
  BOOST_TEST(throws(
      [&] {
        kernel::forward(sound, {y.data(), shape, {80, 40, 2, 1}}, {}, {scratch});
      },
      {"overlaps", "[80, 40, 2, 1]"}));
  BOOST_TEST(throws(
      [&] {
        kernel::forward(sound, {y.data(), shape, {160, 80, 8, 2}}, {}, {scratch});
      },
      {"contiguous", "[160, 80, 8, 2]"}));
  BOOST_TEST(throws(
      [&] {
        kernel::backward(sound, sound.keys, sound.keys, {}, {.keys = {y.data(), {2, 1, 10, 4}}}, {scratch});
      },
      {"keys: the gradient", "[2, 1, 10, 4]"}));
}

BOOST_AUTO_TEST_CASE(sixteen_bit_numbers_round_as_eigens_do) {
  for (std::uint32_t bits = 0; bits < 0xff800000U; bits += 0x1000U * 7) {
    const auto x = std::bit_cast<float>(bits);
    if (std::isnan(x)) continue;
    BOOST_REQUIRE(float(kernel::Float16(x)) == float(Eigen::half(x)) &&
                  float(kernel::BFloat16(x)) == float(Eigen::bfloat16(x)));
  }
}

BOOST_AUTO_TEST_CASE(inkling_matches_transformers) {
  io::SafetensorsReader stored(ATTNPOS_TEST_DATA "/inkling.safetensors");
  const auto matrix = [&](const std::string& name) { return stored.matrix<double>(name); };
  Attention<Inkling, B> layer(
      {.width = 12, .heads = 4, .kv_heads = 2, .head_size = 6, .score_scale = 1.0 / 6, .bias = false},
      {.extent = 9, .rank = 3});
  for (auto& [name, parameter] : layer.parameters()) parameter.assign(matrix(name));
  Tape<B> tape;
  const auto x = tape.variable(matrix("x"));
  const auto y = layer.forward(tape, x);
  tape.backward(y, Tensor<B>(matrix("dy")));
  BOOST_TEST(relative_error(y.to_matrix(), matrix("y")) < 1e-5);
  BOOST_TEST(relative_error(tape.gradient(x).to_matrix(), matrix("dx")) < 1e-5);
  BOOST_TEST(static_cast<bool>(check_encoding(Inkling{.extent = 5, .rank = 2})));
}

BOOST_AUTO_TEST_CASE(a_layer_follows_a_table_that_it_borrows) {
  Random random(1);
  const Matrix x = noise(9, 4, random);
  RowMajorMatrix<double> table = noise(5, 4, random);
  Attention<CoPE<>, B> borrowing({.width = 4}, {5}), owning({.width = 4}, {5});
  borrowing.parameters().at("cope.table") = Parameter<B>("mine", Tensor<B>::wrap(table.data(), {5, 4}));
  table *= 2;
  owning.parameters().at("cope.table").assign(table);
  BOOST_TEST(relative_error(borrowing(x), owning(x)) == 0);
  BOOST_TEST(throws([&] { owning.parameters().at("cope.table") = Parameter<B>("mine", Tensor<B>(x)); },
                    {"5 x 4", "9 x 4"}));
}

BOOST_AUTO_TEST_CASE(forks_of_a_cache_share_its_rows_and_stay_independent) {
  Random random(1);
  const Matrix x = noise(100, 4, random);
  const Attention<Combine<SelectiveRoPE, Inkling>, B> layer({.width = 4});
  Cache<B> cache;
  layer(x.topRows(50), cache);
  Cache<B> fork = cache;
  for (Index t = 50; t < 100; ++t) {
    BOOST_TEST(relative_error(layer(x.row(t), fork), layer(x).row(t)) < 1e-12);
    if (t == 60) layer(x.topRows(3), cache);
    for (const auto& [name, rows] : detail_state(fork).rows)
      BOOST_TEST((rows.body.data() == detail_state(cache).rows.at(name).body.data()) == (t < 82));
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace kernel_test
