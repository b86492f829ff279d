// Stage 2: language models that differ in their first embeddings alone.
#include <numeric>
#include <span>

#include "attnpos/io/checkpoint.hpp"
#include "attnpos/train/batch_order.hpp"
#include "attnpos/train/evaluate.hpp"
#include "causal_embeddings/stages.hpp"

namespace attnpos::examples {
namespace {

struct Predictions {
  std::vector<double> line_losses;  // summed over each line's tokens
  double tokens = 0;
  double top1 = 0;
  double top5 = 0;

  Json metrics(const std::string& prefix) const {
    const double loss = std::accumulate(line_losses.begin(), line_losses.end(), 0.0) / tokens;
    return {{prefix + "loss", loss},
            {prefix + "perplexity", std::exp(loss)},
            {prefix + "top1", top1 / tokens},
            {prefix + "top5", top5 / tokens}};
  }
};

Predictions predict(const AnyDecoder& model, std::span<const Indices> lines) {
  Predictions result;
  for_each_batch<Backend>(std::ssize(lines), 8, [&](Tape<Backend>& tape, const Indices& chosen) {
    TokenBatch batch;
    for (const Index n : chosen) batch.add_text(lines[n]);
    const auto logits = model.logits(tape, batch);
    const std::vector<float> losses = cross_entropy_per_row(logits, batch.targets).to_vector();
    auto loss = losses.begin();
    for (const Index length : batch.lengths) {
      result.line_losses.push_back(std::accumulate(loss, loss + length, 0.0));
      loss += length;
    }
    const std::vector<float> scores = logits.to_vector();
    for (Index r = 0; r < logits.rows(); ++r) {
      const auto row = scores.begin() + r * logits.cols();
      const Index rank = std::count_if(row, row + logits.cols(),
                                       [own = row[batch.targets[r]]](float score) { return !(score < own); });
      result.top1 += rank <= 1 ? 1 : 0;
      result.top5 += rank <= 5 ? 1 : 0;
      ++result.tokens;
    }
  });
  return result;
}

/// Normal noise with each column's mean and deviation, so that the arm differs in content and not in scale.
Embeddings noise_like(Embeddings rows, Random random) {
  const Eigen::RowVectorXf mean = rows.colwise().mean();
  const Eigen::RowVectorXf deviation = (rows.rowwise() - mean).array().square().colwise().mean().sqrt();
  for (Index r = 0; r < rows.rows(); ++r) {
    for (Index c = 0; c < rows.cols(); ++c)
      rows(r, c) = mean(c) + deviation(c) * static_cast<float>(random.normal());
  }
  return rows;
}

Index training_tokens(const Corpus& corpus, const ComparisonSettings& s, std::uint64_t seed) {
  BatchOrder order(std::ssize(corpus.training), s.recipe.batch, seed);
  Index tokens = 0;
  for (Index step = 0; step < s.steps; ++step) {
    for (const Index line : order.at(step)) tokens += std::ssize(corpus.training[line]) - 1;
  }
  return tokens;
}

}  // namespace

AnyDecoder make_language_model(const Setup& setup, const Variant& variant, std::uint64_t seed) {
  const ComparisonSettings& s = setup.comparison;
  const DecoderOptions& shape = setup.base.config().decoder;
  return AnyDecoder(
      {.vocabulary = setup.data.corpus.vocabulary(),
       .width = shape.width,
       .layers = s.layers,
       .heads = shape.heads,
       .dropout = s.dropout,
       .attention_dropout = s.dropout,
       .seed = seed},
      setup.catalogue.make(
          variant, {.tokens = s.context, .head_size = shape.width / shape.heads, .heads = shape.heads}));
}

AnyDecoder trained_model(const Setup& setup, const std::filesystem::path& folder, const Json& run) {
  const Json& settings = run["settings"];
  AnyDecoder model = make_language_model(
      setup, {run["encoding"], settings.value("sharing", ""), settings.value("form", "")}, 0);
  io::load(folder / run["run"].get<std::string>() / "checkpoint.safetensors", model);
  return model;
}

Embeddings first_embeddings(const Setup& setup, const std::filesystem::path& folder, const std::string& arm,
                            std::uint64_t seed) {
  Embeddings rows =
      setup.data.corpus.select(arm == "causal" ? causal_embeddings(folder) : setup.base.embeddings());
  return arm == "random" ? noise_like(rows, Random(seed).fork("random arm")) : rows;
}

std::string token_label(const Setup& setup, Index token) {
  const Indices& kept = setup.data.corpus.kept;
  return token < std::ssize(kept) ? setup.base.tokenizer().decode({kept[token]}) : " [rare]";
}

Outcome train_arm(const Setup& setup, Run& run) {
  const ComparisonSettings& s = setup.comparison;
  const Corpus& corpus = setup.data.corpus;
  AnyDecoder model = make_language_model(setup, run.variant, run.seed);
  model.parameters()
      .at("embedding.weight")
      .assign(first_embeddings(setup, run.folder.parent_path(), run.variant.condition, run.seed));
  model.parameters()
      .at("final_norm.weight")
      .assign(Eigen::RowVectorXd::Constant(model.options().width, s.output_gain));

  const auto loss = [&](Tape<Backend>& tape, const Shard& shard, Index) {
    return shard_loss(model, tape, shard,
                      [&](TokenBatch& batch, Index n) { batch.add_text(corpus.training[n]); });
  };
  std::vector<Indices> training_sample;
  for (const Index n :
       BatchOrder(std::ssize(corpus.training), std::ssize(corpus.validation) / 8 + 1, 0).at(0))
    training_sample.push_back(corpus.training[n]);
  Predictions held_out;
  const auto validate = [&] {
    held_out = predict(model, corpus.validation);
    Json metrics = held_out.metrics("validation_");
    metrics.update(predict(model, training_sample).metrics("training_"));
    return metrics;
  };
  train(run, s.recipe,
        {model.parameters(), std::ssize(corpus.training), s.steps, loss, validate, s.validations});

  if (held_out.line_losses.empty()) validate();  // the run was resumed after its last step
  write_json(run.folder / "line_losses.json", held_out.line_losses, -1);
  Json metrics = held_out.metrics("validation_");
  metrics["training_tokens"] = training_tokens(corpus, s, run.seed);
  return {s.steps, metrics};
}

}  // namespace attnpos::examples
