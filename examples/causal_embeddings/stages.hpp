#pragma once

#include <filesystem>
#include <string>

#include "causal_embeddings/data.hpp"
#include "runner/decoders.hpp"

namespace attnpos::examples {

/// What the three stages share.
struct Setup {
  const EncoderSettings& encoder;
  const ComparisonSettings& comparison;
  const Catalogue& catalogue;
  const BaseModel& base;
  const StudyData& data;
};

/// Stage 1's runs, one for each phase.
Variant encoder_variant(Index phase);
Outcome train_encoder(const Setup& setup, Run& run);
/// What stage 1 exported into the study's folder.
Embeddings causal_embeddings(const std::filesystem::path& folder);

/// Stage 2's model, with embeddings of no arm yet.
AnyDecoder make_language_model(const Setup& setup, const Variant& variant, std::uint64_t seed);
/// The embeddings that an arm starts from, in stage 2's vocabulary.
Embeddings first_embeddings(const Setup& setup, const std::filesystem::path& folder, const std::string& arm,
                            std::uint64_t seed);
Outcome train_arm(const Setup& setup, Run& run);
/// A token of stage 2's vocabulary as it is shown.
std::string token_label(const Setup& setup, Index token);

/// The model of a finished run of stage 2.
AnyDecoder trained_model(const Setup& setup, const std::filesystem::path& folder, const Json& run);

/// Stage 3's findings.
Json compare_losses(const Setup& setup, const std::filesystem::path& folder, const Json& runs);
Json compare_causal_text(const Setup& setup, const std::filesystem::path& folder, const Json& runs);
Json compare_attention(const Setup& setup, const std::filesystem::path& folder, const Json& runs);

/// The finished runs of stage 2.
inline Json arm_runs(const Json& runs) {
  Json arms = Json::array();
  for (const Json& run : runs) {
    if (run["metrics"].contains("validation_loss")) arms.push_back(run);
  }
  return arms;
}

/// The run that differs from `run` only in having the pretrained embeddings, or null.
inline Json pretrained_twin(const Json& run, const Json& runs) {
  const std::string rest =
      run["run"].get<std::string>().substr(run["settings"]["arm"].get<std::string>().size());
  for (const Json& other : runs) {
    if (other["run"] == "pretrained" + rest) return other;
  }
  return {};
}

}  // namespace attnpos::examples
