// Saving, resuming and loading models of one's own.
#include "attnpos/attnpos.hpp"
#include "attnpos/io.hpp"
#include "support/compare.hpp"

namespace resume_test {

using namespace attnpos;
using namespace attnpos::testing;

using B = Cpu<float>;
using Vit = VisionTransformer<LearnedAbsolute>;

/// Its second parameter has a gradient only in every third step, and its validation is best half way.
struct Fit {
  Parameters<B> all;
  Parameter<B> often = Scope<B>(all, 1).parameter("often", {1, 1}, init::constant(0));
  Parameter<B> seldom = Scope<B>(all, 1).parameter("seldom", {1, 1}, init::constant(0));
  Trainer<B> trainer{all, {.steps = 100, .rate = constant_rate(0.05)}};
  Validation validation{[this] { return std::abs(often.value().item() - 1); }, {.every = 2}};
  EarlyStopping stopping{validation, 4};
  BestWeights<B> best{all, validation};

  Parameters<B>& parameters() { return all; }

  void run(const std::filesystem::path& folder, Index last_step) {
    io::Checkpoints checkpoints(folder / "checkpoint", trainer);
    checkpoints.keep(stopping);
    checkpoints.keep(best, folder / "best");
    const auto loss = [&](Tape<B>& tape, Index step) {
      const auto error = pow(tape.use(often) - 5, 2);
      return step % 3 == 0 ? error + pow(tape.use(seldom) - 1, 2) : error;
    };
    trainer.run(loss, checkpoints, stopping, best,
                [&](const StepReport& report) { return report.step < last_step; });
  }
};

BOOST_FIXTURE_TEST_SUITE(resuming, TemporaryFolder)

BOOST_AUTO_TEST_CASE(a_run_stopped_after_every_step_ends_as_an_unbroken_one) {
  std::filesystem::create_directories(path / "broken");
  Fit unbroken;
  unbroken.run(path, 100);
  BOOST_TEST((unbroken.best.step() == 20 && unbroken.trainer.steps_done() == 28));
  for (Index step = 1; step < 32; ++step) Fit().run(path / "broken", step);
  for (const char* file : {"checkpoint", "best"})
    BOOST_TEST((read_bytes(path / "broken" / file) == read_bytes(path / file)), file);

  Fit resumed;
  resumed.run(path, 100);
  resumed.best.restore();
  Fit loaded;
  io::load(path / "best", loaded);
  BOOST_TEST(std::abs(loaded.often.value().item() - 1) < 0.05);
  BOOST_TEST(resumed.seldom.value().item() == loaded.seldom.value().item());
}

BOOST_AUTO_TEST_CASE(a_subset_loads_under_another_name_and_reports_the_rest) {
  const Decoder<CoPE<>> source({.vocabulary = 5, .width = 4, .seed = 1}, {.positions = 3});
  io::save(path / "source", source.parameters());
  Parameters<B> all;
  const Transformer<CoPE<>> body(Scope<B>(all, 2).child("body"), {.width = 4, .layers = 2}, {.positions = 7});
  BOOST_TEST(throws([&] { io::load(path / "source", all); }, {"load_subset"}));
  BOOST_TEST(throws([&] { io::load_subset(path / "source", all); }, {"none of the parameters"}));
  BOOST_TEST(throws([&] { io::load_subset(path / "source", all, {.to = "body."}); },
                    {"cope.table", "3 x 4", "7 x 4"}));
  const auto same = [&](const std::string& name) {
    return all.at("body." + name).value().to_vector() == source.parameters().at(name).value().to_vector();
  };
  BOOST_TEST(!same("block.0.key.weight"));
  const io::LoadReport report = io::load_subset(
      path / "source", all,
      {.to = "body.", .only = [](const std::string& name) { return !name.ends_with("table"); }});
  BOOST_TEST(same("block.0.key.weight"));
  BOOST_TEST(report.unused == (std::vector<std::string>{"block.0.cope.table", "embedding.weight"}));
  BOOST_TEST((report.loaded.size() == 18 && report.kept.size() == 18 && report.differences.size() == 2));
  BOOST_TEST(to_text(report).find("kept: body.block.1.query.weight") != std::string::npos);
}

BOOST_AUTO_TEST_CASE(a_table_for_another_grid_is_refused_or_resampled) {
  const auto vit = [](Index rows, Index cols) {
    return Vit({.image = {rows, cols}, .patch = 1, .classes = 2, .width = 1}, {rows * cols});
  };
  Vit wide = vit(2, 3);
  wide.parameters().at("learned.table").assign(matrix({{0}, {1}, {2}, {4}, {5}, {6}}));
  io::save(path / "wide", wide);
  Vit tall = vit(3, 2);
  BOOST_TEST(throws([&] { io::load(path / "wide", tall); },
                    {"2 x 3 in the file", "3 x 2 in the model", "resample_grids"}));
  BOOST_TEST(throws([&] { io::load_subset(path / "wide", tall); }, {"2 x 3 in the file"}));
  BOOST_TEST(throws([&] { tall.parameters().copy_from(wide.parameters()); }, {"2 x 3", "3 x 2"}));
  Vit taller = vit(4, 3);
  io::load(path / "wide", taller, {.resample_grids = true});
  BOOST_TEST(taller.parameters().at("learned.table").value().to_vector() ==
             (std::vector<float>{0, 1, 2, 1, 2, 3, 3, 4, 5, 4, 5, 6}));
}

BOOST_AUTO_TEST_CASE(the_callbacks_of_a_run_resume_with_it) {
  const TemporaryFolder folder;
  const auto train = [&](Index steps) {
    Decoder<RoPE<>> model({.vocabulary = 8, .width = 8});
    TokenBatch batch;
    batch.add_text({1, 2, 3});
    Trainer trainer(model.parameters(), {.steps = steps});
    Validation validation([&] { return std::abs(static_cast<double>(trainer.steps_done()) - 2); },
                          {.every = 1});
    BestWeights best(model.parameters(), validation);
    io::Checkpoints checkpoints(folder.path / "run.safetensors", trainer);
    trainer.run([&](auto& tape, Index) { return model.loss(tape, batch); }, checkpoints, best,
                EarlyStopping(validation, 4));
    checkpoints.save();
    return std::pair{best.step(), trainer.steps_done()};
  };
  BOOST_TEST((train(4) == std::pair<Index, Index>{2, 4}));
  BOOST_TEST((train(20) == std::pair<Index, Index>{2, 6}));
  BOOST_TEST(io::read_notes(folder.path / "run.best.safetensors")["step"] == "2");
}

BOOST_AUTO_TEST_CASE(another_optimiser_or_fading_part_is_refused) {
  const TemporaryFolder folder;
  const auto path = folder.path / "run";
  const auto change = [&](const AdamOptions& from, const AdamOptions& to) {
    Decoder<RoPE<>> model({.vocabulary = 8, .width = 8});
    TokenBatch batch;
    batch.add_text({1, 2, 3});
    Trainer first(model.parameters(), {.steps = 2, .adam = from});
    first.run([&](auto& tape, Index) { return model.loss(tape, batch); });
    io::save(path, first);
    Trainer second(model.parameters(), {.adam = to});
    io::load(path, second);
    return second.steps_done();
  };
  const AdamOptions muon{.muon = is_block_matrix};
  BOOST_TEST(change(muon, muon) == 2);
  BOOST_TEST(throws([&] { change(muon, {}); }, {"with Muon", "use Adam"}));
  BOOST_TEST(throws([&] { change({}, muon); }, {"with Adam", "use Muon"}));
  BOOST_TEST(throws([&] { change({.weight_decay = 0.1}, {.weight_decay = 0.1, .decoupled = false}); },
                    {"decoupled"}));

  io::save(path, Attention<AnyEncoding<>>({.width = 8}, Combine<RoPE<>, FadeIn<ALiBi>>{}));
  Attention<AnyEncoding<>> other({.width = 8}, Combine<FadeIn<RoPE<>>, ALiBi>{});
  BOOST_TEST(throws([&] { io::load(path, other); }, {"alibi.fades_in"}));
}

BOOST_AUTO_TEST_CASE(what_was_frozen_stays_so_unless_the_program_thaws_it) {
  const TemporaryFolder folder;
  const auto is_query = [](const std::string& name) { return name.starts_with("query"); };
  Attention<RoPE<>> saved({.width = 8});
  saved.parameters().freeze(is_query);
  io::save(folder.path / "run", Trainer(saved.parameters(), {}));

  Attention<RoPE<>> resumed({.width = 8});
  resumed.parameters().at("query.bias").freeze(false);
  Trainer trainer(resumed.parameters(), {});
  io::load(folder.path / "run", trainer);
  for (const auto& [name, parameter] : resumed.parameters())
    BOOST_TEST(parameter.frozen() == (name == "query.weight"), name);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace resume_test
