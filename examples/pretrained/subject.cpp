#include "pretrained/subject.hpp"

#include <fmt/format.h>

#include "support/model_fingerprint.hpp"
#include "support/text_file.hpp"

namespace attnpos::examples {
namespace {

std::string made_up_text() {
  Random random(1);
  std::string text;
  for (int n = 0; n < 1000; ++n) text += fmt::format("{0} is {0}. ", random.below(1000));
  return text;
}

}  // namespace

void Subject::add_flags(Flags& flags) {
  flags.setting("model", name_, {"", default_llama, default_llama}, {},
                "A folder or a name; with none, a tiny untrained model");
  flags.data_path("text", file_, "A UTF-8 file to use in place of WikiText-2's raw test split");
}

void Subject::open(const CommonFlags& flags) {
  model_ = PretrainedModel(name_);
  model_fingerprint_ = examples::model_fingerprint(model_.folder);
  const bool made_up = flags.preset == "smoke" && file_.empty() && flags.data.empty();
  text_ = model_.tokenizer.encode_piece(
      made_up ? made_up_text()
              : read_text(file_.empty() ? wikitext_file(flags.data, "test", true).string() : file_));
  const Index largest = text_.empty() ? 0 : std::ranges::max(text_);
  require(largest < model_.options.vocabulary, "--model: its tokenizer gives the id ", largest,
          ", but its vocabulary has ", model_.options.vocabulary, " tokens");
}

Indices Subject::passage(Index first, Index count) const {
  Indices tokens(text_.begin() + first, text_.begin() + first + count);
  if (const Indices opening = model_.tokenizer.encode(""); !opening.empty()) tokens[0] = opening[0];
  return tokens;
}

std::uint64_t Subject::fingerprint() const {
  std::uint64_t all = 0;
  add_to_fingerprint(all, text_);
  return all;
}

}  // namespace attnpos::examples
