#include <set>

#include "attnpos/attnpos.hpp"
#include "support/compare.hpp"

using namespace attnpos;
using namespace attnpos::testing;

namespace {

/// Its gradient is the weights themselves.
struct Bowl {
  Parameters<Precise> parameters;
  Parameter<Precise> w = Scope<Precise>(parameters, 1).parameter("w", {1, 2}, init::spread(3, -4, 2));
  Trainer<Precise>::Loss loss = [this](Tape<Precise>& tape, Index) { return sum(pow(tape.use(w), 2)) / 2; };
};

/// Forgets to put its parameter on the tape.
struct Detached {
  static constexpr std::string_view name = "detached";
  static constexpr Hooks hooks = Hooks::encode_heads;

  template <class Backend>
  struct Layer {
    Parameter<Backend> gain;
    Layer(const Detached&, const EncodingScope<Backend>& scope)
        : gain(scope.parameter("gain", {1, 1}, init::constant(1))) {}
    Tensor<Backend> encode_heads(const Tensor<Backend>& x, const Tokens<Backend>&) const {
      return x * gain.value();
    }
  };
};

}  // namespace

BOOST_AUTO_TEST_SUITE(train)

BOOST_AUTO_TEST_CASE(a_rate_factor_scales_the_rate_of_its_parameter) {
  const auto trained = [](double rate, double factor) {
    Bowl bowl;
    const AdamOptions adam{.weight_decay = 0.1,
                           .rate_factor = [=](const std::string& name) { return name == "w" ? factor : 1; }};
    Trainer<Precise>(bowl.parameters, {3, constant_rate(rate), adam}).run(bowl.loss);
    return bowl.w.value().to_matrix();
  };
  BOOST_TEST(relative_error(trained(0.1, 4), trained(0.4, 1)) == 0);
  BOOST_TEST(relative_error(trained(0.1, 0), matrix({{3, -4}})) == 0);
  BOOST_TEST(throws([&] { trained(0.1, -1); }, {"w", "-1"}));
}

BOOST_AUTO_TEST_CASE(adam_and_adamw_follow_their_definitions_with_clipping) {
  for (const bool decoupled : {true, false}) {
    Bowl bowl;
    Trainer<Precise>(bowl.parameters,
                     {5, constant_rate(0.3), {.beta2 = 0.9, .weight_decay = 0.1, .decoupled = decoupled}, 4})
        .run(bowl.loss);
    Eigen::Array2d w(3, -4);
    Eigen::Array2d m(0, 0);
    Eigen::Array2d v(0, 0);
    for (int t = 1; t <= 5; ++t) {
      const Eigen::Array2d g = w * (std::min(1.0, 4 / std::hypot(w[0], w[1])) + (decoupled ? 0 : 0.1));
      m = 0.9 * m + 0.1 * g;
      v = 0.9 * v + 0.1 * g * g;
      const double correction = 1 - std::pow(0.9, t);
      w -= 0.3 * (m / correction / ((v / correction).sqrt() + 1e-8) + (decoupled ? 0.1 : 0) * w);
    }
    BOOST_TEST(relative_error(bowl.w.value().to_matrix(), matrix({{w[0], w[1]}})) < 1e-13);
  }
}

BOOST_AUTO_TEST_CASE(muon_evens_out_the_singular_values) {
  Parameters<Precise> parameters;
  const auto w = Scope<Precise>(parameters, 1).parameter("w", {4, 2}, init::constant(0));
  const Tensor<Precise> gradient(matrix({{30, 0}, {0, -1}, {0, 0}, {0, 0}}));
  Trainer<Precise> trainer(parameters,
                           {1, constant_rate(1), {.muon = [](const std::string&) { return true; }}});
  trainer.run([&](Tape<Precise>& tape, Index) { return sum(tape.use(w) * gradient); });
  const Matrix step = w.value().to_matrix() / (0.2 * std::sqrt(4));
  BOOST_TEST(relative_error(step, matrix({{-1, 0}, {0, 1}, {0, 0}, {0, 0}})) < 0.33);
}

BOOST_AUTO_TEST_CASE(schedules_warm_up_and_decay) {
  const Schedule cosine = cosine_rate(2, 110, 10);
  BOOST_TEST(
      relative_error(matrix({{cosine(0), cosine(9), cosine(60), cosine(110), linear_rate(2, 110, 10)(85)}}),
                     matrix({{0.2, 2, 1, 0, 0.5}})) < 1e-14);
}

BOOST_AUTO_TEST_CASE(a_non_finite_loss_stops_before_the_update) {
  Bowl bowl;
  Trainer<Precise> trainer(bowl.parameters, {.steps = 9});
  const auto loss = [&](Tape<Precise>& tape, Index step) {
    return bowl.loss(tape, step) * (step == 2 ? std::nan("") : 1);
  };
  BOOST_TEST(throws([&] { trainer.run(loss); }, {"step 3", "nan"}));
  BOOST_TEST(trainer.steps_done() == 2);
  BOOST_TEST(bowl.w.value().to_matrix().allFinite());
}

BOOST_AUTO_TEST_CASE(each_epoch_has_every_example_once) {
  BatchOrder order(10, 4, 1);
  std::multiset<Index> seen;
  for (Index step = 3; step < 6; ++step) {
    for (const Index example : order.at(step)) seen.insert(example);
  }
  BOOST_TEST(Indices(seen.begin(), seen.end()) == (Indices{0, 1, 2, 3, 4, 5, 6, 7, 8, 9}));
  BOOST_TEST(order.at(4) == BatchOrder(10, 4, 1).at(4));
  BOOST_TEST((order.at(0) != order.at(3)));
}

BOOST_AUTO_TEST_CASE(check_gradients_finds_a_parameter_off_the_tape) {
  const GradientCheck check = check_gradients(Detached{});
  BOOST_TEST(!check.passed());
  BOOST_TEST(check.worst == "detached.gain");
}

BOOST_AUTO_TEST_SUITE_END()
