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

BOOST_AUTO_TEST_SUITE_END()

}  // namespace host_forms_test
