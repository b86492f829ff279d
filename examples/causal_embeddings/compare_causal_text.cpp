// Stage 3: how well each arm's language model predicts effects from their causes, on e-CARE's unseen dev
// items.
#include <fmt/format.h>

#include <map>
#include <numeric>

#include "attnpos/train/evaluate.hpp"
#include "causal_embeddings/paired.hpp"
#include "causal_embeddings/stages.hpp"
#include "support/text_file.hpp"

namespace attnpos::examples {
namespace {

/// A cause and then an effect, in stage 2's vocabulary.
struct Story {
  Indices tokens;
  Index effect_size;
};

/// For each item its true story, and then the one with the wrong hypothesis.
std::vector<Story> stories_of(const Setup& setup) {
  std::vector<Story> stories;
  const auto add = [&](const std::string& cause, const std::string& effect) {
    const auto encode = [&](const std::string& text) {
      return setup.base.tokenizer().encode_piece(" " + trimmed(text));
    };
    // What is too long loses the effect's end and the cause's start.
    const Index room = setup.comparison.context + 1;
    Indices tokens = encode(cause);
    Indices after = encode(effect);
    after.resize(std::min(std::ssize(after), std::max(room / 2, room - std::ssize(tokens))));
    tokens.insert(tokens.end(), after.begin(), after.end());
    tokens.erase(tokens.begin(), tokens.end() - std::min(std::ssize(tokens), room));
    for (Index& token : tokens) token = setup.data.corpus.ids[token];
    stories.push_back({tokens, std::ssize(after)});
  };
  for (const Pair& item : setup.data.pairs.dev) {
    add(item.cause, item.effect);
    item.asks_for_cause ? add(item.wrong, item.effect) : add(item.cause, item.wrong);
  }
  return stories;
}

/// Each story's loss, summed over its effect.
Numbers effect_losses(const AnyDecoder& model, const std::vector<Story>& stories) {
  Numbers sums;
  for_each_batch<Backend>(std::ssize(stories), 32, [&](Tape<Backend>& tape, const Indices& chosen) {
    TokenBatch batch;
    for (const Index n : chosen) {
      batch.add_text(stories[n].tokens);
      for (Indices* rows : {&batch.scored_rows, &batch.targets})
        rows->erase(rows->end() - (std::ssize(stories[n].tokens) - 1), rows->end() - stories[n].effect_size);
    }
    const std::vector<float> losses =
        cross_entropy_per_row(model.logits(tape, batch), batch.targets).to_vector();
    auto loss = losses.begin();
    for (const Index n : chosen) {
      sums.push_back(std::accumulate(loss, loss + stories[n].effect_size, 0.0));
      loss += stories[n].effect_size;
    }
  });
  return sums;
}

/// They are kept in the run's folder, since every later analysis needs them again.
Numbers stored_effect_losses(const Setup& setup, const std::filesystem::path& folder, const Json& run,
                             const std::vector<Story>& stories) {
  const std::filesystem::path file = folder / run["run"].get<std::string>() / "effect_losses.json";
  if (!std::filesystem::exists(file))
    write_json(file, effect_losses(trained_model(setup, folder, run), stories), -1);
  return read_losses(file, stories.size(), "texts");
}

Json finding(const std::string& text, const Json& runs, const Measure& measure) {
  std::map<std::string, std::vector<Numbers>> by_label;
  for (const Json& run : runs) by_label[run["label"]].push_back(measure.sums.at(run["run"]));
  const std::vector<Words> differences = paired_differences(runs, measure);
  std::vector<Words> rows{
      {"arm", "mean", "95% interval", "minus pretrained", "95% interval", "by seed", "verdict"}};
  for (const auto& [label, seeds] : by_label) {
    const Estimate own = ratio_over_seeds_and_units(seeds, measure.counts);
    Words& row = rows.emplace_back(
        Words{label, fmt::format("{:.4f}", own.value), interval_text(own, {0, measure.most}, "{:.4f}")});
    for (const Words& difference : differences) {
      if (difference[0] == row[0]) row.insert(row.end(), difference.begin() + 1, difference.end());
    }
    row.resize(rows[0].size());
  }
  return {{"text", text}, {"rows", rows}};
}

}  // namespace

Json compare_causal_text(const Setup& setup, const std::filesystem::path& folder, const Json& runs) {
  const std::vector<Story> stories = stories_of(setup);
  const std::size_t items = stories.size() / 2;
  Measure loss;
  Measure choice{.counts = Numbers(items, 1), .most = 1, .higher_is_better = true};
  for (std::size_t n = 0; n < stories.size(); n += 2)
    loss.counts.push_back(static_cast<double>(stories[n].effect_size));
  for (const Json& run : runs) {
    const Numbers losses = stored_effect_losses(setup, folder, run, stories);
    const auto fit = [&](std::size_t n) { return -losses[n] / static_cast<double>(stories[n].effect_size); };
    for (std::size_t n = 0; n < stories.size(); n += 2) {
      loss.sums[run["run"]].push_back(losses[n]);
      choice.sums[run["run"]].push_back(Choices{{fit(n)}, {fit(n + 1)}}.accuracy());
    }
  }
  return Json::array({finding(fmt::format("The loss of an effect after its cause, in nats per token. The "
                                          "intervals cover the seeds and e-CARE's {} unseen dev items.",
                                          items),
                              runs, loss),
                      finding("The share of those items in which the effect has the lower loss per token "
                              "with the right hypothesis. Chance is 0.5.",
                              runs, choice)});
}

}  // namespace attnpos::examples
