// Stage 3: each arm's validation loss against the pretrained arm's, paired by seed and by line.
#include <fmt/format.h>

#include "causal_embeddings/paired.hpp"
#include "causal_embeddings/stages.hpp"

namespace attnpos::examples {

Json compare_losses(const Setup& setup, const std::filesystem::path& folder, const Json& runs) {
  Numbers tokens;
  for (const Indices& line : setup.data.corpus.validation)
    tokens.push_back(static_cast<double>(line.size() - 1));
  Measure losses{.counts = tokens};
  for (const Json& run : runs) {
    const std::string name = run["run"];
    losses.sums[name] = read_losses(folder / name / "line_losses.json", tokens.size(), "lines");
  }
  std::vector<Words> rows = paired_differences(runs, losses);
  rows.insert(rows.begin(), {"arm", "difference", "95% interval", "by seed", "verdict"});
  if (rows.size() == 1)
    return Json::array({{{"text", "No arm has a pretrained run of the same seed to be compared with."}}});
  return Json::array(
      {{{"text",
         fmt::format("Validation loss minus the pretrained arm's, in nats per token. "
                     "The interval covers the seeds and the {} lines. It takes 2 seeds, and a verdict {}.",
                     tokens.size(), least_seeds_for_a_verdict)},
        {"rows", rows}}});
}

}  // namespace attnpos::examples
