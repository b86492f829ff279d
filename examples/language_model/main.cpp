#include <fmt/format.h>

#include <algorithm>

#include "attnpos/train/evaluate.hpp"
#include "common/decoders.hpp"
#include "common/table.hpp"
#include "common/text_file.hpp"
#include "language_model/corpus.hpp"

namespace attnpos::examples {
namespace {

namespace fs = std::filesystem;

using TokenIds = std::vector<std::uint32_t>;

const Indices stretches{1, 2, 4, 8};
const Words split_names{"train", "valid", "test"};

std::string perplexity_name(Index stretch) {
  return stretch == 1 ? "test_perplexity" : fmt::format("test_perplexity_{}x", stretch);
}

struct TextSettings {
  std::string text;
  TextUnit unit;
  Index vocabulary = 0;
  Index context = 0;
  Index test_tokens = 0;
  DecoderSettings decoder;

  void add_flags(Flags& flags) {
    flags.data_path("text", text, "A UTF-8 file to use in place of WikiText-2; its last tenth is held out");
    flags.setting("unit", unit.name, {"words"}, {"words", "letters"}, "What a token is");
    flags.setting("plain-quotes", unit.plain_quotes, true,
                  "In a text of your own, read curly quotes as plain ones");
    flags.for_older_runs("plain-quotes", false);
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

  Index longest() const { return stretches.back() * context; }
};

/// Made-up sentences, so that the preset smoke needs no download.
std::string toy_text() {
  const std::vector<Words> choices{
      {"The", "A"}, {"cat", "dog", "small bird"}, {"sees", "never follows"}, {"the sun", "us"}, {".", ".\n"}};
  Random random(0);
  std::string text;
  for (int sentence = 0; sentence < 2000; ++sentence) {
    for (const Words& words : choices) text += words[random.below(std::ssize(words))] + " ";
  }
  return text;
}

TextSplits load_text(const TextSettings& s, const CommonFlags& flags) {
  const std::string file = !s.text.empty() ? s.text : fs::is_regular_file(flags.data) ? flags.data : "";
  if (!file.empty()) return split_in_three(s.unit.split(read_text(file)));
  if (flags.preset == "smoke" && flags.data.empty()) return split_in_three(s.unit.split(toy_text()));
  TextSplits splits;
  for (std::size_t n = 0; n < splits.size(); ++n)
    splits[n] =
        TextUnit{s.unit.name, false}.split(read_text(wikitext_file(flags.data, split_names[n], false)));
  return splits;
}

/// The first of `tokens`, so many that windows of `length` predict them without a rest.
TokenIds whole_windows(TokenIds tokens, Index length, Index most, const std::string& name) {
  require(std::ssize(tokens) > length, "the ", name, " text has ", tokens.size(),
          " tokens, but a window takes ", length + 1, "; give a longer text or a smaller --context");
  tokens.resize(
      std::max<Index>(1, std::min(std::ssize(tokens) - 1, most > 0 ? most : std::ssize(tokens)) / length) *
          length +
      1);
  return tokens;
}

void add_window(TokenBatch& batch, const TokenIds& tokens, Index first, Index length) {
  batch.add_text(Indices(tokens.begin() + first, tokens.begin() + first + length + 1));
}

double mean_loss(const AnyDecoder& model, const TokenIds& tokens, Index length) {
  constexpr Index tokens_at_once = 1024;
  return mean_over_batches<Backend>((std::ssize(tokens) - 1) / length, divide_up(tokens_at_once, length),
                                    [&](Tape<Backend>& tape, const Indices& windows) {
                                      TokenBatch batch;
                                      for (const Index window : windows)
                                        add_window(batch, tokens, window * length, length);
                                      return model.loss(tape, batch);
                                    });
}

struct Text {
  Vocabulary vocabulary;
  TokenIds train, validation, test;

  Text(const TextSettings& s, const TextSplits& splits)
      : vocabulary(commonest(splits[0], s.vocabulary)),
        train(whole_windows(numbered(splits[0], vocabulary), s.context, 0, "training")),
        validation(whole_windows(numbered(splits[1], vocabulary), s.context, divide_up(s.test_tokens, 5),
                                 "validation")),
        test(whole_windows(numbered(splits[2], vocabulary), s.longest(), s.test_tokens, "test")) {}

