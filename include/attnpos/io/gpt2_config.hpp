#pragma once

#include <map>
#include <optional>
#include <string>

#include "attnpos/io/generation_config.hpp"
#include "attnpos/models/decoder.hpp"

// The config.json of a Hugging Face GPT-2 folder.
namespace attnpos::io {

struct Gpt2Config {
  DecoderOptions decoder;
  Index positions = 1024;
  std::optional<Index> end_token = {};  // the first of `decoder.end_tokens`
};

namespace detail {

/// An absent field has the default that transformers gives it.
inline Gpt2Config parse_gpt2_config(const nlohmann::json& json) {
  const auto field = [&](const char* name, const nlohmann::json& otherwise) {
    return json.contains(name) && !json[name].is_null() ? json[name] : otherwise;
  };
  const auto size = [&](const char* own_name, Index otherwise, const char* common_name = "") {
    constexpr Index largest = 1 << 24;
    const char* const name = field(common_name, nullptr).is_null() ? own_name : common_name;
    const auto value = field(name, otherwise);
    require(value.is_number_integer() && value > 0 && value <= largest, name,
            " must be a whole number from 1 to ", largest, ", got ", value);
    return value.get<Index>();
  };
  require_only(json, "model_type", "gpt2");
  require_only(json, "scale_attn_by_inverse_layer_idx", false);
  require_only(json, "add_cross_attention", false);
  require_only(json, "is_causal", true);
  require_only(json, "pruned_heads", nlohmann::json::object());
  require_only(json, "quantization_config", nullptr);
  require_only(json, "transformers_weights", nullptr);
  const std::map<std::string, Activation> activations{{"gelu_new", Activation::gelu},
                                                      {"gelu_pytorch_tanh", Activation::gelu},
                                                      {"gelu_fast", Activation::gelu},
                                                      {"gelu", Activation::gelu_exact},
                                                      {"gelu_python", Activation::gelu_exact},
                                                      {"relu", Activation::relu},
                                                      {"silu", Activation::silu},
                                                      {"swish", Activation::silu}};
  const auto activation = activations.find(field("activation_function", "gelu_new").get<std::string>());
  require(activation != activations.end(), "activation_function is ", field("activation_function", nullptr),
          ", but only GELU, ReLU and SiLU are supported");

  const Index width = size("n_embd", 768, "hidden_size");
  Gpt2Config config{{.vocabulary = size("vocab_size", 50257),
                     .width = width,
                     .layers = size("n_layer", 12, "num_hidden_layers"),
                     .heads = size("n_head", 12, "num_attention_heads"),
                     .mlp_width = size("n_inner", 4 * width),
                     .activation = activation->second,
                     .tied_embeddings = field("tie_word_embeddings", true).get<bool>(),
                     .dropout = field("resid_pdrop", 0.1).get<double>(),
                     .attention_dropout = field("attn_pdrop", 0.1).get<double>(),
                     .norm_epsilon = field("layer_norm_epsilon", 1e-5).get<double>()},
                    size("n_positions", 1024, "max_position_embeddings")};
  if (!field("scale_attn_weights", true).get<bool>()) config.decoder.score_scale = 1;
  const auto tokens = [&](const char* name) {
    constexpr Index stock_end = 50256;
    return json.contains(name)                     ? token_ids(json, name)
           : config.decoder.vocabulary > stock_end ? Indices{stock_end}
                                                   : Indices{};
  };
  if (const Indices begin = tokens("bos_token_id"); !begin.empty()) config.decoder.begin_token = begin[0];
  config.decoder.end_tokens = tokens("eos_token_id");
  return config;
}

inline nlohmann::json gpt2_config_json(const Gpt2Config& config) {
  const DecoderOptions& o = config.decoder;
  require(o.norm == Norm::pre && o.window == 0 && (o.kv_heads == 0 || o.kv_heads == o.heads) &&
              o.score_scale.value_or(1) == 1,
          "a GPT-2 folder cannot describe post-norm, a window, grouped heads or a score scale other than 1; "
          "use io::save");
  require(!o.rms_norm && !o.gated_mlp && !o.query_key_norm && o.bias && o.activation != Activation::softplus,
          "a GPT-2 folder cannot describe softplus, rms_norm, gated_mlp, query_key_norm or layers with no "
          "bias; use "
          "io::save");
  const Indices ends =
      config.end_token ? Indices{*config.end_token} : o.end_tokens.value_or(Indices{o.vocabulary - 1});
  const nlohmann::json end = ends.empty()       ? nullptr
                             : ends.size() == 1 ? nlohmann::json(ends[0])
                                                : nlohmann::json(ends);
  const nlohmann::json begin = o.begin_token ? nlohmann::json(*o.begin_token) : o.end_tokens ? nullptr : end;
  constexpr const char* activations[] = {"relu", "gelu_new", "gelu", "silu", "softplus"};
  return {{"architectures", {"GPT2LMHeadModel"}},
          {"model_type", "gpt2"},
          {"vocab_size", o.vocabulary},
          {"n_positions", config.positions},
          {"n_embd", o.width},
          {"n_layer", o.layers},
          {"n_head", o.heads},
          {"n_inner", o.mlp_width > 0 ? o.mlp_width : 4 * o.width},
          {"activation_function", activations[static_cast<int>(o.activation)]},
          {"layer_norm_epsilon", o.norm_epsilon},
          {"scale_attn_weights", !o.score_scale},
          {"tie_word_embeddings", o.tied_embeddings},
          {"embd_pdrop", o.dropout},
          {"resid_pdrop", o.dropout},
          {"attn_pdrop", o.attention_dropout},
          {"bos_token_id", begin},
          {"eos_token_id", end}};
}

}  // namespace detail

inline Gpt2Config read_gpt2_config(const std::filesystem::path& folder) {
  Gpt2Config config = detail::read_json_object(folder / "config.json", detail::parse_gpt2_config);
  const Indices ends =
      detail::read_optional_json_object(folder / "generation_config.json", [&](const nlohmann::json& json) {
        return json.contains("eos_token_id") ? detail::token_ids(json, "eos_token_id")
                                             : config.decoder.end_tokens.value_or(Indices{});
      });
  config.decoder.end_tokens = ends;
  if (!ends.empty()) config.end_token = ends[0];
  return config;
}

}  // namespace attnpos::io
