// Adds an encoding to a pretrained model, and trains only the new parameters.
#include <fmt/format.h>

#include "attnpos/encodings/combine.hpp"
#include "attnpos/train/evaluate.hpp"
#include "common/table.hpp"
#include "pretrained/experiments.hpp"
#include "pretrained/subject.hpp"

namespace attnpos::examples {
namespace {

/// An encoding for the whole model, and how its new parameters start.
struct Graft {
  Encoding encoding;
  std::string remark;
  bool from_zero = false;
};

/// Freezes all that the model had before, and gives the rest.
Parameters<Backend> new_parameters(AnyDecoder& model, const AnyDecoder& before, bool from_zero) {
  model.parameters().freeze([&](const std::string& name) { return before.parameters().contains(name); });
  Parameters<Backend> added = model.parameters().trainable();
  for (auto& [name, parameter] : added) {
    if (from_zero) parameter.assign(Eigen::MatrixXf::Zero(parameter.shape().rows, parameter.shape().cols));
  }
  return added;
}

/// Whether the logits are those of `before`, and training would move the new parameters: zeros that multiply
/// each other would stay.
bool starts_well(AnyDecoder model, const AnyDecoder& before, bool from_zero, Index context) {
  Parameters<Backend> added = new_parameters(model, before, from_zero);
  Indices text;
  for (Index t = 0; t < std::min<Index>(context, 256); ++t) text.push_back(t * t % 13);
  if (!((model(text) - before(text)).cwiseAbs().maxCoeff<Eigen::PropagateNaN>() < 1e-5)) return false;
  if (!from_zero) return true;
  TokenBatch batch;
  batch.add_text(text);
  Tape<Backend> tape;
  tape.backward(model.loss(tape, batch));
  return std::all_of(added.begin(), added.end(), [&](const auto& entry) {
    const float slope = sum(abs(tape.gradient(entry.second))).item();
    return is_finite(slope) && slope > 0;
  });
}

class Retrofit {
 public:
  Retrofit() {
    subject_.add_flags(flags_);
    flags_.setting("swap", swap_, false,
                   "Replace the model's own encoding instead; the logits then start elsewhere");
    flags_.setting("context", context_, {32, 256, 1024}, 2, "The training length, in tokens");
    flags_.setting("test-tokens", test_tokens_, {500, 8192, 0}, 0,
                   "At most, and a quarter of that in validation; 0 for all");
    flags_.setting("positions", positions_, {8, 64, 64}, 1, "Rows of CoPE's table, and of Relative's");
    flags_.setting("steps", steps_, {30, 80, 2000}, 1, "Of training");
    recipe_.add_flags(flags_, {.batch = {4, 1, 8},
                               .rate = 1e-2,
                               .weight_decay = 0,
                               .optimizer = {"adamw"},
                               .schedule = {"linear"},
                               .warmup = 0.05});
  }

  int run(int argc, const char* const* argv) {
    if (!catalogue_.parse(flags_, argc, argv)) return 0;
    subject_.open(flags_.common());
    return run_study(flags_, [this] { return study(); });
  }

 private:
  /// Windows of the context, each with the token after it.
  using Windows = std::vector<Indices>;

  /// From the tenths `first` to `last` of the text, evenly spread.
  Windows windows(Index first, Index last, Index most_tokens) const {
    const Indices& text = subject_.text();
    const Index tenth = std::ssize(text) / 10;
    const Index all = ((last - first) * tenth - 1) / context_;
    require(all > 0, "the text has ", text.size(), " tokens, but --context ", context_, " takes at least ",
            10 * (context_ + 1));
    const Index count = most_tokens == 0 ? all : std::min(all, divide_up(most_tokens, context_));
    Windows chosen;
    for (Index n = 0; n < count; ++n)
      chosen.push_back(subject_.passage(first * tenth + n * all / count * context_, context_ + 1));
    return chosen;
  }

  static double mean_loss(const AnyDecoder& model, const Windows& windows) {
    return mean_over_batches<Backend>(std::ssize(windows), 1,
                                      [&](Tape<Backend>& tape, const Indices& chosen) {
                                        TokenBatch batch;
                                        batch.add_text(windows[chosen[0]]);
                                        return model.loss(tape, batch);
                                      });
  }

