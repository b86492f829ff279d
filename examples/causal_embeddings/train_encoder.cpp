// Stage 1: tunes GPT-2 on causes and effects, and exports its token embeddings.
#include <set>

#include "attnpos/io/checkpoint.hpp"
#include "causal_embeddings/encoder.hpp"
#include "causal_embeddings/stages.hpp"

namespace attnpos::examples {
namespace {

namespace fs = std::filesystem;

constexpr const char* embeddings_file = "embeddings.safetensors";
constexpr const char* embeddings_name = "wte.weight";

/// |after - before| / |before|, averaged over the tokens of the pairs.
Json movement(const Encoder& encoder, const std::vector<const Pairs*>& trained_on, const Embeddings& before,
              const Embeddings& after) {
  std::set<Index> seen;
  for (const Pairs* pairs : trained_on) {
    for (const Pair& pair : *pairs) {
      for (const std::string& sentence : {pair.cause, pair.effect, pair.wrong}) {
        for (const Index token : sentence.empty() ? Indices{} : encoder.tokens(sentence)) seen.insert(token);
      }
    }
  }
  double total = 0;
  for (const Index token : seen)
    total += (after.row(token) - before.row(token)).norm() / before.row(token).norm();
  return {{"embeddings_moved", total / static_cast<double>(seen.size())}, {"tokens_seen", seen.size()}};
}

Index tune(Run& run, Encoder& encoder, const EncoderSettings& s, const Pairs& pairs, const Pairs& validation,
           double rate) {
  const auto loss = [&](Tape<Backend>& tape, const Shard& shard, Index) {
    Pairs batch;
    for (const Index n : shard.examples) batch.push_back(pairs[n]);
    return ShardLoss<Backend>{encoder.loss(tape, batch), std::ssize(batch)};
  };
  const auto validate = [&] {
    const Choices choices = encoder.choose(validation);
    return Json{{"validation_accuracy", choices.accuracy()}, {"validation_auc", choices.roc_auc()}};
  };
  const double steps = s.epochs * static_cast<double>(divide_up(std::ssize(pairs), s.batch));
  return train(
      run,
      {.batch = s.batch,
       .rate = rate,
       .weight_decay = 0.01,
       .optimizer = "adamw",
       .schedule = "cosine",
       .warmup = 0.06,
       .beta2 = 0.999,
       .clip = 1},
      {.parameters = encoder.parameters(),
       .examples = std::ssize(pairs),
       .steps = std::max<Index>(1, std::llround(steps)),
       .loss = loss,
       .validate = validate,
       .validations = s.validations,
       .rate_factor =
           [&](const std::string& name) { return name == "embedding.weight" ? s.embedding_factor : 1; },
       .best_by = "validation_auc",
       .patience = s.patience});
}

}  // namespace

Variant encoder_variant(Index phase) {
  return {.encoding = "learned",
          .condition = phase == 1 ? "encoder" : "second phase",
          .settings = {{"phase", phase}}};
}

Outcome train_encoder(const Setup& setup, Run& run) {
  const EncoderSettings& s = setup.encoder;
  const PairData& data = setup.data.pairs;
  const bool first = run.variant == encoder_variant(1);
  const fs::path study = run.folder.parent_path();
  Encoder encoder(setup.base, s);
  const auto embeddings = [&] { return encoder.parameters().at("embedding.weight").value(); };
  const Embeddings pretrained = embeddings().to_matrix();
  if (!first) {
    io::load(study / run_name(encoder_variant(1), s.seed) / run.best_weights().filename(), encoder);
  } else if (s.standardise) {
    encoder.standardise(std::span(data.training).first(std::min<std::size_t>(data.training.size(), 128)));
  }
  Json metrics;
  const auto score = [&](const std::string& suffix) {
    const Choices choices = encoder.choose(data.dev);
    metrics.update(
        {{"ecare_dev_accuracy" + suffix, choices.accuracy()}, {"ecare_dev_auc" + suffix, choices.roc_auc()}});
  };
  if (first) score("_before");
  const Index steps = tune(run, encoder, s, first ? data.training : data.second_phase, data.validation,
                           first ? s.rate : s.rate / 5);
  score("");
  metrics.update(
      movement(encoder, first ? std::vector{&data.training} : std::vector{&data.training, &data.second_phase},
               pretrained, embeddings().to_matrix()));
  if (!first || !s.second_phase)
    io::write_safetensors<Backend>(study / embeddings_file, {{embeddings_name, embeddings()}},
                                   {{"format", "pt"}});
  return {steps, metrics};
}

Embeddings causal_embeddings(const fs::path& folder) {
  require(fs::exists(folder / embeddings_file), folder.string(), " has no ", embeddings_file,
          ": the causal arm needs a finished --stage train in the same --out");
  return io::SafetensorsReader(folder / embeddings_file).matrix<float>(embeddings_name);
}

}  // namespace attnpos::examples
