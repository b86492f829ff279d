// Adding an encoding to a model, and training only that.
#include "attnpos/attnpos.hpp"
#include "attnpos/io/checkpoint.hpp"
#include "support/compare.hpp"

namespace retrofit_test {

using namespace attnpos;
using namespace attnpos::testing;

using B = Cpu<double>;
using Any = AnyEncoding<B>;
using Model = Decoder<Any, B>;

const Indices text{3, 1, 4, 1, 5, 9, 2, 6, 5, 3};

Model with(const Any& added, bool llama = true) {
  return Model({.vocabulary = 10,
                .width = 8,
                .layers = 2,
                .heads = 2,
                .kv_heads = 1,
                .rms_norm = llama,
                .gated_mlp = llama},
               CombineAny<B>{{RoPE<>{}, added}});
}

bool is_old(const std::string& name) {
  static const Model gated = with(NoEncoding{});
  static const Model plain = with(NoEncoding{}, false);
  return gated.parameters().contains(name) || plain.parameters().contains(name);
}

Trainer<B>::Loss loss_of(const Model& model) {
  return [&model](Tape<B>& tape, Index) {
    TokenBatch batch;
    batch.add_text(text);
    return model.loss(tape, batch);
  };
}

std::vector<Any> additions() {
  return {CoPE<>{4},
          Relative<PerHead, KeysAndValues>{4},
          Forgetting<>{},
          DAPE<>{},
          PaTH{},
          PoPE{},
          LearnedAbsolute{10},
          ThresholdRelative{}};
}

BOOST_FIXTURE_TEST_SUITE(retrofit, TemporaryFolder)

BOOST_AUTO_TEST_CASE(freezing_takes_the_frozen_gradients_away_and_leaves_the_others) {
  bool llama = true;
  for (const Any& added : additions()) {
    Model model = with(added, llama = !llama);
    shake(model.parameters(), Random(1));
    Tape<B> all;
    all.backward(loss_of(model)(all, 0));
    for (const bool old : {true, false}) {
      model.parameters().freeze([&](const std::string& name) { return is_old(name) == old; });
      Tape<B> some;
      some.backward(loss_of(model)(some, 0));
      for (const auto& [name, parameter] : model.parameters()) {
        const Matrix wanted = all.gradient(parameter).to_matrix();
        BOOST_TEST(
            (parameter.frozen() ? !some.reached(parameter)
                                : relative_error(some.gradient(parameter).to_matrix(), wanted, 1e-6) < 1e-9),
            name);
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(frozen_weights_have_no_optimiser_state_and_thaw_after_resuming) {
  const TrainOptions options{.steps = 3, .rate = constant_rate(0.01), .adam = {.weight_decay = 0.1}};
  Model model = with(CoPE<>{4});
  Trainer trainer(model.parameters(), options);
  model.parameters().freeze(is_old);
  trainer.run(loss_of(model));
  for (const auto& [name, parameter] : with(CoPE<>{4}).parameters().share())
    BOOST_TEST(
        (model.parameters().at(name).value().to_vector() == parameter.value().to_vector()) == is_old(name),
        name);
  io::save(path / "all", trainer);
  const io::SafetensorsReader file(path / "all");
  for (const auto& [name, parameter] : model.parameters())
    BOOST_TEST(file.contains("optimizer.mean." + name) != is_old(name), name);

  Model other = with(CoPE<>{4});
  io::save(path / "new", model.parameters().trainable());
  BOOST_TEST(io::load_subset(path / "new", other).loaded.size() == 2);
  BOOST_TEST((other(text) == model(text)));

  Trainer resumed(other.parameters(), options);
  resumed.step(loss_of(other));
  io::load(path / "all", resumed);
  for (Model* each : {&model, &other}) each->parameters().freeze([](const std::string&) { return false; });
  const Matrix before = model(text);
  trainer.step(loss_of(model));
  resumed.step(loss_of(other));
  BOOST_TEST((other(text) == model(text) && model(text) != before));

  model.parameters().freeze([](const std::string&) { return true; });
  BOOST_TEST(throws([&] { trainer.step(loss_of(model)); }, {"frozen"}));
}

BOOST_AUTO_TEST_CASE(an_encoding_fades_in_from_the_old_logits_to_its_own) {
  for (const Any& added : additions()) {
    Model model = with(FadeIn<Any>{added});
    BOOST_TEST((model(text) == with(NoEncoding{})(text)));
    const auto open_gates = [&](double gate) {
      for (const char* name : {"block.0.fade_in", "block.1.fade_in"})
        model.parameters().at(name).assign(matrix({{gate}}));
    };
    open_gates(1);
    BOOST_TEST(relative_error(model(text), with(added)(text)) < 1e-12);

    shake(model.parameters(), Random(2));
    Cache<B> cache;
    model({text.begin(), text.end() - 1}, cache);
    BOOST_TEST(relative_error(model({text.back()}, cache), model(text).bottomRows(1)) < 1e-10);
    BOOST_TEST(model.inspect(text).size() == 2);
  }
  Model model = with(FadeIn<Forgetting<>>{});
  shake(model.parameters(), Random(3));
  model.parameters().freeze(is_old);
  BOOST_TEST(
      check_gradients(model.parameters(), [&](Tape<B>& tape) { return loss_of(model)(tape, 0); }).passed());
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace retrofit_test
