// The encodings that a host gets from kernel.hpp agree with their policy types.
#include "attention/host_forms.hpp"

#include "support/kernel_case.hpp"

namespace host_forms_test {

using namespace attnpos;
using namespace attnpos::testing;
using Backend = Cpu<double>;

template <class Encoding>
void compare_with_a_host(const Encoding& encoding, std::optional<Grid> grid = {}) {
  AttentionFunction<AnyEncoding<Backend>, Backend> attend(
      {.width = host_width, .heads = host_heads, .causal = !grid, .grid = grid}, encoding);
  Random random(1);
  shake(attend.parameters(), random);
  Tape<Backend> tape;
  std::map<std::string, Tensor<Backend>> inputs;
  NamedNumbers given, wanted;
  for (const char* name : {"q", "k", "v", "x", "dy"})
    given[name] = (inputs[name] = tape.variable(noise(Index{host_batch} * host_tokens, host_width, random)))
                      .to_vector();
  for (const auto& [name, parameter] : attend.parameters()) given[name] = parameter.value().to_vector();
  const auto y = attend.forward(tape, inputs["q"], inputs["k"], inputs["v"],
                                {Layout::packed({host_tokens, host_tokens}), inputs["x"]});
  wanted["y"] = y.to_vector();
  tape.backward(y, inputs["dy"]);
  for (const char* name : {"q", "k", "v", "x"}) wanted[name] = tape.gradient(inputs[name]).to_vector();
  for (const auto& [name, parameter] : attend.parameters())
    wanted[name] = tape.gradient(parameter).to_vector();

  const NamedNumbers found = run_as_a_host(std::string(Encoding::name), given);
  BOOST_TEST(found.size() == wanted.size());
  const auto as_row = [](const std::vector<double>& x) -> Matrix {
    return Eigen::Map<const Matrix>(x.data(), 1, std::ssize(x));
  };
  for (const auto& [name, numbers] : wanted)
    BOOST_TEST(relative_error(as_row(found.at(name)), as_row(numbers), 1e-3) < 1e-12,
               Encoding::name << ": " << name);
}

BOOST_AUTO_TEST_SUITE(host_forms)

BOOST_AUTO_TEST_CASE(each_gives_its_policy_types_output_and_gradients) {
  compare_with_a_host(CoPE<>{9});
  compare_with_a_host(ALiBi{});
  compare_with_a_host(T5Bias<>{});
  compare_with_a_host(Forgetting<>{});
  compare_with_a_host(StickBreaking{});
  compare_with_a_host(DistanceDecay<>{}, Grid{host_grid_rows, host_grid_cols, true});
}

BOOST_AUTO_TEST_CASE(a_masked_pair_may_have_any_code_in_each_look_up) {
  for (const Index window : {0, 9}) {
    const auto results = [=](Index shift) {
      KernelCase<Backend> c;
      c.start({1, 2, 150, 8}, 2, 150);
      c.problem.window = window;
      const Index count = shift > 0 ? 300 : window > 0 ? window : 150;
      Indices of_queries, of_keys, rows;
      for (Index n = 0; n < 150; ++n) of_queries.push_back(n + shift), of_keys.push_back(n);
      for (Index code = 0; code < count; ++code) rows.push_back(std::clamp<Index>(code - shift, 0, 30) / 2);
      const kernel::PairCodes codes{of_queries, of_keys, rows};
      const auto [bias, of_bias] = c.input({1, 2, 1, 16});
      const auto [table, of_table] = c.input({1, 1, 16, 8});
      const auto [tables, of_tables] = c.input({1, 2, 150, 16});
      c.problem.terms = {kernel::pair_table(bias, codes),
                         kernel::query_table(c.problem.queries, table, codes),
                         kernel::key_table(tables, codes)};
      c.gradients.terms = {{of_bias}, {c.gradients.queries, of_table}, {of_tables}};
      return c.run();
    };
    const std::vector<Matrix> plain = results(0), shifted = results(150);
    for (std::size_t n = 0; n < plain.size(); ++n) BOOST_TEST(relative_error(plain[n], shifted[n]) < 1e-13);
  }
}

BOOST_AUTO_TEST_CASE(a_pair_table_with_rows_is_one_without_them_under_grouped_keys) {
  for (const Index table_heads : {1, 4}) {
    const auto results = [=](bool with_rows) {
      KernelCase<Backend> c;
      c.start({2, 4, 40, 8}, 2, 40);
      Indices places(80), rows(40);
      for (Index n = 0; n < 80; ++n) places[n] = rows[n % 40] = n % 40;
      const auto [bias, of_bias] = c.input({1, table_heads, 1, 40});
      c.problem.terms = {kernel::pair_table(
          bias, with_rows ? kernel::PairCodes{places, places, rows} : kernel::PairCodes{places, places})};
      c.gradients.terms = {{of_bias}};
      return c.run();
    };
    const std::vector<Matrix> direct = results(false), by_rows = results(true);
    for (std::size_t n = 0; n < direct.size(); ++n) BOOST_TEST(relative_error(by_rows[n], direct[n]) < 1e-13);
  }
}

BOOST_AUTO_TEST_CASE(the_functions_of_distance_take_doubles_and_give_their_slopes) {
  const double soft = std::log1p(std::exp(0.3)), gate = 1 / (1 + std::exp(-0.3));
  const auto check = [](const auto& function, double value, double slope) {
    const ValueAndSlopes found = value_and_slopes({0.3}, [&](const auto& p) { return function(p[0]); });
    BOOST_TEST(std::abs(function(0.3) - value) < 1e-14);
    BOOST_TEST((std::abs(found.value - value) < 1e-14 && std::abs(found.slopes[0] - slope) < 1e-14));
  };
  check([](auto p) { return decay_at(2.0, p); }, std::exp(-2 * soft), -2 * gate * std::exp(-2 * soft));
  check([](auto p) { return log_kernel_at(2.0, p); }, std::log1p(2 * soft), 2 * gate / (1 + 2 * soft));
  check([](auto p) { return power_kernel_at(2.0, p); }, std::pow(2, 2 * gate),
        std::pow(2, 2 * gate) * std::log(2) * 2 * gate * (1 - gate));
  const double bottom = 1 + 2 * soft;
  check([](auto p) { return ratio_at(2.0, std::vector{p}, std::vector{p}); }, 0.3 / bottom,
        (bottom - 0.6 * gate) / (bottom * bottom));
}

static_assert(std::is_convertible_v<const GridCodes&, kernel::PairCodes> &&
              !std::is_convertible_v<GridCodes, kernel::PairCodes>);

BOOST_AUTO_TEST_CASE(bad_arguments_of_the_forms_are_named) {
  const GridDistances distances(Grid{2, 3});
  BOOST_TEST(throws([] { alibi_slope(4, 4); }, {"0 to 3", "4"}));
  BOOST_TEST(throws([] { GridDistances(Grid{0, 3}).size(); }, {"0 x 3"}));
  BOOST_TEST(throws([&] { distances(2, 0); }, {"(2, 0)", "2 x 3"}));
  BOOST_TEST(throws([&] { distances[5]; }, {"5 distances"}));
  BOOST_TEST(throws([&] { const GridCodes codes(Grid{2, 3}, -1, distances, 0); }, {"images", "-1"}));
  BOOST_TEST((t5_bucket(-3, true) == 0 && t5_bucket(std::numeric_limits<Index>::min(), false) == 31));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace host_forms_test
