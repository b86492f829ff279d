#include "counting/experiment.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "common/training.hpp"
#include "counting/pictures.hpp"

namespace attnpos::examples {
namespace {

using Model = Decoder<Encoding, Backend>;

struct CountingSettings {
  ProgramShape shape;
  Index programs = 0;
  Index test_programs = 0;
  Index data_seed = 0;
  Index steps = 0;
  DecoderOptions model;
  std::string norm;
  std::string activation;
  EncodingSizes sizes;
  Recipe recipe;

  void add_flags(Flags& flags) {
    flags.setting("variables", shape.variables, 1, 1, "In a generated program");
    flags.setting("statements", shape.statements, {24, 128, 512}, 3, "At most, in a generated program");
    flags.setting("programs", programs, {500, 10000, 10000}, 1, "Generated for training");
    flags.setting("test-programs", test_programs, {100, 1000, 1000}, 1,
                  "Generated for validation and for each test");
    flags.setting("data-seed", data_seed, 0, 0, "Of the generated programs, which all runs share");
    flags.setting("steps", steps, {100, 3000, 15700}, 1, "Of training");
    flags.setting("width", model.width, {16, 32, 256}, 1, "Of the model");
    flags.setting("layers", model.layers, {2, 2, 4}, 1, "");
    flags.setting("heads", model.heads, {2, 2, 4}, 1, "");
    flags.setting("norm", norm, {"post"}, {"pre", "post"}, "");
    flags.setting("activation", activation, {"relu"}, {"relu", "gelu"}, "");
    flags.setting("dropout", model.dropout, {0, 0, 0.1}, 0, 0.99,
                  "Of embeddings, attention weights and branches");
    flags.setting("positions", sizes.cope_positions, {16, 16, 513}, 1, "Rows of CoPE's table");
    flags.setting("cope-scaled", sizes.cope_scaled, true, "Scale CoPE's position term like the scores");
    flags.setting("cope-every", sizes.cope_every, 1, 1, "Use CoPE only in every K-th layer");
    flags.setting("cope-share-layers", sizes.cope_share_layers, false, "One CoPE table for all layers");
    flags.setting("relative-positions", sizes.relative_positions, 0, 0,
                  "Rows of Relative's table; 0 for no cap");
    flags.setting("relative-share-layers", sizes.relative_share_layers, {false, false, true},
                  "One Relative table for all layers");
    flags.setting("rope-factor", sizes.rope_factor, 2, 1, 1e6, "Of the scaled forms of RoPE");
    recipe.add_flags(flags, {.batch = {16, 32, 64},
                             .rate = {3e-3, 3e-3, 7e-5},
                             .weight_decay = {0.01, 0.01, 0},
                             .optimizer = {"adamw", "adamw", "adam"},
                             .schedule = {"cosine", "cosine", "constant"},
                             .warmup = 0.1});
  }
};

struct Data {
  Vocabulary vocabulary;
  Programs train;
  Programs validation;
  std::vector<std::pair<std::string, Programs>> tests;  // by the name of their metric
  Index most_tokens = 0;
  std::uint64_t fingerprint = 0;

