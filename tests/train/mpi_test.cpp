// Every rank runs every case.
#define BOOST_TEST_MODULE attnpos_mpi
#include "attnpos/train/mpi.hpp"

#include "attnpos/attnpos.hpp"
#include "support/compare.hpp"

using namespace attnpos;
using namespace attnpos::testing;

namespace {

using Model = Decoder<Combine<CoPE<>, RoPE<>>, Precise>;

Model make_model(std::uint64_t seed) {
  return Model({.vocabulary = 11,
                .width = 16,
                .layers = 2,
                .heads = 2,
                .dropout = 0.1,
                .attention_dropout = 0.1,
                .seed = seed});
}

/// Texts of unequal lengths, so that even equal shards have unequal numbers of targets.
TokenBatch texts(const Shard& shard, Index step) {
  TokenBatch batch;
  batch.first_example = shard.first_example;
  for (const Index example : shard.examples) {
    Random random = Random(step).fork(example);
    Indices text(2 + random.below(40));
    for (Index& token : text) token = random.below(11);
    batch.add_text(text);
  }
  return batch;
}

void check_against_one_process(Index examples, const std::function<Shard(const Indices&)>& shard_of) {
  const Ranks ranks = mpi_ranks();
  BOOST_REQUIRE(ranks.count > 1);
  Indices all(examples);
  std::iota(all.begin(), all.end(), 0);
  // A key's bias has a gradient of pure rounding, which a smaller epsilon would blow up.
  const TrainOptions options{.steps = 20,
                             .rate = constant_rate(1e-2),
                             .adam = {.epsilon = 1e-6, .muon = is_block_matrix},
                             .clip = 1,
                             .seed = 5};

  Model alone = make_model(0);
  Trainer<Precise> single(alone.parameters(), options);
  std::vector<double> losses;
  single.run([&](Tape<Precise>& tape, Index step) { return alone.loss(tape, texts({all}, step)); },
             [&](const StepReport& report) { return losses.emplace_back(report.loss) > 0; });

  Model model = make_model(ranks.rank);  // the other ranks' own weights must not matter
  Trainer<Precise> trainer(model.parameters(), options);
  Index reports = 0;
  trainer.run(
      ranks,
      [&](Tape<Precise>& tape, Index step) -> ShardLoss<Precise> {
        const TokenBatch batch = texts(shard_of(all), step);
        if (batch.targets.empty()) return {};
        return {model.loss(tape, batch), std::ssize(batch.targets)};
      },
      [&](const StepReport& report) {
        BOOST_TEST(std::abs(report.loss - losses.at(reports++)) < 1e-8);
        return true;
      });
  BOOST_TEST(reports == (ranks.rank == 0 ? 20 : 0));
  for (const auto& [name, parameter] : model.parameters()) {
    const Matrix difference = parameter.value().to_matrix() - alone.parameters().at(name).value().to_matrix();
    BOOST_TEST(difference.norm() < 1e-8, name << " differs by " << difference.norm());
  }
  BOOST_TEST(relative_error(model({1, 2, 3}), make_model(0)({1, 2, 3})) > 0.1);
}

}  // namespace

BOOST_TEST_GLOBAL_FIXTURE(Mpi);

BOOST_AUTO_TEST_CASE(even_odd_and_empty_shards_match_one_process) {
  for (const Index examples : {6, 5, 1})
    check_against_one_process(examples, [](const Indices& all) { return mpi_ranks().shard(all); });
}

BOOST_AUTO_TEST_CASE(lopsided_shards_match_one_process) {
  check_against_one_process(7, [](const Indices& all) {
    return mpi_ranks().rank == 0 ? Shard{{all.begin(), all.end() - 1}} : Shard{{all.back()}, all.back()};
  });
}

BOOST_AUTO_TEST_CASE(the_first_rank_stops_all_and_a_nan_on_one_reaches_all) {
  const Ranks ranks = mpi_ranks();
  Model model = make_model(0);
  Trainer<Precise> trainer(model.parameters(), {.steps = 9});
  const auto loss = [&](Tape<Precise>& tape, Index step) {
    const double factor = step == 4 && ranks.rank == 1 ? std::nan("") : 1;
    return ShardLoss<Precise>{factor * model.loss(tape, texts({{ranks.rank}}, step)), 1};
  };
  trainer.run(ranks, loss, [](const StepReport& report) { return report.step < 3; });
  BOOST_TEST(trainer.steps_done() == 3);
  BOOST_TEST(throws([&] { trainer.run(ranks, loss); }, {"diverged at step 5"}));
  BOOST_TEST(throws([&] { trainer.step(ranks, [](auto&, Index) { return ShardLoss<Precise>{}; }); },
                    {"no rank has a target"}));
}
