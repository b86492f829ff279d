#include "league/disciplines.hpp"

#include "language_model/text.hpp"
#include "synthetic/errors.hpp"
#include "tasks/puzzles.hpp"

namespace attnpos::examples {
namespace {

constexpr Index sequences_at_once = 32;
constexpr Index bands_of_length = 4;  // within training's lengths, and again beyond

/// Test examples whose lengths end at `longest`.
struct Band {
  Index longest;
  bool beyond_training;
  Examples examples = {};
};

std::vector<Band> test_bands(const Puzzle& puzzle, Index held_out, Random random) {
  std::vector<Band> bands;
  for (const bool beyond : {false, true}) {
    const auto [first, lengths] = lengths_of(puzzle, beyond);
    const Index width = divide_up(lengths, bands_of_length);
    for (Index n = 0; n < held_out; ++n) {
      const Index step = n * lengths / held_out;
      const Index end = first + std::min(lengths, (step / width + 1) * width) - 1;
      if (bands.empty() || bands.back().longest != end) bands.push_back({end, beyond});
      bands.back().examples.push_back(draw_example(puzzle, first + step, random));
    }
  }
  return bands;
}

Json score_puzzle(const AnyDecoder& model, const Examples& validation, const std::vector<Band>& bands) {
  const Errors checked = evaluate(model, validation, sequences_at_once);
  Json scores{{"validation", checked.tokens}, {"validation_loss", checked.loss}};
  for (const bool beyond : {false, true}) {
    double wrong = 0;
    double asked = 0;
    for (const Band& band : bands) {
      if (band.beyond_training != beyond) continue;
      const double error = evaluate(model, band.examples, sequences_at_once).tokens;
      scores["by_length"].push_back({band.longest, error});
      for (const Example& example : band.examples) {
        wrong += error * static_cast<double>(example.answers.size());
        asked += static_cast<double>(example.answers.size());
      }
    }
    scores[beyond ? "out" : "in"] = wrong / asked;
  }
  return scores;
}

Discipline of_puzzle(const Puzzle& puzzle, Index held_out, Index data_seed) {
  check_lengths(puzzle);
  const Random source = Random(data_seed).fork(puzzle.name);
  const auto draw = [puzzle](const Random& split, Index n) {
    Random random = split.fork(static_cast<std::uint64_t>(n));
    return draw_example(puzzle, draw_length(puzzle, false, random), random);
  };
  Examples validation;
  for (Index n = 0; n < held_out; ++n) validation.push_back(draw(source.fork("valid"), n));
  const std::vector<Band> bands = test_bands(puzzle, held_out, source.fork("test"));

  Index tokens = 0;
  std::uint64_t fingerprint = puzzle.words.size();
  const auto note = [&](const Examples& examples) {
    for (const Example& example : examples) {
      tokens = std::max(tokens, std::ssize(example.tokens));
      for (const Indices* part : {&example.tokens, &example.rows, &example.answers})
        add_to_fingerprint(fingerprint, *part);
    }
  };
  note(validation);
  for (const Band& band : bands) note(band.examples);
  return {.name = puzzle.name,
          .vocabulary = std::ssize(puzzle.words),
          .tokens = tokens,
          .longest = puzzle.longest,
          .fingerprint = std::to_string(fingerprint),
          .add_example = [draw, split = source.fork("train")](
                             TokenBatch& batch, Index n) { add_example(batch, draw(split, n)); },
          .score = [validation,
                    bands](const AnyDecoder& model) { return score_puzzle(model, validation, bands); }};
}

Discipline of_text(const CommonFlags& flags, Index held_out) {
  const bool smoke = flags.preset == "smoke";
  const Index context = smoke ? 8 : 64;
  const TextSettings settings{{}, {"words"}, smoke ? 200 : 4000, context, held_out * context};
  const auto text = std::make_shared<const Text>(settings, load_text(settings, flags));
  const auto score = [text, context](const AnyDecoder& model) {
    const double loss = mean_loss(model, text->validation, context);
    Json scores{{"validation", std::exp(loss)}, {"validation_loss", loss}};
    for (const Index stretch : stretches)
      scores["by_length"].push_back(
          {stretch * context, std::exp(mean_loss(model, text->test, stretch * context))});
    scores.update({{"in", scores["by_length"].front()[1]}, {"out", scores["by_length"].back()[1]}});
    return scores;
  };
  return {.name = "language-model",
          .is_perplexity = true,
          .vocabulary = text->vocabulary.size(),
          .tokens = settings.longest(),
          .examples = (std::ssize(text->train) - 1) / context,
          .longest = context,
          .fingerprint = std::to_string(text->fingerprint()),
          .add_example = [text, context](TokenBatch& batch,
                                         Index n) { add_window(batch, text->train, n * context, context); },
          .score = score};
}

}  // namespace

Discipline make_discipline(const std::string& name, const CommonFlags& flags, Index held_out,
                           Index data_seed) {
  return name == "language-model" ? of_text(flags, held_out)
                                  : of_puzzle(find_puzzle("--tasks", name), held_out, data_seed);
}

}  // namespace attnpos::examples