  /// Of the test text under the training text's frequencies, each count raised by one.
  double unigram_perplexity() const {
    std::vector<double> counts(vocabulary.size(), 1);
    for (const Index token : train) ++counts[token];
    double total = 0;
    for (std::size_t t = 1; t < test.size(); ++t)
      total -= std::log(counts[test[t]] / static_cast<double>(train.size() + counts.size()));
    return std::exp(total / static_cast<double>(test.size() - 1));
  }
};

Outcome train_and_test(Run& run, const TextSettings& s, const Text& text, AnyDecoder model) {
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
         decoder_notes("language-model", text.vocabulary.words(), s.longest())});
  Outcome outcome{s.decoder.steps,
                  {{"validation_perplexity", std::exp(mean_loss(model, text.validation, s.context))}}};
  for (const Index stretch : stretches)
    outcome.metrics[perplexity_name(stretch)] = std::exp(mean_loss(model, text.test, stretch * s.context));
  const Indices shown(text.test.begin(), text.test.begin() + std::min<Index>(s.context, 56));
  outcome.pictures.push_back(
      attention_picture(model, shown, text.vocabulary.spell(shown), std::ssize(shown) - 1, 56));
  return outcome;
}

void evaluate(const SavedDecoder& saved, const TextSettings& s, const CommonFlags& flags,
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

int run(int argc, const char* const* argv) {
  const Catalogue catalogue = Catalogue::for_sequences();
  TextSettings s;
  SavedModelFlags saved_flags;
  Words splits;
  Flags flags("language-model",
              "Trains a small language model with each encoding, and tests it on longer contexts.",
              {"learned", "relative", "rope", "cope"}, catalogue.names());
  s.add_flags(flags);
  saved_flags.add_flags(flags);
  flags.argument("split", splits, "With --model: any of train valid test, or text files [test]");
  if (!flags.parse(argc, argv)) return 0;
  saved_flags.check(flags);
  if (!saved_flags.model.empty()) {
    const SavedDecoder saved = open_decoder(saved_flags.model, "language-model", flags, s.decoder, catalogue);
    const SpelledTokens input = s.unit.split(saved_flags.input);
    Words typed = input.words();
    if (typed.empty()) {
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

  flags.prefer({{"relative-positions", s.context}});  // farther rows would never be trained
  require(s.vocabulary != 1, "--vocabulary: 1 leaves nothing to predict; give at least 2, or 0 for all");
  const std::vector<Variant> variants = catalogue.variants(flags.common());
  const Text text(s, load_text(s, flags.common()));
  const auto make_model = [&](const Variant& variant, std::uint64_t seed) {
    return s.decoder.make(catalogue, variant, text.vocabulary.size(), s.longest(), seed);
  };
  for (const Variant& variant : variants)
    make_model(variant, 0);  // a wrong shape shows before any folder is made
  Words metrics;
  for (const Index stretch : stretches) metrics.push_back(perplexity_name(stretch));
  StudyDescription description{
      .title = "Language modelling",
      .summary = fmt::format("{} training {} in a vocabulary of {}, {} at a time; {}", text.train.size(),
                             s.unit.name, text.vocabulary.size(), s.context, s.decoder.summary()),
      .tables = {metrics},
      .plain_metrics = metrics,
      .baselines = {{"frequencies alone", {{metrics[0], text.unigram_perplexity()}}}}};
  for (const TokenIds* tokens : {&text.train, &text.validation, &text.test})
    add_to_fingerprint(description.data_fingerprint, *tokens);
  return run_study(flags, description, variants, [&](Run& next) {
    return train_and_test(next, s, text, make_model(next.variant, next.seed));
  });
}

}  // namespace
}  // namespace attnpos::examples

int main(int argc, char** argv) {
  return attnpos::examples::report_errors([&] { return attnpos::examples::run(argc, argv); });
}
