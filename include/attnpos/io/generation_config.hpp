#pragma once

#include <optional>

#include "attnpos/io/json_file.hpp"
#include "attnpos/models/generate.hpp"

// How a Hugging Face folder says that its model generates.
namespace attnpos::io {
namespace detail {

/// One token or a list of them.
inline Indices token_ids(const nlohmann::json& object, const char* name) {
  const nlohmann::json& value = field_of(object, name);
  Indices ids;
  for (const auto& id : value) {  // a number is a range of one, and null of none
    require(is_whole(id) && id >= 0, name, " must hold token ids, got ", value);
    ids.push_back(id.get<Index>());
  }
  return ids;
}

/// As in transformers, generation_config.json replaces all that config.json says about generating.
inline std::filesystem::path generation_file(const std::filesystem::path& folder) {
  return folder / (std::filesystem::exists(folder / "generation_config.json") ? "generation_config.json"
                                                                              : "config.json");
}

inline GenerateOptions parse_generation(const nlohmann::json& json, GenerateOptions options) {
  for (const char* name : {"num_beams", "num_beam_groups", "num_return_sequences", "repetition_penalty",
                           "encoder_repetition_penalty", "guidance_scale"})
    require_only(json, name, 1);
  for (const char* name : {"min_length", "min_new_tokens", "no_repeat_ngram_size",
                           "encoder_no_repeat_ngram_size", "penalty_alpha"})
    require_only(json, name, 0);
  for (const char* name : {"bad_words_ids", "force_words_ids", "suppress_tokens", "begin_suppress_tokens",
                           "sequence_bias", "stop_strings", "constraints"})
    require_only(json, name, nlohmann::json::array());
  for (const char* name : {"forced_bos_token_id", "forced_eos_token_id", "exponential_decay_length_penalty",
                           "max_time", "dola_layers", "watermarking_config"})
    require_only(json, name, nullptr);
  require_only(json, "token_healing", false);

  const auto number = [&](const char* name, double otherwise) {
    const nlohmann::json& value = field_of(json, name);
    require(value.is_null() || (value.is_number() && value >= 0 && value < 1e9), name,
            " must be a number from 0, got ", value);
    return value.is_null() ? otherwise : value.get<double>();
  };
  options.stop_tokens = token_ids(json, "eos_token_id");
  options.max_tokens = static_cast<Index>(number("max_new_tokens", static_cast<double>(options.max_tokens)));
  if (field_of(json, "max_new_tokens").is_null() && !field_of(json, "max_length").is_null())
    options.max_tokens = options.max_length = static_cast<Index>(number("max_length", 0));
  if (field_of(json, "do_sample") != nlohmann::json(true)) return options;
  for (const char* name : {"min_p", "epsilon_cutoff", "eta_cutoff"}) require_only(json, name, 0);
  require_only(json, "typical_p", 1);
  require_only(json, "top_h", nullptr);
  options.temperature = number("temperature", 1);
  options.top_k = static_cast<Index>(number("top_k", 50));
  options.top_p = number("top_p", 1);
  return options;
}

}  // namespace detail

/// `defaults` with the folder's stop tokens, `max_new_tokens` or else `max_length`, and way of sampling. A
/// field that would change transformers' tokens in another way is refused by name.
inline GenerateOptions read_generation_config(const std::filesystem::path& folder,
                                              const GenerateOptions& defaults = {}) {
  return detail::read_json_object(detail::generation_file(folder), [&](const nlohmann::json& json) {
    return detail::parse_generation(json, defaults);
  });
}

}  // namespace attnpos::io
