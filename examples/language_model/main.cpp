#include <fmt/format.h>

#include <algorithm>

#include "common/table.hpp"
#include "language_model/text.hpp"
#include "runner/decoders.hpp"
#include "support/text_file.hpp"

namespace attnpos::examples {
namespace {

std::string perplexity_name(Index stretch) {
  return stretch == 1 ? "test_perplexity" : fmt::format("test_perplexity_{}x", stretch);
}

struct LanguageSettings : TextSettings {
  DecoderSettings decoder;

  void add_flags(Flags& flags) {
    flags.data_path("text", text, "A UTF-8 file to use in place of WikiText-2; its last tenth is held out");
    flags.setting("unit", unit.name, {"words"}, {"words", "letters"}, "What a token is");
    flags.setting("plain-quotes", unit.plain_quotes, true,
                  "In a text of your own, read curly quotes as plain ones");

    flags.setting("vocabulary", vocabulary, {200, 4000, 0}, 0,
                  "The commonest tokens, with <unk> for the rest; 0 for all");
    flags.setting("context", context, {8, 64, 1024}, 1, "The training length, in tokens");
    flags.setting("test-tokens", test_tokens, {2000, 100000, 0}, 0,
                  "At most, of the test text, and a fifth of that in validation; 0 for all");
    decoder.add_flags(flags, {.steps = {60, 2000, 100000},
                              .width = {16, 64, 768},
                              .layers = {2, 2, 12},
                              .heads = {2, 4, 12},
                              .norm = {"pre"},
                              .activation = {"gelu"},
                              .dropout = {0, 0, 0.1},
                              .positions = {8, 16, 64},
                              .cope_scaled = false,
                              .cope_share_layers = {false, false, true},
                              .relative_positions = 0,
                              .recipe = {.batch = {8, 16, 8},
                                         .rate = {1e-2, 1e-2, 3e-4},
                                         .weight_decay = 0.05,
                                         .optimizer = {"muon", "muon", "adamw"},
                                         .schedule = {"cosine"},
                                         .warmup = 0.05}});
  }
};

Outcome train_and_test(Run& run, const LanguageSettings& s, const Text& text, AnyDecoder model) {
  const auto loss = [&](Tape<Backend>& tape, const Shard& shard, Index) {
    return shard_loss(model, tape, shard, [&](TokenBatch& batch, Index window) {
      add_window(batch, text.train, window * s.context, s.context);
    });
  };
  const auto validate = [&] {
    return Json{{"validation_loss", mean_loss(model, text.validation, s.context)}};
  };
  train(run, s.decoder.recipe,
        {model.parameters(), (std::ssize(text.train) - 1) / s.context, s.decoder.steps, loss, validate, 10,
         decoder_notes("language-model", text.vocabulary.words(), {s.context, s.longest()})});
  Outcome outcome{s.decoder.steps,
                  {{"validation_perplexity", std::exp(mean_loss(model, text.validation, s.context))}}};
  for (const Index stretch : stretches)
    outcome.metrics[perplexity_name(stretch)] = std::exp(mean_loss(model, text.test, stretch * s.context));
  const Indices shown(text.test.begin(), text.test.begin() + std::min<Index>(s.context, 56));
  outcome.pictures.push_back(
      attention_picture(model, shown, text.vocabulary.spell(shown), std::ssize(shown) - 1, 56));
  return outcome;
}

void evaluate(const SavedDecoder& saved, const LanguageSettings& s, const CommonFlags& flags,
              const Words& splits) {
  std::vector<Words> rows{{"split", "tokens"}};
  for (const Index stretch : stretches)
    rows[0].push_back(fmt::format("perplexity at {}", stretch * s.context));
  for (const std::string& split : splits) {
    const auto named = std::find(split_names.begin(), split_names.end(), split);
    const SpelledTokens words = named != split_names.end() ? load_text(s, flags)[named - split_names.begin()]
                                                           : s.unit.split(read_text(split));
    const TokenIds tokens =
        whole_windows(numbered(words, Vocabulary(saved.vocabulary)), s.longest(), s.test_tokens, split);
    rows.push_back({split, std::to_string(tokens.size() - 1)});
    for (const Index stretch : stretches) {
      const double perplexity = std::exp(mean_loss(saved.model, tokens, stretch * s.context));
      require(is_finite(perplexity), "the perplexity of ", split, " is ", perplexity,
              ": the model has diverged");
      rows.back().push_back(fmt::format("{:.5g}", perplexity));
    }
  }
  fmt::print("Language model: {}\n{}", saved.label, format_findings(Json::array({{{"rows", rows}}})));
}

/// How much of the attention the kernel proves void, in one text of `count` tokens.
void show_tiles(const SavedDecoder& saved, const LanguageSettings& s, const CommonFlags& flags, Index count) {
  const TokenIds test = numbered(load_text(s, flags).back(), Vocabulary(saved.vocabulary));
  require(count <= std::ssize(test), "--tiles is ", count, ", but the test text has ", test.size(),
          " tokens");
  const CountTiles tiles;
  Cache<Backend> cache;
  saved.model.next_logits(Indices(test.begin(), test.begin() + count), cache);
  require(tiles.visible > 0, "--tiles counts only on the CPU");
  fmt::print("{} visits {} of {} tiles in {} {}: {:.1f}%\n", saved.label, tiles.visited, tiles.visible, count,
             s.unit.name, 100 * static_cast<double>(tiles.visited) / static_cast<double>(tiles.visible));
}

Study prepare(const LanguageSettings& s, const CommonFlags& flags, const Catalogue& catalogue,
              const std::vector<Variant>& variants) {
  require(s.vocabulary != 1, "--vocabulary: 1 leaves nothing to predict; give at least 2, or 0 for all");
  const auto text = std::make_shared<const Text>(s, load_text(s, flags));
  const auto make_model = [&s, &catalogue, text](const Variant& variant, std::uint64_t seed) {
    return s.decoder.make(catalogue, variant, text->vocabulary.size(), {s.context, s.longest()}, seed);
  };
  for (const Variant& variant : variants)
    make_model(variant, 0);  // a wrong shape shows before any folder is made
  Words metrics;
  for (const Index stretch : stretches) metrics.push_back(perplexity_name(stretch));
  Study study{
      {.title = "Language modelling",
       .summary = fmt::format("{} training {} in a vocabulary of {}, {} at a time; {}", text->train.size(),
                              s.unit.name, text->vocabulary.size(), s.context, s.decoder.summary()),
       .tables = {metrics},
       .plain_metrics = metrics,
       .baselines = {{"frequencies alone", {{metrics[0], text->unigram_perplexity()}}}},
       .data_fingerprint = text->fingerprint()}};
  study.runs.add(variants, flags.seeds);
  study.train = [&s, text, make_model](Run& run) {
    return train_and_test(run, s, *text, make_model(run.variant, run.seed));
  };
  study.cores = cores_for_width(s.decoder.model.width);
  return study;
}

int run(int argc, const char* const* argv) {
  Catalogue catalogue = Catalogue::for_sequences();
  LanguageSettings s;
  SavedModelFlags saved_flags;
  Words splits;
  Flags flags("language-model",
              "Trains a small language model with each encoding, and tests it on longer contexts.",
              {"learned", "relative", "rope", "cope"}, catalogue.names());
  s.add_flags(flags);
  saved_flags.add_flags(flags);
  Index tile_tokens = 0;
  flags.argument(
      "tiles", tile_tokens,
      "With --model: the share of tiles that the kernel visits in so many tokens of the test text");
  flags.argument("split", splits, "With --model: any of train valid test, or text files [test]");
  if (!catalogue.parse(flags, argc, argv)) return 0;
  saved_flags.check(flags);
  if (flags.given("tiles")) {
    require(!saved_flags.model.empty() && tile_tokens > 0,
            "--tiles needs --model and a positive number, got ", tile_tokens);
    flags.refuse({"input", "split"}, "with --tiles");
  }
  if (!saved_flags.model.empty()) {
    const SavedDecoder saved = open_decoder(saved_flags.model, "language-model", flags, s.decoder, catalogue);
    const SpelledTokens input = s.unit.split(saved_flags.input);
    Words typed = input.words();
    if (tile_tokens > 0) {
      show_tiles(saved, s, flags.common(), tile_tokens);
    } else if (typed.empty()) {
      evaluate(saved, s, flags.common(), splits.empty() ? Words{"test"} : splits);
    } else {
      typed.pop_back();  // the line has not ended
      const TokenIds ids = numbered(input, Vocabulary(saved.vocabulary));
      const Indices tokens(ids.begin(), ids.end() - 1);
      for (std::size_t t = 0; t < tokens.size(); ++t) {
        if (saved.vocabulary[tokens[t]] != typed[t]) typed[t] += " (unk)";
      }
      show_attention(saved, tokens, typed, saved_flags, SavedModelFlags::draws(flags));
    }
    return 0;
  }

  const std::vector<Variant> variants = catalogue.variants(flags.common());
  return run_study(flags, [&] {
    flags.prefer({{"relative-positions", s.context}});  // farther rows would never be trained
    return prepare(s, flags.common(), catalogue, variants);
  });
}

}  // namespace
}  // namespace attnpos::examples

int main(int argc, char** argv) {
  return attnpos::examples::report_errors([&] { return attnpos::examples::run(argc, argv); });
}
