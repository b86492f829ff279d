#include <fmt/format.h>

#include "pretrained/experiments.hpp"
#include "support/text_file.hpp"

namespace attnpos::examples {
namespace {

struct RopeForm {
  const char* name;
  RopeScaling scaling = RopeScaling::none;
};

RoPE<Halves> changed_rope(const PretrainedModel& model, const RopeForm& form,
                          const EncodingRequest& request) {
  const std::string name = form.name;
  RoPE<Halves> rope = model.rope.value_or(RoPE<Halves>{});
  if (form.scaling != RopeScaling::none) {
    require(rope.scaling == RopeScaling::none, "--encoding: the model's RoPE is scaled already, and ", name,
            " cannot go on top of that; take the scaling out of a copy of config.json");
    rope.scaling = form.scaling;
    rope.factor = request.rope_factor;
    rope.original_length = std::llround(static_cast<double>(request.tokens) / request.rope_factor);
    rope.truncate = name != "rope-yarn-unrounded";
    request.options.read("factor", rope.factor);
  }
  if (form.scaling == RopeScaling::yarn || form.scaling == RopeScaling::llama3)
    request.options.read("original_length", rope.original_length);
  if (name == "p-rope") rope.turning_share = 0.75;
  request.options.read("base", rope.base);
  request.options.read("turning_share", rope.turning_share);
  return rope;
}

std::string made_up_text() {
  Random random(1);
  std::string text;
  for (int n = 0; n < 1000; ++n) text += fmt::format("{0} is {0}. ", random.below(1000));
  return text;
}

}  // namespace

Subject::Subject(Catalogue& catalogue) {
  for (const RopeForm& form : std::vector<RopeForm>{{"rope"},
                                                    {"rope-halves"},
                                                    {"p-rope"},
                                                    {"rope-linear", RopeScaling::linear},
                                                    {"rope-ntk", RopeScaling::ntk},
                                                    {"rope-yarn", RopeScaling::yarn},
                                                    {"rope-yarn-unrounded", RopeScaling::yarn},
                                                    {"rope-llama3", RopeScaling::llama3}}) {
    catalogue.add({form.name, [this, form](const Variant&, const EncodingRequest& request) {
                     return changed_rope(model_, form, request);
                   }});
  }
}

void Subject::add_flags(Flags& flags) {
  flags.setting("model", name_, {"", default_llama, default_llama}, {},
                "A folder or a name; with none, a tiny untrained model");
  flags.data_path("text", file_, "A UTF-8 file to use in place of WikiText-2's raw test split");
}

void Subject::open(const CommonFlags& flags) {
  model_ = PretrainedModel(name_);
  const bool made_up = flags.preset == "smoke" && file_.empty() && flags.data.empty();
  text_ = model_.tokenizer.encode_piece(
      made_up ? made_up_text()
              : read_text(file_.empty() ? wikitext_file(flags.data, "test", true).string() : file_));
  const Index largest = text_.empty() ? 0 : std::ranges::max(text_);
  require(largest < model_.options.vocabulary, "--model: its tokenizer gives the id ", largest,
          ", but its vocabulary has ", model_.options.vocabulary, " tokens");
}

std::uint64_t Subject::fingerprint() const {
  std::uint64_t all = 0;
  add_to_fingerprint(all, text_);
  return all;
}

}  // namespace attnpos::examples
