#include <fmt/format.h>

#include <algorithm>

#include "causal_embeddings/stages.hpp"
#include "causal_embeddings/statistics.hpp"
#include "common/table.hpp"
#include "runner/decoders.hpp"

namespace attnpos::examples {
namespace {

namespace fs = std::filesystem;

StudyDescription describe(const Setup& setup) {
  const PairData& pairs = setup.data.pairs;
  const ComparisonSettings& s = setup.comparison;
  Choices overlap;
  for (const Pair& item : pairs.dev) {
    overlap.right.push_back(word_overlap(item.premise(), item.answer()));
    overlap.wrong.push_back(word_overlap(item.premise(), item.wrong));
  }
  return {.title = "Causal embeddings",
          .summary = fmt::format("Stage 1: {} training pairs, {} more in a second phase, and {} unseen dev "
                                 "items. Stage 2: {} of width {}, "
                                 "{} tokens, {} steps of {} lines.",
                                 pairs.training.size(), pairs.second_phase.size(), pairs.dev.size(),
                                 counted(s.layers, "layer"), setup.base.config().decoder.width,
                                 setup.data.corpus.vocabulary(), s.steps, s.recipe.batch),
          .tables = {{"ecare_dev_accuracy_before", "ecare_dev_accuracy", "ecare_dev_auc_before",
                      "ecare_dev_auc", "embeddings_moved"},
                     {"validation_loss", "validation_perplexity", "validation_top1", "validation_top5"}},
          .plain_metrics = {"validation_loss", "validation_perplexity"},
          .baselines = {{"word overlap",
                         {{"ecare_dev_accuracy", overlap.accuracy()}, {"ecare_dev_auc", overlap.roc_auc()}}}},
          .data_fingerprint = setup.data.fingerprint,
          .model_fingerprint = setup.base.fingerprint()};
}

/// PCA, t-SNE and UMAP of each arm's first embeddings of the commonest tokens.
Json project_embeddings(const Setup& setup, const fs::path& folder, const Json& runs) {
  const Index shown = std::min<Index>(600, std::ssize(setup.data.corpus.kept));
  Words labels;
  for (Index token = 0; token < shown; ++token) labels.push_back(token_label(setup, token));
  std::map<std::string, Tensor<Backend>> arms;
  for (const Json& run : runs) {
    const std::string arm = run["settings"]["arm"];
    if (!arms.contains(arm))
      arms.emplace(arm, first_embeddings(setup, folder, arm, run["seed"]).topRows(shown));
  }
  const fs::path points = fs::absolute(folder / "common_embeddings.safetensors");
  const fs::path picture = fs::absolute(folder / "projections.json");
  io::write_safetensors(points, arms,
                        {{"labels", Json(labels).dump(-1, ' ', false, Json::error_handler_t::replace)}});
  if (run_script("tools/run", {"project", points.string(), picture.string()})) return read_json(picture);
  return {{"text", "PCA, t-SNE and UMAP are missing: they need Python 3 with scikit-learn and umap-learn."}};
}

Json analyse(const Setup& setup, const fs::path& folder, const Json& all_runs, bool with_pictures) {
  const Json runs = arm_runs(all_runs);
  require(!runs.empty(), folder.string(), " has no finished run of --stage compare to analyse");
  Json findings = compare_losses(setup, folder, runs);
  for (const Json& finding : compare_causal_text(setup, folder, runs)) findings.push_back(finding);
  for (const Json& finding : compare_attention(setup, folder, runs)) findings.push_back(finding);
  if (with_pictures) findings.push_back(project_embeddings(setup, folder, runs));
  return findings;
}

int run(int argc, const char* const* argv) {
  Catalogue catalogue = Catalogue::for_sequences();
  EncoderSettings encoder;
  ComparisonSettings comparison;
  std::string model;
  std::string stage = "all";
  Flags flags("causal-embeddings",
              "Does a language model learn better from embeddings trained on causes and effects?",
              {"learned"}, catalogue.names());
  flags.argument("stage", stage, "train, compare or analyse alone, going on from what --out holds [all]");
  flags.resume_if_given("stage");
  flags.setting("model", model, {"", "distilbert/distilgpt2", "openai-community/gpt2"}, {},
                "A GPT-2 folder or name; with none, a tiny untrained model");
  encoder.add_flags(flags);
  comparison.add_flags(flags);
  if (!catalogue.parse(flags, argc, argv)) return 0;
  require(ranks().count == 1,
          "this study's first loss compares all the pairs of a batch; start it without mpirun");
  if (stage == "analyze") stage = "analyse";
  require(stage == "all" || stage == "train" || stage == "compare" || stage == "analyse", "--stage: \"",
          stage, "\" is not one of train, compare, analyse, all");
  flags.refuse_lists("here, where all runs share stage 1 and the text",
                     {"layers", "validations", "steps", "dropout", "output-gain", "batch", "rate",
                      "weight-decay", "warmup", "beta2", "clip"});
  const CommonFlags& common = flags.common();
  const std::vector<Variant> encodings = catalogue.variants(common);
  const BaseModel base(model);
  const StudyData data = load_study_data(common, base, encoder, comparison);
  const Setup setup{encoder, comparison, catalogue, base, data};

  Study study;
  if (stage == "all" || stage == "train") {
    study.groundwork.add({encoder_variant(1)}, {encoder.seed});
    if (encoder.second_phase) study.groundwork.add({encoder_variant(2)}, {encoder.seed});
  }
  for (const Index seed : stage == "all" || stage == "compare" ? common.seeds : Indices{}) {
    for (Variant variant : encodings) {
      for (const std::string& arm : comparison.arms) {
        variant.condition = arm;
        variant.settings = {{"arm", arm}};
        study.runs.add({variant}, {seed});
      }
    }
  }
  if (stage == "all" || stage == "analyse")
    study.conclude = [&](const fs::path& folder, const Json& runs) {
      return analyse(setup, folder, runs, common.report);
    };
  study.train = [&](Run& next) {
    return next.variant.settings.contains("arm") ? train_arm(setup, next) : train_encoder(setup, next);
  };
  return run_study(flags, [&] {
    for (const Variant& variant : encodings) try_out(make_language_model(setup, variant, 0), variant);
    study.description = describe(setup);
    return study;
  });
}

}  // namespace
}  // namespace attnpos::examples

int main(int argc, char** argv) {
  return attnpos::examples::report_errors([&] { return attnpos::examples::run(argc, argv); });
}
