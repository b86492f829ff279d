// Stage 3: what the trained models' attention looks like on validation lines.
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "causal_embeddings/stages.hpp"
#include "common/table.hpp"
#include "runner/scoring.hpp"

namespace attnpos::examples {
namespace {

using Weights = HostMatrix<float>;
using Layers = std::vector<Inspection<float>>;

std::string text_of(const Mean& mean) { return mean.count == 0 ? "-" : fmt::format("{:.3f}", mean.value()); }

double cosine(const Weights& a, const Weights& b) { return a.cwiseProduct(b).sum() / (a.norm() * b.norm()); }

struct LayerFigures {
  Mean sparsity, entropy, between_heads, to_pretrained;

  void add(const std::vector<Weights>& heads) {
    for (std::size_t h = 0; h < heads.size(); ++h) {
      for (Index query = 0; query < heads[h].rows(); ++query) {
        const Eigen::ArrayXf seen = heads[h].row(query).head(query + 1).transpose();
        sparsity.add((seen < 0.01F).cast<double>().mean());
        entropy.add(-(seen * (seen + 1e-30F).log()).sum());
      }
      for (std::size_t other = 0; other < h; ++other) between_heads.add(cosine(heads[h], heads[other]));
    }
  }
};

/// The longest lines, since a short one leaves attention no choice.
std::vector<Indices> sample_lines(std::vector<Indices> lines) {
  std::stable_sort(lines.begin(), lines.end(),
                   [](const Indices& a, const Indices& b) { return a.size() > b.size(); });
  lines.resize(std::min<std::size_t>(lines.size(), 16));
  for (Indices& line : lines) line.pop_back();
  return lines;
}

std::vector<Layers> inspect(const Setup& setup, const std::filesystem::path& folder, const Json& run,
                            const std::vector<Indices>& lines) {
  const AnyDecoder model = trained_model(setup, folder, run);
  std::vector<Layers> seen;
  for (const Indices& line : lines) seen.push_back(model.inspect(line));
  return seen;
}

Json attention_map(const Setup& setup, const std::string& title, const Indices& line,
                   const std::vector<Weights>& heads) {
  const Index shown = std::min<Index>(16, std::ssize(line));
  Words labels;
  for (Index t = 0; t < shown; ++t) labels.push_back(token_label(setup, line[t]));
  Weights mean = Weights::Zero(shown, shown);
  for (const Weights& head : heads)
    mean += head.topLeftCorner(shown, shown) / static_cast<float>(heads.size());
  return {{"title", title}, {"heat", as_json(mean)}, {"xticks", labels}, {"yticks", labels}};
}

}  // namespace

Json compare_attention(const Setup& setup, const std::filesystem::path& folder, const Json& runs) {
  const std::vector<Indices> lines = sample_lines(setup.data.corpus.validation);
  const Index layers = setup.comparison.layers;
  std::map<std::string, std::vector<Layers>> seen;  // by run
  for (const Json& run : runs) seen[run["run"]] = inspect(setup, folder, run, lines);

  std::map<std::string, std::vector<LayerFigures>> figures;  // by label
  std::vector<Json> maps(layers);
  for (const Json& run : runs) {
    const auto [entry, first_seed] = figures.try_emplace(run["label"], layers);
    const Json twin = pretrained_twin(run, runs);
    for (Index l = 0; l < layers; ++l) {
      LayerFigures& layer = entry->second[l];
      for (std::size_t n = 0; n < lines.size(); ++n) {
        const std::vector<Weights>& heads = seen[run["run"]][n][l].weights;
        layer.add(heads);
        for (std::size_t h = 0; h < heads.size() && !twin.is_null() && twin != run; ++h)
          layer.to_pretrained.add(cosine(heads[h], seen[twin["run"]][n][l].weights[h]));
      }
      if (first_seed)
        maps[l].push_back(attention_map(setup, fmt::format("{}, layer {}", entry->first, l), lines[0],
                                        seen[run["run"]][0][l].weights));
    }
  }

  std::vector<Words> rows{
      {"arm", "layer", "sparsity", "entropy", "similarity between heads", "similarity to pretrained"}};
  for (const auto& [label, by_layer] : figures) {
    for (Index l = 0; l < layers; ++l) {
      const LayerFigures& f = by_layer[l];
      rows.push_back({label, std::to_string(l), text_of(f.sparsity), text_of(f.entropy),
                      text_of(f.between_heads), text_of(f.to_pretrained)});
    }
  }
  Json panels = maps.front();
  if (layers > 1) panels.insert(panels.end(), maps.back().begin(), maps.back().end());
  return Json::array({{{"text", fmt::format("Attention on {} validation lines. Sparsity is the share of "
                                            "visible weights below 0.01, entropy is in "
                                            "nats, and similarity is the cosine of two heads' maps.",
                                            lines.size())},
                       {"rows", rows}},
                      {{"title", "Attention, as the mean of the heads"},
                       {"columns", std::min<std::size_t>(figures.size(), 3)},
                       {"panels", panels}}});
}

}  // namespace attnpos::examples
