// A pretrained model with another encoding and no training, inside and beyond its context.
#include <fmt/format.h>

#include <map>

#include "common/table.hpp"
#include "pretrained/experiments.hpp"
#include "pretrained/pass_keys.hpp"
#include "runner/scoring.hpp"

namespace attnpos::examples {
namespace {

constexpr Index stops = 4;          // equal parts of the text, each with a loss, and questions at its end
constexpr Index curve_points = 32;  // of the loss against the position
constexpr const char* curve_file = "losses.json";

struct Answer {
  bool right;   // greedy decoding would give the key
  double loss;  // of all its tokens together
};

/// The cache ends as it began.
Answer ask(const AnyDecoder& model, const PassKey& key, Cache<Backend>& cache) {
  const Index before = cache.length();
  const Tensor<Backend> logits(
      model({key.question.begin(), key.question.end() - 1}, cache).bottomRows(key.answer_size));
  cache.truncate(before);
  const Indices wanted(key.question.end() - key.answer_size, key.question.end());
  return {likeliest(logits) == wanted, sum(cross_entropy_per_row(logits, wanted)).item()};
}

void report(const Mean& mean, Json& metrics, const std::string& name) {
  if (mean.count > 0) metrics[name] = mean.value();
}

class Stretch {
 public:
  Stretch() {
    catalogue_.add({"window", [this](const Variant& variant, const EncodingRequest& request) {
                      window_ = context();
                      request.options.read("size", window_);
                      // Beside another encoding it only masks.
                      return variant.encoding.find('+') == std::string::npos ? subject_.model().own_encoding()
                                                                             : Encoding(NoEncoding{});
                    }});
    flags_ = std::make_unique<Flags>("pretrained stretch",
                                     "Gives a pretrained model another encoding, with no training, and tests "
                                     "it beyond its context. rope is its own.",
                                     Words{"rope", "rope-linear", "rope-ntk", "rope-yarn", "window"},
                                     catalogue_.names());
    subject_.add_flags(*flags_);
    flags_->setting("factor", factor_, {2, 2, 4}, 1, 1e4,
                    "The text is this many contexts long, and the scalings stretch as much");
    flags_->setting("context", context_, 0, 0,
                    "The length that the model knows; 0 for its own max_position_embeddings");
    flags_->setting("keys", keys_, 4, 0, "Pass keys in the text, at most");
  }

  int run(int argc, const char* const* argv) {
    if (!catalogue_.parse(*flags_, argc, argv)) return 0;
    require(ranks().count == 1, "nothing is trained here; start it without mpirun");
    subject_.open(flags_->common());
    require(subject_.model().rope.has_value(), "--model: ", subject_.title(),
            " has a learned table of positions, which cannot be stretched; give a Llama");
    return run_study(*flags_, [this] { return study(); });
  }

 private:
  Index context() const { return context_ > 0 ? context_ : subject_.model().options.trained_length; }
  Index length() const { return std::llround(factor_ * static_cast<double>(context())); }
  Index stop(Index n) const { return length() * (n + 1) / stops; }

  Haystack haystack(std::uint64_t seed) const {
    return {subject_, length(), keys_, Random(seed).fork("haystack")};
  }

  /// It also sets `window_`.
  Encoding encoding(const Variant& variant) {
    EncodingSizes sizes = subject_.model().sizes(length());
    sizes.rope_factor = factor_;
    window_ = 0;
    return catalogue_.make(variant, sizes);
  }

