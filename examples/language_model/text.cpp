#include "language_model/text.hpp"

#include "attnpos/train/evaluate.hpp"
#include "support/text_file.hpp"

namespace attnpos::examples {
namespace {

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

}  // namespace

TextSplits load_text(const TextSettings& s, const CommonFlags& flags) {
  const std::string file = !s.text.empty()                                ? s.text
                           : std::filesystem::is_regular_file(flags.data) ? flags.data
                                                                          : "";
  if (!file.empty()) return split_in_three(s.unit.split(read_text(file)));
  if (flags.preset == "smoke" && flags.data.empty()) return split_in_three(s.unit.split(toy_text()));
  TextSplits splits;
  for (std::size_t n = 0; n < splits.size(); ++n)
    splits[n] =
        TextUnit{s.unit.name, false}.split(read_text(wikitext_file(flags.data, split_names[n], false)));
  return splits;
}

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

}  // namespace attnpos::examples
