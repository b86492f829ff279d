#pragma once

#include <cmath>
#include <string>

#include "attnpos/encodings/rope.hpp"
#include "attnpos/io/model_config.hpp"

// The config.json of a Hugging Face Llama folder.
namespace attnpos::io {

struct LlamaConfig {
  DecoderOptions decoder;
  RoPE<Halves> rope;
};

namespace detail {

inline void parse_yarn(const nlohmann::json& json, RoPE<Halves>& rope) {
  const auto positive_or = [&](const char* name, double otherwise) {
    const double value = field_or(json, name, 0.0);
    require(value >= 0, name, " must not be negative, got ", value);
    return value > 0 ? value : otherwise;
  };
  rope.truncate = !json.contains("truncate") || field_or(json, "truncate", false);
  rope.beta_fast = positive_or("beta_fast", 32);
  rope.beta_slow = positive_or("beta_slow", 1);
  const double above = positive_or("mscale", 0);
  const double below = positive_or("mscale_all_dim", 0);
  if (above > 0 && below > 0)
    rope.attention_factor =
        (1 + 0.1 * above * std::log(rope.factor)) / (1 + 0.1 * below * std::log(rope.factor));
  require(field_of(json, "attention_factor") != 0, "attention_factor is 0, which is not supported");
  rope.attention_factor = positive_or("attention_factor", rope.attention_factor);
}

/// transformers 4 writes `rope_scaling` and `rope_theta`, and 5 `rope_parameters`. It reads the old name
/// first.
inline RoPE<Halves> parse_rope(const nlohmann::json& config, Index trained_length) {
  const std::string group = field_of(config, "rope_scaling").empty() ? "rope_parameters" : "rope_scaling";
  nlohmann::json json = field_or(config, group, nlohmann::json::object());
  for (const auto& item : json.items())
    require(!item.value().is_object(), group, " has its own settings for ", item.key(),
            ", but all layers must share one");
  for (const char* name : {"rope_theta", "partial_rotary_factor"}) json.emplace(name, field_of(config, name));
  const std::string original = "original_max_position_embeddings";
  if (config.contains(original)) json[original] = config[original];

  const auto type = field_or(json, "rope_type", field_or<std::string>(json, "type", "default"));
  const auto number = [&](const char* name) {
    require(field_of(json, name).is_number(), group, " of the type ", type, " needs a number as its ", name);
    return json[name].get<double>();
  };
  RoPE<Halves> rope{.base = field_or(json, "rope_theta", 10000.0)};
  if (type != "proportional") require_only(json, "partial_rotary_factor", 1);
  if (type == "yarn" || type == "llama3") rope.original_length = size_or(json, original, trained_length);
  if (type == "linear") {
    rope.scaling = RopeScaling::linear;
    rope.factor = number("factor");
  } else if (type == "proportional") {
    rope.scaling = RopeScaling::linear;
    rope.factor = field_or(json, "factor", 1.0);
    rope.turning_share = field_or(json, "partial_rotary_factor", 1.0);
  } else if (type == "llama3") {
    rope.scaling = RopeScaling::llama3;
    rope.factor = number("factor");
    rope.low_frequency_factor = number("low_freq_factor");
    rope.high_frequency_factor = number("high_freq_factor");
  } else if (type == "yarn") {
    rope.scaling = RopeScaling::yarn;
    rope.factor = field_or(json, "factor",
                           static_cast<double>(trained_length) / static_cast<double>(rope.original_length));
    parse_yarn(json, rope);
  } else {
    require(type == "default", group, " has the type \"", type,
            "\", but only default, linear, yarn, llama3 and proportional are supported");
  }
  return rope;
}

/// An absent field has the default that transformers gives it.
inline LlamaConfig parse_llama_config(const nlohmann::json& json) {
  require_plain_decoder(json, "llama");
  for (const char* name : {"sliding_window", "attention_chunk_size", "per_layer_config", "auto_map"})
    require_only(json, name, nullptr);
  for (const auto& type : field_of(json, "layer_types"))
    require(type == "full_attention", "layer_types has ", type, ", but only \"full_attention\" is supported");
  const Index width = size_or(json, "hidden_size", 4096);
  const Index heads = size_or(json, "num_attention_heads", 32);
  DecoderOptions o{.vocabulary = size_or(json, "vocab_size", 32000),
                   .width = width,
                   .layers = size_or(json, "num_hidden_layers", 32),
                   .heads = heads,
                   .kv_heads = size_or(json, "num_key_value_heads", heads),
                   .mlp_width = size_or(json, "intermediate_size", 11008),
                   .activation = activation_or(json, "hidden_act", "silu"),
                   .tied_embeddings = field_or(json, "tie_word_embeddings", false),
                   .attention_dropout = field_or(json, "attention_dropout", 0.0),
                   .rms_norm = true,
                   .norm_epsilon = field_or(json, "rms_norm_eps", 1e-6),
                   .gated_mlp = true,
                   .bias = field_or(json, "attention_bias", false),
                   .trained_length = size_or(json, "max_position_embeddings", 2048),
                   .head_size = size_or(json, "head_dim", width / heads),
                   .mlp_bias = field_or(json, "mlp_bias", false)};
  parse_special_tokens(json, {1}, {2}, o);
  if (const nlohmann::json& pad = field_of(json, "pad_token_id"); !pad.is_null()) {
    require(is_whole(pad) && std::abs(pad.get<double>() + 0.5) < static_cast<double>(o.vocabulary),
            "pad_token_id is ", pad, ", but the vocabulary has ", o.vocabulary, " tokens");
    o.pad_token = (pad.get<Index>() + o.vocabulary) % o.vocabulary;  // -1 is the last
  }
  return {o, parse_rope(json, o.trained_length)};
}

/// The RoPE that a model's settings describe, but for its pairing.
inline RoPE<Halves> rope_in(const Settings& settings) {
  const std::string encoding = settings.at("encoding").text;
  require(encoding == "rope" && settings.contains("rope.beta_fast") &&
              settings.at("rope.period").text == "1" && settings.at("rope.fades_in") == Setting(false),
          "a Llama folder has RoPE in every layer and no other encoding, but this model has ", encoding,
          "; use io::save");
  const auto number = [&](const std::string& name) {
    return nlohmann::json::parse(settings.at("rope." + name).text).get<double>();
  };
  const std::map<std::string, RopeScaling> scalings{{"none", RopeScaling::none},
                                                    {"linear", RopeScaling::linear},
                                                    {"ntk", RopeScaling::ntk},
                                                    {"yarn", RopeScaling::yarn},
                                                    {"llama3", RopeScaling::llama3}};
  return {.base = number("base"),
          .rotary_size = static_cast<Index>(number("rotary_size")),
          .scaling = scalings.at(settings.at("rope.scaling").text),
          .factor = number("factor"),
          .original_length = static_cast<Index>(number("original_length")),
          .low_frequency_factor = number("low_frequency_factor"),
          .high_frequency_factor = number("high_frequency_factor"),
          .truncate = settings.at("rope.truncate") == Setting(true),
          .turning_share = number("turning_share"),
          .beta_fast = number("beta_fast"),
          .beta_slow = number("beta_slow"),
          .attention_factor = number("attention_factor")};
}

/// In the old spelling, which transformers 4 and 5 both read. NTK scaling is only another base.
inline nlohmann::json rope_json(const RoPE<Halves>& rope, Index head_size) {
  const bool yarn = rope.scaling == RopeScaling::yarn;
  const bool by_frequency = yarn || rope.scaling == RopeScaling::llama3;
  require((rope.rotary_size == 0 || rope.rotary_size == head_size) && (yarn || rope.attention_factor == 0) &&
              (!by_frequency || rope.turning_share == 1),
          "a Llama folder cannot describe a rotary_size, an attention_factor without yarn, or a "
          "turning_share with yarn or llama3; use io::save");
  const auto size = static_cast<double>(head_size);
  const bool ntk = rope.scaling == RopeScaling::ntk && head_size > 2;
  nlohmann::json scaling;
  if (rope.scaling == RopeScaling::linear) scaling = {{"rope_type", "linear"}, {"factor", rope.factor}};
  if (rope.turning_share < 1)
    scaling.update({{"rope_type", "proportional"}, {"partial_rotary_factor", rope.turning_share}});
  if (by_frequency) {
    scaling = yarn ? nlohmann::json{{"rope_type", "yarn"},
                                    {"truncate", rope.truncate},
                                    {"beta_fast", rope.beta_fast},
                                    {"beta_slow", rope.beta_slow}}
                   : nlohmann::json{{"rope_type", "llama3"},
                                    {"low_freq_factor", rope.low_frequency_factor},
                                    {"high_freq_factor", rope.high_frequency_factor}};
    scaling.update({{"factor", rope.factor}, {"original_max_position_embeddings", rope.original_length}});
  }
  if (rope.attention_factor > 0) scaling["attention_factor"] = rope.attention_factor;
  return {{"rope_theta", ntk ? rope.base * std::pow(rope.factor, size / (size - 2)) : rope.base},
          {"rope_scaling", scaling}};
}

inline nlohmann::json llama_config_json(const LlamaConfig& config) {
  const DecoderOptions& o = config.decoder;
  require(
      o.rms_norm && o.gated_mlp && o.norm == Norm::pre && o.width % o.heads == 0,
      "a Llama folder needs rms_norm, gated_mlp, pre-norm and a width that the heads divide; use io::save");
  require(o.window == 0 && !o.score_scale && !o.query_key_norm && o.activation != Activation::softplus,
          "a Llama folder cannot describe a window, a score scale, query_key_norm or softplus; use io::save");
  const Index head_size = o.head_size > 0 ? o.head_size : o.width / o.heads;
  const auto token = [](std::optional<Index> id) { return id ? nlohmann::json(*id) : nullptr; };
  nlohmann::json json{{"architectures", {"LlamaForCausalLM"}},
                      {"model_type", "llama"},
                      {"vocab_size", o.vocabulary},
                      {"hidden_size", o.width},
                      {"num_hidden_layers", o.layers},
                      {"num_attention_heads", o.heads},
                      {"num_key_value_heads", o.kv_heads > 0 ? o.kv_heads : o.heads},
                      {"head_dim", head_size},
                      {"intermediate_size", o.mlp_width > 0 ? o.mlp_width : 4 * o.width},
                      {"hidden_act", activation_name(o.activation)},
                      {"rms_norm_eps", o.norm_epsilon},
                      {"attention_bias", o.bias},
                      {"mlp_bias", o.mlp_bias.value_or(o.bias)},
                      {"attention_dropout", o.attention_dropout},
                      {"tie_word_embeddings", o.tied_embeddings},
                      {"bos_token_id", token(o.begin_token)},
                      {"pad_token_id", token(o.pad_token)},
                      {"eos_token_id", token_ids_json(o.end_tokens.value_or(Indices{}))}};
  if (o.trained_length > 0) json["max_position_embeddings"] = o.trained_length;
  json.update(rope_json(config.rope, head_size));
  return json;
}

}  // namespace detail

inline LlamaConfig read_llama_config(const std::filesystem::path& folder) {
  LlamaConfig config = detail::read_json_object(folder / "config.json", detail::parse_llama_config);
  detail::read_companions(folder, config.decoder);
  return config;
}

}  // namespace attnpos::io