  void take_note_of(const Programs& programs) {
    add_to_fingerprint(fingerprint, programs.answers);
    for (const Indices& tokens : programs.tokens) {
      add_to_fingerprint(fingerprint, tokens);
      most_tokens = std::max(most_tokens, std::ssize(tokens));
    }
  }
};

Data load_data(const CountingSettings& s, const std::filesystem::path& folder) {
  Data data;
  const auto split = [&](const std::string& name, Index count, double pass_weight) {
    const Random random = Random(s.data_seed).fork(name);
    Programs programs = folder.empty()
                            ? generate_programs({s.shape.variables, s.shape.statements, pass_weight}, count,
                                                random, data.vocabulary)
                            : read_programs(folder / (name + ".jsonl"), data.vocabulary);
    data.take_note_of(programs);
    return programs;
  };
  data.train = split("train", s.programs, 50);
  data.validation = split("valid", s.test_programs, 50);
  for (const auto& [name, pass_weight] :
       {std::pair<std::string, double>{"test", 50}, {"longer", 100}, {"shorter", 10}}) {
    if (folder.empty() || name == "test" || std::filesystem::exists(folder / (name + ".jsonl")))
      data.tests.emplace_back(name + "_error", split(name, s.test_programs, pass_weight));
  }
  if (folder.empty()) data.most_tokens = 4 * s.shape.statements + 2;
  return data;
}

Json published_figures(Index variables) {
  const auto errors = [](double learned, double relative, double cope) {
    return Json{{"learned", {{"test_error", learned}}},
                {"relative shared", {{"test_error", relative}}},
                {"cope shared", {{"test_error", cope}}}};
  };
  if (variables == 3) return errors(0.676, 0.178, 0.012);
  if (variables == 5) return errors(0.715, 0.224, 0.074);
  if (variables != 1) return Json::object();
  Json figures = errors(0.053, 0.011, 0.0);
  figures["relative shared"].update({{"longer_error", 0.088}, {"shorter_error", 0.341}});
  figures["cope shared"].update({{"longer_error", 0.0}, {"shorter_error", 0.04}});
  return figures;
}

StudyDescription describe(const CountingSettings& s, const Data& data, bool generated) {
  StudyDescription description{
      .title = "Counting", .summary = {}, .metrics = {}, .data_fingerprint = data.fingerprint};
  const std::string task = generated
                               ? fmt::format("of up to {} statements with {} variable{}", s.shape.statements,
                                             s.shape.variables, s.shape.variables == 1 ? "" : "s")
                               : "from files";
  description.summary =
      fmt::format("{} programs {}; {} layers of width {}; {} steps of batch {}.", data.train.answers.size(),
                  task, s.model.layers, s.model.width, s.steps, s.recipe.batch);

  std::map<Index, Index> counts;
  for (const Index answer : data.train.answers) ++counts[answer];
  const Index commonest = std::max_element(counts.begin(), counts.end(), [](auto a, auto b) {
                            return a.second < b.second;
                          })->first;
  for (const auto& [metric, programs] : data.tests) {
    description.metrics.push_back(metric);
    const Score guess{0, std::count(programs.answers.begin(), programs.answers.end(), commonest),
                      programs.answers};
    description.baselines["commonest answer"][metric] = guess.error();
  }
  if (generated) description.published = published_figures(s.shape.variables);
  description.published_note =
      "Golovneva et al. 2024, with 512 statements and 4 layers of width 256 (--preset paper).";
  return description;
}

TokenBatch batch_of(const Programs& programs, const Indices& examples) {
  TokenBatch batch;
  for (const Index n : examples) batch.add_question(programs.tokens[n], programs.answers[n]);
  return batch;
}

Outcome train_and_test(Run& run, const CountingSettings& s, const Data& data, Model model) {
  const auto score_on = [&](const Programs& programs) {
    return score(programs.answers, s.recipe.batch, [&](Tape<Backend>& tape, const Indices& examples) {
      return model.logits(tape, batch_of(programs, examples));
    });
  };
  const auto loss = [&](Tape<Backend>& tape, const Indices& examples, Index) {
    return model.loss(tape, batch_of(data.train, examples));
  };
  const auto validate = [&] {
    const Score result = score_on(data.validation);
    return Json{{"validation_loss", result.loss}, {"validation_error", result.error()}};
  };
  train(run, s.recipe,
        {model.parameters(),
         std::ssize(data.train.answers),
         s.steps,
         loss,
         validate,
         10,
         {{"vocabulary", data.vocabulary.words()}, {"tokens", data.most_tokens}}});

  Outcome outcome{s.steps, {{"validation_error", score_on(data.validation).error()}}};
  Json panels = Json::array();
  for (const auto& [metric, programs] : data.tests) {
    const Score result = score_on(programs);
    outcome.metrics[metric] = result.error();
    panels.emplace_back(error_by_answer(programs, result, data.vocabulary))["title"] = metric;
  }
  outcome.pictures.push_back({{"title", "Error by answer"}, {"columns", 3}, {"panels", panels}});
  outcome.pictures.push_back(attention_picture(model, data.tests.front().second, data.vocabulary));
  return outcome;
}

}  // namespace

int run_counting(const std::string& name, const Catalogue& catalogue, const Words& default_encodings,
                 int argc, const char* const* argv) {
  return report_errors([&] {
    CountingSettings s;
    Flags flags(name, "Trains a decoder to tell a variable's value after a program of resets and increments.",
                default_encodings, catalogue.names());
    s.add_flags(flags);
    if (!flags.parse(argc, argv)) return 0;
    const std::vector<Variant> variants = catalogue.variants(flags.common());
    const Data data = load_data(s, flags.common().data);

    s.model.vocabulary = std::ssize(data.vocabulary.words());
    s.model.norm = s.norm == "pre" ? Norm::pre : Norm::post;
    s.model.activation = s.activation == "relu" ? Activation::relu : Activation::gelu;
    s.model.attention_dropout = s.model.dropout;
    s.sizes.tokens = data.most_tokens;
    s.sizes.head_size = s.model.width / s.model.heads;
    const auto make_model = [&](const Variant& variant, std::uint64_t seed) {
      s.model.seed = seed;
      return Model(s.model, catalogue.make(variant, s.sizes));
    };
    for (const Variant& variant : variants)
      make_model(variant, 0);  // a wrong shape shows before any folder is made
    return run_study(flags, describe(s, data, flags.common().data.empty()), variants, [&](Run& run) {
      return train_and_test(run, s, data, make_model(run.variant, run.seed));
    });
  });
}

}  // namespace attnpos::examples
