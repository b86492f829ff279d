// One suite for every encoding in support/cases.cpp, on every backend.
#include <numeric>

#include "attnpos/train/check_gradients.hpp"
#include "support/cases.hpp"

namespace every_encoding_test {

using namespace attnpos;
using namespace attnpos::testing;

template <class Backend>
using Layer = Attention<AnyEncoding<Backend>, Backend>;
using Case = EncodingCase<Precise>;

Layer<Precise> shaken_layer(const Case& c, const AttentionOptions& options) {
  Layer<Precise> layer(options, c.encoding);
  shake(layer.parameters(), Random(3));
  return layer;
}

/// Calls `check(layer)` for each encoding that serves `domain`.
template <class Check>
void for_each_layer(Domain domain, const Check& check) {
  for (const Case& c : encoding_cases<Precise>()) {
    if ((c.domain & domain) == 0) continue;
    const AttentionOptions options{.width = 6,
                                   .heads = 4,
                                   .kv_heads = 2,
                                   .head_size = detail::round_up(3, c.head_size_step),
                                   .causal = domain == causal};
    BOOST_TEST_CONTEXT(c.name) { check(shaken_layer(c, options)); }
  }
}

void compare_with_oracle(const Case& c, const Scenario& scenario, Random& random) {
  const auto layer = shaken_layer(c, scenario.options);
  const auto ours = forward_and_backward(layer, scenario);
  std::map<std::string, Matrix> moves;
  double our_slope = 0;
  for (const auto& [name, gradient] : ours) {
    if (name == "output") continue;
    moves[name] = noise(gradient.rows(), gradient.cols(), random);
    our_slope += gradient.cwiseProduct(moves[name]).sum();
  }
  const auto [output, slope] = ask_oracle(c.formulas, values_of(layer.parameters()), scenario, moves);
  BOOST_TEST(relative_error(ours.at("output"), output) < 1e-10);
  BOOST_TEST(std::abs(our_slope - slope) < 1e-8 * (1 + std::abs(slope)));
}

BOOST_AUTO_TEST_SUITE(encodings)

BOOST_AUTO_TEST_CASE(outputs_and_gradients_match_the_oracle) {
  Random random(1);
  for (const Case& c : encoding_cases<Precise>())
    for_each_scenario(c, 5, [&](const Scenario& scenario) { compare_with_oracle(c, scenario, random); });
}

/// Causal attention over `layout`, with the head size rounded up to one that the encoding accepts.
static Scenario causal_scenario(const Case& c, const AttentionOptions& options, const Layout& layout,
                                Random& random) {
  Scenario s(causal, c.head_size_step, true, random);
  s.options = options;
  s.options.head_size = detail::round_up(options.head_size, c.head_size_step);
  s.layout = layout;
  s.x = noise(layout.query_rows(), options.width, random);
  s.direction = noise(layout.query_rows(), options.width, random);
  s.context = noise(layout.key_rows(), options.width, random);
  return s;
}

// The CPU kernel keeps the weights and the look-up tables of short sequences only.
BOOST_AUTO_TEST_CASE(long_sequences_match_the_oracle) {
  Random random(1);
  Indices positions;
  for (Index p = 0; p < 270; p += 2) positions.push_back(p);
  for (const Case& c : encoding_cases<Precise>()) {
    if (c.name == "learned" || (c.domain & causal) == 0) continue;
    const Scenario s =
        causal_scenario(c, {.width = 3, .heads = 2, .kv_heads = 2, .head_size = 3},
                        Layout::with_places({std::ssize(positions)}, {270}, positions), random);
    BOOST_TEST_CONTEXT(c.name) { compare_with_oracle(c, s, random); }
  }
}

// On the CPU, a query with a vector to itself runs along the channels; 27 of them end within a vector.
BOOST_AUTO_TEST_CASE(a_lone_query_with_a_wide_head_matches_the_oracle) {
  Random random(1);
  for (const Case& c : encoding_cases<Precise>()) {
    if ((c.domain & causal) == 0) continue;
    const Scenario s = causal_scenario(c, {.width = 3, .heads = 2, .kv_heads = 1, .head_size = 27},
                                       Layout::packed({17, 1, 33}), random);
    BOOST_TEST_CONTEXT(c.name) { compare_with_oracle(c, s, random); }
  }
}

// On the CPU, the first half of a strip's queries skips the keys that only the second half sees.
BOOST_AUTO_TEST_CASE(strips_that_end_in_their_second_half_match_the_oracle) {
  Random random(1);
  Indices positions(40);
  std::iota(positions.begin(), positions.end(), 0);
  positions[3] = 90;  // its window lies beyond all keys
  for (const Case& c : encoding_cases<Precise>()) {
    if (c.name == "learned" || (c.domain & causal) == 0) continue;
    for (const Layout& layout :
         {Layout::packed({18, 25, 34, 49}), Layout::with_places({40}, {60}, positions)}) {
      if ((c.own_token || c.absolute) && layout.sequences() == 1) continue;
      for (const Index window : {0, 5}) {
        Scenario s =
            causal_scenario(c, {.width = 3, .heads = 1, .kv_heads = 1, .head_size = 3}, layout, random);
        s.options.window = window;
        BOOST_TEST_CONTEXT(c.name << ", window " << window) { compare_with_oracle(c, s, random); }
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(float_agrees_with_double) {
  const auto cases = encoding_cases<Precise>();
  const auto single_cases = encoding_cases<Tested<float>>();
  for (std::size_t n = 0; n < cases.size(); ++n) {
    for_each_scenario(cases[n], 3, [&](Scenario scenario) {
      scenario.options.dropout = 0.2;
      auto precise = shaken_layer(cases[n], scenario.options);
      Layer<Tested<float>> single(scenario.options, single_cases[n].encoding);
      single.parameters().copy_from(precise.parameters());
      const auto wanted = forward_and_backward(precise, scenario);
      for (const auto& [name, ours] : forward_and_backward(single, scenario))
        BOOST_TEST(relative_error(ours, wanted.at(name), 1) < 1e-3, name);
    });
  }
}

BOOST_AUTO_TEST_CASE(gradients_match_finite_differences_with_dropout) {
  for (const Case& c : encoding_cases<Precise>()) {
    AttentionOptions options{.width = 3,
                             .heads = 2,
                             .head_size = detail::round_up(2, c.head_size_step),
                             .causal = (c.domain & grid) == 0,
                             .dropout = 0.25};
    if (!options.causal) options.grid = Grid{2, 3, true};
    auto layer = shaken_layer(c, options);
    Random random(2);
    const Tensor<Precise> x(noise(14, 3, random));
    const Tensor<Precise> direction(noise(14, 3, random));
    const GradientCheck check = check_gradients(layer.parameters(), [&](Tape<Precise>& tape) {
      tape.enable_dropout(1, 2);
      return sum(layer.forward(tape, x, Layout::packed({7, 7})) * direction);
    });
    BOOST_TEST(check.passed(), c.name << ": " << check);
  }
}

BOOST_AUTO_TEST_CASE(the_future_changes_no_bit) {
  for_each_layer(causal, [](const Layer<Precise>& layer) {
    Random random(4);
    Matrix x = noise(40, 6, random);
    const Matrix before = layer(x);
    x.bottomRows(19) = 1e3 * noise(19, 6, random);
    const Matrix after = layer(x);
    BOOST_TEST(relative_error(Matrix(after.topRows(21)), before.topRows(21)) == 0);
    BOOST_TEST(relative_error(after, before) > 0.1);
  });
}

BOOST_AUTO_TEST_CASE(padding_changes_nothing) {
  for (const Domain domain : {causal, bidirectional}) {
    for_each_layer(domain, [](const Layer<Precise>& layer) {
      Random random(5);
      const Matrix text = noise(5, 6, random);
      Matrix x = Matrix::Constant(24, 6, std::nan(""));
      x.middleRows(3, 5) = x.middleRows(8, 5) = text;
      x.bottomRows(8) = noise(8, 6, random);
      const Matrix y = layer(
          x, Batch::padded(
                 matrix({{0, 0, 0, 1, 1, 1, 1, 1}, {1, 1, 1, 1, 1, 0, 0, 0}, {1, 1, 1, 1, 1, 1, 1, 1}})));
      Matrix wanted = Matrix::Zero(24, 6);
      wanted.middleRows(3, 5) = wanted.middleRows(8, 5) = layer(text);
      wanted.bottomRows(8) = layer(Matrix(x.bottomRows(8)));
      BOOST_TEST(relative_error(y, wanted) < 1e-12);
    });
  }
}

BOOST_AUTO_TEST_CASE(a_cache_gives_the_full_result) {
  for_each_layer(causal, [](const Layer<Precise>& layer) {
    Random random(6);
    const Matrix x = noise(70, 6, random);
    for (const Indices& pieces : {Indices{4, 3, 2}, Indices(9, 1), Indices{33, 1, 36}}) {
      Cache<Precise> cache;
      Matrix y(std::accumulate(pieces.begin(), pieces.end(), Index{0}), 6);
      for (const Index count : pieces) {
        const Index first = cache.length();
        y.middleRows(first, count) = layer(Matrix(x.middleRows(first, count)), cache);
      }
      BOOST_TEST(relative_error(y, layer(Matrix(x.topRows(y.rows())))) < 1e-12);
    }
  });
}

BOOST_AUTO_TEST_CASE(no_tokens_give_no_rows) {
  for_each_layer(causal, [](const Layer<Precise>& layer) { BOOST_TEST(layer(Matrix(0, 6)).rows() == 0); });
}

BOOST_AUTO_TEST_CASE(a_token_that_is_not_finite_reaches_no_earlier_one) {
  for_each_layer(causal, [](const Layer<Precise>& layer) {
    Random random(4);
    Matrix x = noise(40, 6, random);
    const Matrix before = layer(x);
    x(39, 0) = std::numeric_limits<double>::infinity();
    BOOST_TEST(relative_error(Matrix(layer(x).topRows(39)), before.topRows(39)) < 1e-12);
  });
}

BOOST_AUTO_TEST_CASE(a_windowed_cache_gives_the_full_result) {
  for (const Case& c : encoding_cases<Precise>()) {
    if ((c.domain & causal) == 0) continue;
    const auto layer = shaken_layer(
        c, {.width = 6, .heads = 2, .head_size = detail::round_up(3, c.head_size_step), .window = 5});
    Random random(6);
    const Matrix x = noise(60, 6, random);
    Matrix y(60, 6);
    auto cache = Cache<Precise>::windowed();
    for (Index first = 0; first < 60; first += 3)
      y.middleRows(first, 3) = layer(Matrix(x.middleRows(first, 3)), cache);
    BOOST_TEST(relative_error(y, layer(x)) < 1e-12, c.name);
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace every_encoding_test
