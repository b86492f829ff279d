#pragma once

#include <map>
#include <string>

#include "attnpos/io/generation_config.hpp"
#include "attnpos/models/decoder.hpp"

// What the config.json of every Hugging Face model has in common.
namespace attnpos::io {

/// The `model_type` of a Hugging Face folder, such as "gpt2" or "llama"; empty if it names none.
inline std::string read_model_type(const std::filesystem::path& folder) {
  return detail::read_json_object(folder / "config.json", [](const nlohmann::json& json) {
    return json.value("model_type", std::string());
  });
}

namespace detail {

/// `otherwise` if the field is absent or null.
template <class T>
T field_or(const nlohmann::json& json, const std::string& name, T otherwise) {
  const nlohmann::json& value = field_of(json, name);
  if (value.is_null()) return otherwise;
  require(value.is_number() ? nlohmann::json(otherwise).is_number()
                            : value.type() == nlohmann::json(otherwise).type(),
          name, " must be a ", nlohmann::json(otherwise).type_name(), ", got ", value.dump().substr(0, 80));
  return value.get<T>();
}

inline Index size_or(const nlohmann::json& json, const std::string& name, Index otherwise) {
  constexpr Index largest = 1 << 24;
  const nlohmann::json value = field_of(json, name).is_null() ? nlohmann::json(otherwise) : json[name];
  require(value.is_number_integer() && value > 0 && value <= largest, name,
          " must be a whole number from 1 to ", largest, ", got ", value);
  return value.get<Index>();
}

inline void require_plain_decoder(const nlohmann::json& json, const char* model_type) {
  require_only(json, "model_type", model_type);
  require_only(json, "is_causal", true);
  require_only(json, "pruned_heads", nlohmann::json::object());
  require_only(json, "quantization_config", nullptr);
  require_only(json, "transformers_weights", nullptr);
}

inline Activation activation_or(const nlohmann::json& json, const std::string& name,
                                const std::string& otherwise) {
  const std::map<std::string, Activation> activations{{"gelu_new", Activation::gelu},
                                                      {"gelu_pytorch_tanh", Activation::gelu},
                                                      {"gelu_fast", Activation::gelu},
                                                      {"gelu", Activation::gelu_exact},
                                                      {"gelu_python", Activation::gelu_exact},
                                                      {"relu", Activation::relu},
                                                      {"silu", Activation::silu},
                                                      {"swish", Activation::silu}};
  const auto found = activations.find(field_or(json, name, otherwise));
  require(found != activations.end(), name, " is ", field_of(json, name),
          ", but only GELU, ReLU and SiLU are supported");
  return found->second;
}

inline const char* activation_name(Activation activation) {
  constexpr const char* names[] = {"relu", "gelu_new", "gelu", "silu", "softplus"};
  return names[static_cast<int>(activation)];
}

/// `begin` and `end` stand for absent fields.
inline void parse_special_tokens(const nlohmann::json& json, Indices begin, const Indices& end,
                                 DecoderOptions& options) {
  if (json.contains("bos_token_id")) begin = token_ids(json, "bos_token_id");
  if (!begin.empty()) options.begin_token = begin[0];
  options.end_tokens = json.contains("eos_token_id") ? token_ids(json, "eos_token_id") : end;
}

/// Keeps the files that travel with a model. generation_config.json has the last word on the end tokens.
inline void read_companions(const std::filesystem::path& folder, DecoderOptions& options) {
  read_optional_json_object(folder / "generation_config.json", [&](const nlohmann::json& json) {
    if (json.contains("eos_token_id")) options.end_tokens = token_ids(json, "eos_token_id");
  });
  options.source_files =
      read_files(folder, {"config.json", "generation_config.json", "README.md", "LICENSE", "LICENSE.md",
                          "LICENSE.txt", "NOTICE", "NOTICE.txt", "USE_POLICY.md"});
}

inline nlohmann::json token_ids_json(const Indices& ids) {
  return ids.empty() ? nullptr : ids.size() == 1 ? nlohmann::json(ids[0]) : nlohmann::json(ids);
}

}  // namespace detail
}  // namespace attnpos::io
