#include <set>

#include "attnpos/attnpos.hpp"
#include "support/compare.hpp"

namespace train_test {

using namespace attnpos;
using namespace attnpos::testing;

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

BOOST_AUTO_TEST_CASE(a_parameter_without_a_gradient_is_left_alone_and_counts_its_own_steps) {
  const AdamOptions adam{.weight_decay = 0.1};
  Bowl bowl;
  const auto late = Scope<Precise>(bowl.parameters, 1).parameter("late", {1, 2}, init::spread(3, -4, 2));
  Trainer<Precise>(bowl.parameters, {10, constant_rate(0.1), adam}).run([&](Tape<Precise>& tape, Index step) {
    return step == 4 || step == 6 ? sum(pow(tape.use(late), 2)) / 2 : bowl.loss(tape, step);
  });
  Bowl twice;
  Trainer<Precise>(twice.parameters, {2, constant_rate(0.1), adam}).run(twice.loss);
  BOOST_TEST(relative_error(late.value().to_matrix(), twice.w.value().to_matrix()) == 0);
}

BOOST_AUTO_TEST_CASE(a_frozen_parameter_is_no_part_of_the_clipped_norm) {
  Bowl bowl;
  const auto frozen = Scope<Precise>(bowl.parameters, 1).parameter("frozen", {1, 1}, init::constant(1));
  Trainer<Precise> trainer(bowl.parameters,
                           {.adam = {.rate_factor = [](const std::string& name) { return name == "w"; }}});
  const auto report =
      trainer.step([&](Tape<Precise>& tape, Index) { return bowl.loss(tape, 0) + 100 * tape.use(frozen); });
  BOOST_TEST(report.gradient_norm == 5);
}

BOOST_AUTO_TEST_CASE(a_trainer_follows_a_moved_model_and_refuses_another) {
  Bowl bowl;
  Trainer<Precise> trainer(bowl.parameters, {.rate = constant_rate(0.5)});
  Parameters<Precise> moved = std::move(bowl.parameters);
  BOOST_TEST(trainer.step(bowl.loss).gradient_norm == 5);
  BOOST_TEST(relative_error(moved.at("w").value().to_matrix(), matrix({{2.5, -3.5}})) < 1e-6);

  const auto added = Scope<Precise>(moved, 1).parameter("added", {1, 1}, init::constant(1));
  Bowl other;
  trainer.step([&](Tape<Precise>& tape, Index) { return other.loss(tape, 0) + tape.use(added); });
  BOOST_TEST(std::abs(added.value().item() - 0.5) < 1e-6);
  BOOST_TEST(throws([&] { trainer.step(other.loss); }, {"none of its"}));
  moved = std::move(other.parameters);
  BOOST_TEST(throws([&] { trainer.step(bowl.loss); }, {"assigned another"}));
}

BOOST_AUTO_TEST_CASE(muon_has_a_momentum_of_its_own) {
  // After the gradient 1 comes -0.4, which Nesterov's momentum outweighs at 0.95 and not at 0.5.
  const auto second_step = [](double beta1, std::optional<double> momentum) {
    Parameters<Precise> parameters;
    const auto w = Scope<Precise>(parameters, 1).parameter("w", {1, 1}, init::constant(0));
    Trainer<Precise> trainer(parameters, {.adam = {.beta1 = beta1,
                                                   .muon = [](const std::string&) { return true; },
                                                   .muon_momentum = momentum}});
    trainer.step([&](Tape<Precise>& tape, Index) { return 1.0 * tape.use(w); });
    const double before = w.value().item();
    trainer.step([&](Tape<Precise>& tape, Index) { return -0.4 * tape.use(w); });
    return w.value().item() - before;
  };
  BOOST_TEST(second_step(0.5, 0.95) < 0);
  BOOST_TEST(second_step(0.95, 0.5) > 0);
  BOOST_TEST(second_step(0.95, {}) < 0);
  BOOST_TEST((is_block_matrix("body.block.0.cross.key.weight") &&
              !is_block_matrix("body.block.0.fire.output.weight")));
}

BOOST_AUTO_TEST_CASE(callbacks_share_one_validation_stop_early_and_keep_the_best_weights) {
  Bowl bowl;
  Trainer<Precise> trainer(bowl.parameters, {.steps = 100, .rate = constant_rate(0.1)});
  const std::vector<double> scores{5, 3, std::nan(""), 2, 4, 2, 1};
  std::vector<Matrix> seen;
  Validation validation(
      [&] { return seen.push_back(bowl.w.value().to_matrix()), scores.at(seen.size() - 1); }, {.every = 3});
  EarlyStopping stopping(validation, 2);
  BestWeights best(bowl.parameters, validation);
  std::ostringstream lines;
  Index calls = 0;
  trainer.run(bowl.loss, best, stopping, Progress(lines, {.label = "bowl"}),
              [&](const StepReport&) { ++calls; });
  BOOST_TEST((seen.size() == 6 && calls == 18 && best.step() == 12 && best.score() == 2));
  BOOST_TEST(lines.str().find("bowl: step 18/100, loss ") != std::string::npos);
  best.restore();
  BOOST_TEST(relative_error(bowl.w.value().to_matrix(), seen[3]) == 0);
  trainer.run(bowl.loss, stopping);
  BOOST_TEST(trainer.steps_done() == 18);
}

BOOST_AUTO_TEST_CASE(evaluation_weighs_each_batch_by_its_size) {
  const auto mean_of = [](Tape<Precise>& tape, const Indices& examples) {
    return tape.constant(matrix({{double(examples.front() + examples.back()) / 2}}));
  };
  BOOST_TEST(mean_over_batches<Precise>(10, 4, mean_of) == 4.5);
  BOOST_TEST(
      mean_over_batches<Precise>(10, 4, [&](Tape<Precise>& tape, const Indices& examples) {
        return examples[0] == 8 ? ShardLoss<Precise>{mean_of(tape, examples), 7} : ShardLoss<Precise>{};
      }) == 8.5);
  BOOST_TEST(throws([&] { mean_over_batches<Precise>(0, 4, mean_of); }, {"no target"}));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace train_test