  /// The simplest way in which the model starts from its own logits.
  Graft graft(const Variant& variant) const {
    const PretrainedModel& pretrained = subject_.model();
    EncodingSizes sizes = pretrained.sizes(context_);
    sizes.cope_positions = sizes.relative_positions = positions_;
    const Encoding added = catalogue_.make(variant, sizes);
    if (swap_) return {added, "replaces the model's own encoding"};
    const Encoding own = pretrained.own_encoding();
    const Encoding both = CombineAny<Backend>{{own, added}};
    const AnyDecoder before = pretrained.miniature(own);
    if (starts_well(pretrained.miniature(both), before, false, context_)) return {both, "is added as it is"};
    if (AnyDecoder model = pretrained.miniature(both);
        model.parameters().count() > before.parameters().count() &&
        starts_well(std::move(model), before, true, context_))
      return {both, "is added with its parameters at zero", true};
    return {CombineAny<Backend>{{own, FadeIn<Encoding>{added}}}, "fades in, through a gate in each layer"};
  }

  Outcome train_and_test(Run& run) const {
    const PretrainedModel& pretrained = subject_.model();
    const Graft chosen = graft(run.variant);
    AnyDecoder model = pretrained.load(chosen.encoding, 0, run.seed);
    Parameters<Backend> added =
        new_parameters(model, pretrained.miniature(pretrained.own_encoding()), chosen.from_zero);
    const Windows training = windows(0, 8, 0);
    const Windows validation = windows(8, 9, divide_up(test_tokens_, 4));
    const auto loss = [&](Tape<Backend>& tape, const Shard& shard, Index) {
      return shard_loss(model, tape, shard, [&](TokenBatch& batch, Index n) { batch.add_text(training[n]); });
    };
    const double before = mean_loss(model, validation);
    std::optional<double> after;
    const auto validate = [&] {
      return Json{{"validation_loss", after.emplace(mean_loss(model, validation))}};
    };
    const Index steps = added.count() == 0
                            ? 0
                            : train(run, recipe_, {added, std::ssize(training), steps_, loss, validate, 1});
    if (ranks().rank > 0) throw TrainingEnded{};
    if (!after) after = steps == 0 ? before : mean_loss(model, validation);
    return {steps,
            {{"new_parameters", added.count()},
             {"validation_loss_before", before},
             {"validation_loss", *after},
             {"test_perplexity", std::exp(mean_loss(model, windows(9, 10, test_tokens_)))}}};
  }

  Study study() const {
    if (!swap_) subject_.model().check_length(context_, to_text("--context is ", context_));
    const Words metrics{"new_parameters", "validation_loss_before", "validation_loss", "test_perplexity"};
    Study study{
        {.title = "Retrofitting " + subject_.title(),
         .summary = fmt::format("{} of {} x {} tokens; {} test tokens.", counted(steps_, "step"),
                                recipe_.batch, context_, context_ * std::ssize(windows(9, 10, test_tokens_))),
         .tables = {metrics},
         .plain_metrics = metrics,
         .data_fingerprint = subject_.fingerprint(),
         .model_fingerprint = subject_.model_fingerprint()}};
    for (const Variant& variant : catalogue_.variants(flags_.common())) {
      const Graft chosen = graft(variant);
      try_out(subject_.model().miniature(chosen.encoding), variant);
      if (variant.encoding != "none")
        study.description.summary += fmt::format(" {} {}.", variant.label(), chosen.remark);
      study.runs.add({variant}, flags_.common().seeds);
    }
    study.train = [this](Run& run) { return train_and_test(run); };
    return study;
  }

  Catalogue catalogue_ = Catalogue::for_sequences();
  Subject subject_;
  bool swap_ = false;
  Index context_ = 0;
  Index test_tokens_ = 0;
  Index positions_ = 0;
  Index steps_ = 0;
  Recipe recipe_;
  Flags flags_{"pretrained retrofit",
               "Adds an encoding to a pretrained model, and trains only its new parameters. none is the "
               "model as it is.",
               {"none", "cope", "relative"},
               catalogue_.names()};
};

}  // namespace

int run_retrofit(int argc, const char* const* argv) { return Retrofit().run(argc, argv); }

}  // namespace attnpos::examples