  Outcome test(const Run& run) {
    const Encoding chosen = encoding(run.variant);
    const AnyDecoder model = subject_.model().load(chosen, window_);
    const Haystack text = haystack(run.seed);
    Cache<Backend> cache;
    std::vector<double> losses;
    const auto read_up_to = [&](Index end) {
      while (cache.length() < end) {
        if (const int signal = pending_signal()) throw Interrupted{signal};
        const auto first = text.tokens.begin() + cache.length();
        const auto last = first + std::min<Index>(end - cache.length(), 768);
        for (const double loss : model.token_losses({first, last}, {first + 1, last + 1}, cache))
          losses.push_back(loss);
      }
    };
    const auto mean_loss = [&](Index first, Index last) {
      Mean loss;
      for (Index t = first; t < last; ++t) {
        if (text.is_text(t + 1)) loss.add(losses[t]);
      }
      return loss;
    };

    Json metrics = Json::object();
    Mean distant;
    for (Index n = 0; n < stops; ++n) {
      read_up_to(stop(n) - text.longest_question);
      Mean found;
      Mean key_loss;
      for (const PassKey& key : text.keys) {
        if (key.end() > cache.length()) break;
        const Answer answer = ask(model, key, cache);
        found.add(answer.right ? 1 : 0);
        key_loss.add(answer.loss);
        if (cache.length() - key.end() > context()) distant.add(answer.right ? 1 : 0);
      }
      read_up_to(stop(n));
      report(mean_loss(stop(n - 1), stop(n)), metrics, fmt::format("loss_to_{}", stop(n)));
      report(found, metrics, fmt::format("keys_at_{}", stop(n)));
      report(key_loss, metrics, fmt::format("key_loss_at_{}", stop(n)));
      say("{}: {} of {} tokens", run.name(), stop(n), length());
    }
    report(distant, metrics, "keys_beyond_context");
    Json curve = Json::array();
    for (Index n = 0; n < curve_points; ++n) {
      const Index end = length() * (n + 1) / curve_points;
      if (const Mean loss = mean_loss(length() * n / curve_points, end); loss.count > 0)
        curve.push_back({end, loss.value()});
    }
    write_json(run.folder / curve_file, curve, -1);
    return {0, metrics};
  }

  Json loss_against_position(const std::filesystem::path& folder, const Json& runs) const {
    Words labels;
    std::map<std::string, std::map<Index, Mean>> by_label;
    for (const Json& run : runs) {
      if (run.contains("error")) continue;
      if (!by_label.contains(run["label"])) labels.push_back(run["label"]);
      read_json(folder / run["run"].get<std::string>() / curve_file, [&](const Json& curve) {
        for (const Json& point : curve) by_label[run["label"]][point.at(0)].add(point.at(1));
      });
    }
    Json curves = Json::array();
    for (const std::string& label : labels) {
      Json& curve = curves.emplace_back(Json::array());
      for (const auto& [end, loss] : by_label[label]) curve.push_back({end, loss.value()});
    }
    const Json panel{{"title", ""},
                     {"curves", curves},
                     {"boundary", context()},
                     {"xlabel", "position"},
                     {"ylabel", "loss"}};
    return Json::array({{{"title", "Loss against the position"},
                         {"columns", 1},
                         {"legend", labels},
                         {"panels", Json::array({panel})}}});
  }

  Study study() {
    require(keys_ <= std::ssize(key_owners), "--keys: at most ", key_owners.size(), ", got ", keys_);
    require(length() >= curve_points, "--factor times --context must be at least ", curve_points, ", got ",
            length());
    Words losses;
    Words keys;
    Words key_losses;
    for (Index n = 0; n < stops; ++n) {
      losses.push_back(fmt::format("loss_to_{}", stop(n)));
      keys.push_back(fmt::format("keys_at_{}", stop(n)));
      key_losses.push_back(fmt::format("key_loss_at_{}", stop(n)));
    }
    keys.emplace_back("keys_beyond_context");
    const std::vector<Variant> variants = catalogue_.variants(flags_->common());
    for (const Variant& variant : variants) {
      const Encoding chosen = encoding(variant);
      try_out(subject_.model().miniature(chosen, window_), variant);
    }
    Study study{{.title = "Stretching " + subject_.title(),
                 .summary = fmt::format(
                     "A context of {} tokens, and a text of {} with {} pass keys; each seed has its own.",
                     context(), length(), haystack(0).keys.size()),
                 .tables = {losses, keys, key_losses},
                 .plain_metrics = losses,
                 .data_fingerprint = subject_.fingerprint(),
                 .model_fingerprint = subject_.model_fingerprint()}};
    std::ranges::copy(key_losses, std::back_inserter(study.description.plain_metrics));
    study.runs.add(variants, flags_->common().seeds);
    study.train = [this](Run& run) { return test(run); };
    study.conclude = [this](const std::filesystem::path& folder, const Json& runs) {
      return loss_against_position(folder, runs);
    };
    return study;
  }

  Catalogue catalogue_ = Catalogue::for_sequences();
  Subject subject_;
  double factor_ = 1;
  Index context_ = 0;
  Index keys_ = 0;
  Index window_ = 0;
  std::unique_ptr<Flags> flags_;
};

}  // namespace

int run_stretch(int argc, const char* const* argv) { return Stretch().run(argc, argv); }

}  // namespace attnpos::examples
